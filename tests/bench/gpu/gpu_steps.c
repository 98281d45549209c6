/* Times steps other than GEMMs on the first card of a CUDA module, in bf16 and f32, at sizes that real models have.
 * A step repeats on the same memory, so one that fits the card's cache is timed from there, as it is in a model.
 * usage: gpu_steps MODULE */
#include <stdio.h>
#include <stdlib.h>

#include "base/half.h"
#include "tests/support/module.h"

enum { BUFFER_BYTES = 512 << 20, REPEATS = 10, ROUNDS = 5, INDICES = 8192 };

typedef struct {
    hg_queue *queue;
    hg_type type;
    void *reals, *integers, *places, *out, *scratch;
} bench;

static hg_operand reals(const bench *b, int64_t first) {
    return (hg_operand){.data = (char *)b->reals + first * hg_type_bytes(b->type), .type = b->type};
}

static hg_operand floats(const bench *b) { return (hg_operand){.data = b->reals, .type = HG_F32}; }

static hg_operand strided(hg_operand operand, int64_t first, int64_t second, int64_t third, int64_t fourth) {
    return (hg_operand){operand.data, operand.type, {first, second, third, fourth}};
}

/* `elements` is the least that must be read and written. */
static void measure(const bench *b, const char *name, hg_step step, int64_t elements) {
    const hg_device_ops *ops = b->queue->device->ops;
    step.name = name;
    step.out.data = b->out;
    step.out.type = b->type;
    step.scratch = b->scratch;
    hg_step steps[REPEATS];
    for (int i = 0; i < REPEATS; i++) steps[i] = step;
    hg_error err;
    hg_program *program;
    test_require(ops->compile(b->queue, steps, REPEATS, &program, &err), &err);
    int64_t best_ns = INT64_MAX;
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t busy_ns = 0;
        test_require(ops->submit(program, 0, REPEATS, &err), &err);
        test_require(ops->wait(b->queue, &busy_ns, &err), &err);
        best_ns = hg_min(best_ns, (int64_t)busy_ns);
    }
    ops->program_destroy(program);
    double ns = (double)best_ns / REPEATS;
    printf("%-5s %-44s %8.1f us %6.0f GB/s\n", hg_type_name(b->type), name, ns / 1e3,
           (double)(elements * hg_type_bytes(b->type)) / ns);
}

static void measure_maps(const bench *b) {
    const int64_t size = 8192 * 3072, pixels = 224 * 224, images = 64;
    hg_step map = {.kind = HG_STEP_MAP, .map = {.shape = {1, {size}}, .domain = HG_F32}};
    map.in[0] = map.out = strided(reals(b, 0), 1, 0, 0, 0);
    map.in[1] = strided(reals(b, size), 1, 0, 0, 0);
    measure(b, "copy 8192x3072", map, 2 * size);
    map.map.link_count = 1;
    map.map.links[0] = (hg_link){.function = HG_FN_GELU};
    measure(b, "gelu 8192x3072", map, 2 * size);
    map.map.links[0] = (hg_link){.function = HG_FN_ADD, .input = 1};
    measure(b, "add 8192x3072", map, 3 * size);

    map.map.shape = (hg_shape){2, {8192, 3072}};
    map.in[0] = map.out = strided(reals(b, 0), 3072, 1, 0, 0);
    map.in[1] = strided(floats(b), 0, 1, 0, 0);
    measure(b, "add a bias 8192x3072", map, 2 * size);
    map.map.link_count = 0;
    map.in[0] = strided(reals(b, 0), 1, 8192, 0, 0);
    measure(b, "transpose 8192x3072", map, 2 * size);
    map.map.shape = (hg_shape){3, {images, pixels, 3}};
    map.in[0] = strided(reals(b, 0), 3 * pixels, 1, pixels, 0);
    map.out = strided(map.out, 3 * pixels, 3, 1, 0);
    measure(b, "channels last 64x3x224x224", map, 6 * images * pixels);
}

static void measure_lanes(const bench *b) {
    hg_step norm = {
        .kind = HG_STEP_NORM, .in = {reals(b, 0), floats(b), floats(b)}, .norm = {{8192, 384, 1}, 1e-5f, false}};
    measure(b, "norm 8192x384", norm, 2 * 8192 * 384);
    norm.norm.lanes.outer = 128;
    measure(b, "norm 128x384", norm, 2 * 128 * 384);
    norm.norm.lanes = (hg_lanes){4096, 4096, 1};
    measure(b, "norm 4096x4096", norm, 2 * 4096 * 4096);
    hg_step softmax = {.kind = HG_STEP_SOFTMAX, .in = {reals(b, 0)}, .softmax = {.lanes = {64, 50257, 1}}};
    measure(b, "softmax 64x50257", softmax, 2 * 64 * 50257);
    hg_step mean = {.kind = HG_STEP_REDUCE, .in = {reals(b, 0)}, .reduce = {{64, 49, 2048}, HG_REDUCE_MEAN, false}};
    measure(b, "mean over 64x49x2048", mean, 64 * 50 * 2048);
    hg_step gather = {.kind = HG_STEP_GATHER, .in = {reals(b, 0), {b->integers, HG_I32, {0}}}};
    gather.gather = (hg_gather_step){.lanes = {1, 30522, 384}, .index_count = INDICES};
    measure(b, "gather 8192x384", gather, 2 * 8192 * 384);
}

static void measure_windows(const bench *b) {
    hg_window window = {64, {112, 112}, {56, 56}, {3, 3}, {2, 2}, {1, 1}, {1, 1}};
    hg_step pool = {.kind = HG_STEP_POOL, .in = {reals(b, 0)}, .pool = {.window = window, .channels = 64}};
    measure(b, "max pool 3x3/2 64x112x112x64", pool, 5 * 64 * 56 * 56 * 64);
    window = (hg_window){64, {56, 56}, {56, 56}, {3, 3}, {1, 1}, {1, 1}, {1, 1}};
    hg_step depthwise = {.kind = HG_STEP_DEPTHWISE, .in = {reals(b, 0), floats(b), floats(b)}};
    depthwise.depthwise = (hg_depthwise_step){window, 144, HG_FN_RELU6};
    measure(b, "depthwise 3x3 64x56x56x144", depthwise, 2 * 64 * 56 * 56 * 144);
}

/* Queries, keys and values come from one merged projection. */
static void measure_attention(const bench *b, int64_t batch, int64_t heads, int64_t queries, int64_t keys,
                              int64_t depth) {
    const int64_t hidden = heads * depth;
    hg_step step = {.kind = HG_STEP_ATTENTION, .precision = b->type == HG_F32 ? HG_PRECISION_F32 : HG_PRECISION_BF16};
    step.attention = (hg_attention_step){batch, heads, heads, queries, keys, depth, depth, 0.1f, false};
    for (int i = HG_ATTENTION_Q; i <= HG_ATTENTION_V; i++)
        step.in[i] = strided(reals(b, i * hidden), keys * 3 * hidden, depth, 3 * hidden, 1);
    step.in[HG_ATTENTION_MASK] = strided(floats(b), keys, 0, 0, 1);
    step.out = strided(step.out, queries * hidden, depth, hidden, 1);
    char name[128];
    snprintf(name, sizeof name, "attention %dx%d heads of %d, %dx%d", (int)batch, (int)heads, (int)depth, (int)queries,
             (int)keys);
    measure(b, name, step, 2 * batch * hidden * (queries + keys));
}

/* Each sequence has `count` rows, which are the last of its `length` tokens. */
static void measure_self_attention(const bench *b, int sequences, int count, int length, int heads, int key_heads,
                                   int64_t depth, bool has_cache) {
    const int64_t rows = (int64_t)sequences * count, width = (heads + 2 * key_heads) * depth;
    hg_token_place places[INDICES];
    for (int row = 0; row < rows; row++)
        places[row] = (hg_token_place){length - count + row % count, length, row / count * length / HG_PAGE_TOKENS};
    hg_error err;
    test_require(b->queue->device->ops->upload(b->queue, b->places, places, rows * sizeof *places, &err), &err);
    hg_step step = {.kind = HG_STEP_SELF_ATTENTION,
                    .precision = b->type == HG_F32 ? HG_PRECISION_F32 : HG_PRECISION_BF16};
    step.self = (hg_self_attention_step){rows, heads, key_heads, depth, .max_positions = INDICES, .scale = 0.1f};
    for (int i = HG_SELF_Q; i <= HG_SELF_V; i++)
        step.in[i] = strided(reals(b, i ? (heads + (i - 1) * key_heads) * depth : 0), width, depth, 0, 0);
    step.out = strided(step.out, heads * depth, depth, 0, 0);
    step.in[HG_SELF_PLACES] = (hg_operand){.data = b->places, .type = HG_I32};
    if (has_cache) {
        step.self.pairs = depth / 2;
        step.in[HG_SELF_TURNS] = floats(b);
        step.in[HG_SELF_PAGES] = (hg_operand){.data = b->integers, .type = HG_I32};
        step.in[HG_SELF_CACHE] = (hg_operand){(char *)b->reals + BUFFER_BYTES / 2,
                                              b->type == HG_F32 ? HG_F32 : HG_F16,
                                              {hg_page_elements(key_heads, depth)}};
    }
    char name[128];
    snprintf(name, sizeof name, "%s %d/%d heads of %d, %dx%d of %d", has_cache ? "cached" : "packed", heads, key_heads,
             (int)depth, sequences, count, length);
    measure(b, name, step, 2 * depth * (rows * heads + (int64_t)sequences * length * key_heads));
}

/* The reals are within one as f32 and as bf16, and finite as f16. The integers count from zero. */
static void fill(const bench *b) {
    const hg_device_ops *ops = b->queue->device->ops;
    uint16_t *halves = malloc(BUFFER_BYTES);
    if (!halves) abort();
    for (uint32_t i = 0; i < BUFFER_BYTES / sizeof *halves; i++)
        halves[i] = hg_bf16_narrow((float)(i * 2654435761u) * 0x1p-31f - 1);
    int32_t integers[INDICES];
    for (int i = 0; i < INDICES; i++) integers[i] = i;
    hg_error err;
    test_require(ops->upload(b->queue, b->reals, halves, BUFFER_BYTES, &err), &err);
    test_require(ops->upload(b->queue, b->integers, integers, sizeof integers, &err), &err);
    free(halves);
}

int main(int count, char **words) {
    if (count != 2) return EXIT_FAILURE;
    hg_device *cards[HG_MAX_DEVICES];
    size_t card_count = test_open_module(words[1], cards, HG_COUNT(cards));
    const hg_device_ops *ops = cards[0]->ops;
    bench b = {0};
    hg_error err;
    void **buffers[] = {&b.reals, &b.integers, &b.places, &b.out, &b.scratch};
    for (size_t i = 0; i < HG_COUNT(buffers); i++)
        test_require(ops->allocate(cards[0], BUFFER_BYTES, buffers[i], &err), &err);
    test_require(ops->queue_create(cards[0], &b.queue, &err), &err);
    fill(&b);
    for (int is_wide = 0; is_wide < 2; is_wide++) {
        b.type = is_wide ? HG_F32 : HG_BF16;
        measure_maps(&b);
        measure_lanes(&b);
        measure_windows(&b);
        measure_attention(&b, 1, 12, 128, 128, 32);
        measure_attention(&b, 64, 12, 128, 128, 32);
        measure_attention(&b, 64, 12, 197, 197, 64);
        measure_attention(&b, 1, 32, 2048, 2048, 128);
        measure_attention(&b, 1, 12, 1, 1024, 64);
        measure_self_attention(&b, 64, 128, 128, 12, 12, 32, false);
        measure_self_attention(&b, 1, 512, 512, 9, 3, 64, true);
        measure_self_attention(&b, 1, 2048, 2048, 32, 8, 128, true);
        measure_self_attention(&b, 1, 1, 128, 9, 3, 64, true);
        measure_self_attention(&b, 1, 1, 1024, 9, 3, 64, true);
        measure_self_attention(&b, 1, 1, 4096, 32, 8, 128, true);
        measure_self_attention(&b, 32, 1, 1024, 32, 8, 128, true);
    }
    ops->queue_destroy(b.queue);
    for (size_t i = 0; i < HG_COUNT(buffers); i++) ops->release(cards[0], *buffers[i], BUFFER_BYTES);
    for (size_t i = 0; i < card_count; i++) cards[i]->ops->destroy(cards[i]);
    return EXIT_SUCCESS;
}

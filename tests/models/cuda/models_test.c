/* Whole models on a CUDA module give the CPU's answers: on one card, split with the CPU, and over two cards.
 * usage: test_cuda_models MODULE [TEST_PATTERN] */
#include "tests/models/cuda/graphs.h"
#include "tests/models/cuda/rig.h"
#include "tests/scratch.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/onnx_writer.h"
#include "tests/support/tensor_text.h"

typedef struct {
    hg_device_list devices;
    void *folder;
} bench;

/* One model under test, with its twin on the CPU. */
typedef struct {
    const hg_device_list *devices;
    hg_model *model;
    rig_placed cpu;
    hg_arena arena;
} subject;

typedef void exercise(subject *s, const rig_placed *placed, rig_layout layout);

static subject load(const bench *b, const char *path) {
    subject s = {.devices = &b->devices};
    hg_error err;
    expect_ok(hg_model_load(path, NULL, &s.model, &err), &err);
    s.cpu = rig_place(s.model, s.devices, rig_whole(RIG_CPU, HG_PRECISION_F32));
    return s;
}

static subject write_and_load(const bench *b, void (*write_model)(const char *path)) {
    scratch_path path = scratch_join(b->folder, "model.onnx");
    write_model(path.text);
    return load(b, path.text);
}

static void unload(subject *s) {
    rig_release(&s->cpu);
    hg_model_destroy(s->model);
}

static void expect_close(double error, rig_layout layout) {
    if (error < rig_error_limit(layout.precision)) return;
    fail_msg("error %g in %s, on devices %zu and %zu in %zu stretches", error, hg_precision_name(layout.precision),
             layout.devices[0], layout.devices[1], layout.stretches);
}

/* The cards that the layout names did work, and no other did. */
static void expect_cards_busy(const subject *s, const hg_job *job, rig_layout layout) {
    for (size_t card = RIG_CARD; card < s->devices->count; card++)
        assert_int_equal(job->busy_ns[card] > 0, card == layout.devices[0] || card == layout.devices[1]);
}

static void compare(subject *s, const rig_placed *placed, rig_layout layout, const hg_tensor *inputs) {
    hg_job actual = rig_run(placed, inputs, &s->arena), expected = rig_run(&s->cpu, inputs, &s->arena);
    expect_close(rig_error(s->model, actual.outputs, expected.outputs), layout);
    expect_cards_busy(s, &actual, layout);
}

static void try_layout(subject *s, exercise *run, rig_layout layout) {
    rig_placed placed = rig_place(s->model, s->devices, layout);
    run(s, &placed, layout);
    rig_release(&placed);
    hg_arena_fini(&s->arena);
}

/* A machine with one card leaves out the layouts that need two. CTest takes that as a failure. */
static void try_layouts(subject *s, exercise *run, const rig_layout *layouts, size_t count) {
    for (const rig_layout *layout = layouts; layout < layouts + count; layout++) {
        if (layout->devices[1] < s->devices->count)
            try_layout(s, run, *layout);
        else
            print_message("left out: a layout over two cards\n");
    }
}

/* Small models also go through every precision, and through layouts that change device at nearly every layer. */
static void try_all_layouts(subject *s, exercise *run) {
    for (hg_precision precision = 0; precision < HG_PRECISION_COUNT; precision++)
        if (hg_device_has(s->devices->devices[RIG_CARD], precision)) try_layout(s, run, rig_whole(RIG_CARD, precision));
    size_t layers;
    hg_model_layers(s->model, &layers);
    const rig_layout layouts[] = {
        {{RIG_CPU, RIG_CARD}, 2, HG_PRECISION_F32},         {{RIG_CARD, RIG_CPU}, layers, HG_PRECISION_F32},
        {{RIG_CARD, RIG_CPU}, 5, HG_PRECISION_F16},         {{RIG_CARD, RIG_SECOND_CARD}, 2, HG_PRECISION_F32},
        {{RIG_CARD, RIG_SECOND_CARD}, 7, HG_PRECISION_F16},
    };
    try_layouts(s, run, layouts, HG_COUNT(layouts));
}

/* "hello world" and "hi", which is padded. */
static void embed(subject *s, const rig_placed *placed, rig_layout layout) {
    const hg_tensor inputs[] = {test_tensor(&s->arena, 0, "INT64[2,4]{101,7592,2088,102,101,7632,102,0}"),
                                test_tensor(&s->arena, 0, "INT64[2,4]{1,1,1,1,1,1,1,0}"),
                                test_tensor(&s->arena, 0, "INT64[2,4]{0}")};
    compare(s, placed, layout, inputs);
}

static void minilm_matches_the_cpu(void **state) {
    const char *path = getenv("HELMGEMM_TEST_MINILM");
    if (!path) fail_msg("HELMGEMM_TEST_MINILM is not set");
    subject s = load(*state, path);
    const rig_layout layouts[] = {rig_whole(RIG_CARD, HG_PRECISION_F32),
                                  rig_whole(RIG_CARD, HG_PRECISION_BF16),
                                  {{RIG_CPU, RIG_CARD}, 3, HG_PRECISION_F32},
                                  {{RIG_CARD, RIG_SECOND_CARD}, 2, HG_PRECISION_F32}};
    try_layouts(&s, embed, layouts, HG_COUNT(layouts));
    unload(&s);
}

/* The third image finds the first one's shape already bound. */
static void classify(subject *s, const rig_placed *placed, rig_layout layout) {
    static const char *const shapes[] = {"1,3,16,16", "2,3,21,12", "1,3,16,16"};
    for (size_t i = 0; i < HG_COUNT(shapes); i++) {
        hg_tensor pixels = test_tensor(&s->arena, i, "FP32[%s]~2", shapes[i]);
        compare(s, placed, layout, &pixels);
    }
}

static void resnet_matches_the_cpu(void **state) {
    subject s = write_and_load(*state, write_resnet);
    try_all_layouts(&s, classify);
    unload(&s);
}

enum { SEQUENCES = 2, PROMPT_TOKENS = 5, DECODE_STEPS = 3, FIRST_PAST = 3, CACHES = 2 * LLAMA_LAYERS };

/* Far beyond the integers that 16 bits hold exactly, as in a long conversation. */
enum { FIRST_POSITION = 3001 };

/* The inputs for `tokens` more tokens. The second sequence starts with padding. */
static void ask(subject *s, hg_tensor *inputs, const hg_tensor *past, int tokens) {
    int seen = (int)past->shape.dims[2], keys = seen + tokens;
    inputs[0] = test_tensor(&s->arena, keys, "INT64[%d,%d]~(0,%d)", SEQUENCES, tokens, LLAMA_TOKENS);
    inputs[1] = test_tensor(&s->arena, 0, "INT64[%d,%d]{1}", SEQUENCES, keys);
    inputs[2] = test_tensor(&s->arena, 0, "INT64[%d,%d]{0}", SEQUENCES, tokens);
    ((int64_t *)inputs[1].data)[keys] = 0;
    for (int i = 0; i < SEQUENCES * tokens; i++) ((int64_t *)inputs[2].data)[i] = FIRST_POSITION + seen + i % tokens;
    memcpy(inputs + FIRST_PAST, past, CACHES * sizeof *past);
}

/* The card and the CPU each decode from their own cache, so errors add up as they would in use. */
static void decode(subject *s, const rig_placed *placed, rig_layout layout) {
    hg_tensor empty[CACHES], inputs[FIRST_PAST + CACHES];
    for (int i = 0; i < CACHES; i++)
        empty[i] = test_tensor(&s->arena, 0, "FP32[%d,%d,0,%d]{}", SEQUENCES, LLAMA_KEY_HEADS, LLAMA_DEPTH);
    const hg_tensor *card_past = empty, *cpu_past = empty;
    for (int step = 0; step <= DECODE_STEPS; step++) {
        ask(s, inputs, card_past, step ? 1 : PROMPT_TOKENS);
        hg_job actual = rig_run(placed, inputs, &s->arena);
        ask(s, inputs, cpu_past, step ? 1 : PROMPT_TOKENS);
        hg_job expected = rig_run(&s->cpu, inputs, &s->arena);
        expect_close(rig_error(s->model, actual.outputs, expected.outputs), layout);
        expect_cards_busy(s, &actual, layout);
        card_past = actual.outputs + 1;
        cpu_past = expected.outputs + 1;
    }
}

static void llama_decodes_as_the_cpu_does(void **state) {
    subject s = write_and_load(*state, write_llama);
    try_all_layouts(&s, decode);
    unload(&s);
}

static void refuse_then_decode(subject *s, const rig_placed *placed, rig_layout layout) {
    hg_tensor past[CACHES], inputs[FIRST_PAST + CACHES];
    for (int i = 0; i < CACHES; i++)
        past[i] = test_tensor(&s->arena, i, "FP32[%d,%d,3,%d]~1", SEQUENCES, LLAMA_KEY_HEADS, LLAMA_DEPTH);
    ask(s, inputs, past, 1);
    int64_t *token = inputs[0].data;
    *token = 123456;
    hg_job job = {.inputs = inputs, .arena = &s->arena};
    hg_runner_run(placed->runner, &(hg_job *){&job}, 1);
    expect_error(job.status, HG_INVALID, &job.error, "index 123456 is outside -96 to 95");
    *token = LLAMA_TOKENS - 1;
    compare(s, placed, layout, inputs);
}

static void llama_names_a_bad_token_and_goes_on(void **state) {
    subject s = write_and_load(*state, write_llama);
    try_layout(&s, refuse_then_decode, rig_whole(RIG_CARD, HG_PRECISION_F32));
    unload(&s);
}

static void run_sequences(subject *s, const rig_placed *placed, rig_layout layout) {
    const int32_t longest = 40;
    const hg_job actual = rig_run_sequences(placed, longest, &s->arena),
                 expected = rig_run_sequences(&s->cpu, longest, &s->arena);
    expect_close(test_tensor_error(actual.outputs, expected.outputs), layout);
    expect_cards_busy(s, &actual, layout);
}

static void try_checkpoint(const bench *b, const char *architecture, const char *config, bool has_all_layouts) {
    const scratch_path folder = scratch_join(b->folder, architecture);
    test_checkpoint_write(folder.text,
                          &(test_checkpoint){.architecture = architecture, .config = config, .type = HG_BF16});
    subject s = load(b, folder.text);
    const rig_layout layouts[] = {rig_whole(RIG_CARD, HG_PRECISION_F32),
                                  {{RIG_CARD, RIG_CPU}, 2, HG_PRECISION_BF16},
                                  {{RIG_CARD, RIG_SECOND_CARD}, 2, HG_PRECISION_F16}};
    if (has_all_layouts)
        try_all_layouts(&s, run_sequences);
    else
        try_layouts(&s, run_sequences, layouts, HG_COUNT(layouts));
    unload(&s);
}

static void checkpoints_of_decoders_match_the_cpu(void **state) {
    try_checkpoint(*state, "LlamaForCausalLM", "{'tie_word_embeddings': true}", true);
    const char *const others[] = {"MistralForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM", "GPT2LMHeadModel"};
    for (size_t i = 0; i < HG_COUNT(others); i++) try_checkpoint(*state, others[i], NULL, false);
}

static void checkpoints_of_encoders_match_the_cpu(void **state) {
    const char *const encoders[] = {"BertModel", "RobertaForSequenceClassification", "DistilBertModel"};
    for (size_t i = 0; i < HG_COUNT(encoders); i++) try_checkpoint(*state, encoders[i], NULL, false);
}

/* A loop over a large capture, with a branch in it, and then a shape that follows from a layer. */
static void write_walked(const char *path) {
    test_onnx_write(
        path, "%s",
        "input x FP32[T,1,64]; output y FP32; e = Tanh(MatMul(x, FP32[64,64]~0.2))\n"
        "h, all = Loop<body={input i; input go; input s; p = Add(MatMul(s, FP32[64,64]~0.1), Gather(e, i))\n"
        "  t = If<then_branch={a = Tanh(MatMul(p, FP32[64,64]~0.1)); output a}, else_branch={output p}>("
        "Less(i, 2)); output go; output t; output t}>(4, _, FP32[1,64]{0})\n"
        "n = Cast<to=7>(Add(Sigmoid(Reshape(MatMul(h, FP32[64,1]~0.01), [1])), 2.0))\n"
        "y = MatMul(Slice(all, [0], n), FP32[64,8]~0.1)");
}

static void run_walked(subject *s, const rig_placed *placed, rig_layout layout) {
    for (int seed = 0; seed < 3; seed++) {
        const hg_tensor input = test_tensor(&s->arena, seed, "FP32[%d,1,64]~1", seed < 2 ? 20 : 40);
        compare(s, placed, layout, &input);
    }
}

static void walk_matches_the_cpu(void **state) {
    subject s = write_and_load(*state, write_walked);
    const rig_layout layouts[] = {rig_whole(RIG_CARD, HG_PRECISION_F32),
                                  rig_whole(RIG_CARD, HG_PRECISION_F16),
                                  {{RIG_CPU, RIG_CARD}, 5, HG_PRECISION_F32},
                                  {{RIG_CARD, RIG_SECOND_CARD}, 5, HG_PRECISION_F32}};
    try_layouts(&s, run_walked, layouts, HG_COUNT(layouts));
    unload(&s);
}

int main(int count, char **words) {
    bench b;
    if (count < 2 || scratch_create(&b.folder) != 0) abort();
    if (count > 2) cmocka_set_test_filter(words[2]);
    rig_open(words[1], &b.devices);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(minilm_matches_the_cpu, &b),
        cmocka_unit_test_prestate(resnet_matches_the_cpu, &b),
        cmocka_unit_test_prestate(walk_matches_the_cpu, &b),
        cmocka_unit_test_prestate(llama_decodes_as_the_cpu_does, &b),
        cmocka_unit_test_prestate(llama_names_a_bad_token_and_goes_on, &b),
        cmocka_unit_test_prestate(checkpoints_of_decoders_match_the_cpu, &b),
        cmocka_unit_test_prestate(checkpoints_of_encoders_match_the_cpu, &b),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    rig_close(&b.devices);
    return scratch_remove(&b.folder) != 0 || failures != 0;
}

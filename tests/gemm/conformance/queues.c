/* Cases of what surrounds a step: transfers, and programs run whole, in parts and profiled. */
#include <inttypes.h>
#include <string.h>

#include "tests/gemm/conformance/trial.h"

enum { STAGES = 6, GATHER_STAGE = 3 };

typedef struct {
    trial *trial;
    const hg_device_ops *ops;
    hg_queue *queue;
    hg_program *program;
    void *memory;
    int64_t bytes, length;
    hg_step steps[STAGES];
    uint64_t busy_ns;
} bench;

static void use_bench(trial *t, int64_t bytes, hg_status (*use)(bench *b, hg_error *err)) {
    hg_error err;
    bench b = {.trial = t, .ops = t->device->ops, .bytes = bytes};
    trial_describe(t, "%" PRId64 " bytes", bytes);
    if (!trial_ok(t, b.ops->queue_create(t->device, &b.queue, &err), &err)) return;
    if (trial_ok(t, b.ops->allocate(t->device, bytes, &b.memory, &err), &err)) {
        if ((uintptr_t)b.memory % HG_DEVICE_ALIGNMENT) trial_fail(t, "the allocation is not aligned");
        trial_ok(t, use(&b, &err), &err);
        if (b.program) b.ops->program_destroy(b.program);
        b.ops->release(t->device, b.memory, bytes);
    }
    b.ops->queue_destroy(b.queue);
}

/* Overlapping uploads from one reused buffer, with a download after each, must take effect in order. */
static hg_status transfer(bench *b, hg_error *err) {
    enum { ROUNDS = 4 };
    trial *t = b->trial;
    char *source = trial_array(t, b->bytes, 1), *model = trial_array(t, b->bytes, 1), *got[ROUNDS], *wanted[ROUNDS];
    int64_t counts[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        int64_t first = round ? draw_between(t, 0, b->bytes - 1) : 0;
        int64_t count = round ? draw_between(t, 1, b->bytes - first) : b->bytes;
        for (int64_t i = 0; i < count; i += 61) memset(source + i, (int)(draw_bits(t) >> 56), hg_min(61, count - i));
        memcpy(model + first, source, count);
        HG_TRY(b->ops->upload(b->queue, (char *)b->memory + first, source, count, err));
        memset(source, 0, count);
        first = draw_between(t, 0, first);
        counts[round] = b->bytes - first;
        got[round] = trial_array(t, counts[round], 1);
        wanted[round] = memcpy(trial_array(t, counts[round], 1), model + first, counts[round]);
        HG_TRY(b->ops->download(b->queue, got[round], (char *)b->memory + first, counts[round], err));
    }
    HG_TRY(b->ops->wait(b->queue, &b->busy_ns, err));
    for (int round = 0; round < ROUNDS; round++)
        if (memcmp(got[round], wanted[round], counts[round]) != 0) trial_fail(t, "download %d differs", round);
    return HG_OK;
}

/* The first is larger than a card's pinned memory, which must then be used again. */
void case_transfer(trial *t) {
    use_bench(t, t->number == 0 ? (t->is_full ? 20 << 20 : 9 << 20) + 3 : draw_size(t, 5000, 300000), transfer);
}

/* The memory is STAGES + 1 rows and then an index. Stage i writes row i + 1: it adds one to row i, or gathers it. */
static hg_status compile_stages(bench *b, hg_error *err) {
    float *rows = b->memory;
    for (int i = 0; i < STAGES; i++) {
        hg_step *step = &b->steps[i];
        *step = (hg_step){.kind = i == GATHER_STAGE ? HG_STEP_GATHER : HG_STEP_MAP, .name = "stage"};
        step->in[0] = (hg_operand){rows + i * b->length, HG_F32, {1}};
        step->out = (hg_operand){rows + (i + 1) * b->length, HG_F32, {1}};
        if (i == GATHER_STAGE) {
            step->gather = (hg_gather_step){.lanes = {1, 1, b->length}, .index_count = 1};
            step->in[HG_GATHER_INDICES] = (hg_operand){rows + (STAGES + 1) * b->length, HG_I32, {1}};
        } else {
            step->map = (hg_map_step){{1, {b->length}}, HG_F32, 1, {{.function = HG_FN_ADD, .input = -1, .scalar = 1}}};
        }
        if (!b->ops->supports(b->trial->device, step)) return hg_fail(err, HG_UNSUPPORTED, "stage %d is declined", i);
    }
    return b->ops->compile(b->queue, b->steps, STAGES, &b->program, err);
}

/* Runs some stages, or with no `count` profiles all, and checks that they and no others ran. */
static hg_status run_stages(bench *b, int first, int count, int32_t index, hg_error *err) {
    trial *t = b->trial;
    int64_t length = b->length, floats = (STAGES + 1) * length;
    float *model = trial_array(t, b->bytes, 1), *got = trial_array(t, b->bytes, 1);
    for (int64_t i = 0; i < floats; i++) model[i] = (float)draw_between(t, 0, 1000);
    memcpy(model + floats, &index, sizeof index);
    HG_TRY(b->ops->upload(b->queue, b->memory, model, b->bytes, err));
    uint64_t step_ns[STAGES], total_ns = 0;
    memset(step_ns, 0xff, sizeof step_ns);
    HG_TRY(count ? b->ops->submit(b->program, first, count, err) : b->ops->profile(b->program, step_ns, err));
    HG_TRY(b->ops->download(b->queue, got, b->memory, b->bytes, err));
    HG_TRY(b->ops->wait(b->queue, &b->busy_ns, err));
    for (int stage = first; stage < first + (count ? count : STAGES); stage++) {
        total_ns |= step_ns[stage];
        for (int64_t i = stage * length; i < (stage + 1) * length; i++)
            model[i + length] = model[i] + (float)(stage != GATHER_STAGE);
    }
    if (memcmp((char *)got, (char *)model, b->bytes) != 0) trial_fail(t, "%d stages from %d are wrong", count, first);
    if (!count && (total_ns == 0 || total_ns == UINT64_MAX)) trial_fail(t, "the profile lacks times");
    return HG_OK;
}

static hg_status run_program(bench *b, hg_error *err) {
    b->length = b->bytes / (int64_t)sizeof(float) / (STAGES + 1);
    HG_TRY(compile_stages(b, err));
    for (int round = 0; round < 3; round++) {
        int first = (int)draw_between(b->trial, 0, STAGES - 1);
        HG_TRY(run_stages(b, 0, STAGES, 0, err));
        HG_TRY(run_stages(b, first, (int)draw_between(b->trial, 1, STAGES - first), -1, err));
    }
    if (b->busy_ns == 0) trial_fail(b->trial, "no busy time was counted");
    if (run_stages(b, 0, STAGES, 1, err) != HG_INVALID) trial_fail(b->trial, "a bad index did not fail the program");
    HG_TRY(run_stages(b, 0, STAGES, 0, err));
    return run_stages(b, 0, 0, 0, err);
}

void case_program(trial *t) {
    use_bench(t, ((STAGES + 1) * draw_size(t, 300, 40000) + 1) * (int64_t)sizeof(float), run_program);
}

#include "policy/cost/rig.h"

#include <string.h>

#include "base/clock.h"
#include "base/half.h"
#include "base/mix.h"
#include "policy/cost/table.h"

enum { PATTERN_WORDS = 1 << 15 };

/* What a word of memory starts as. */
typedef enum { FILL_NOTHING, FILL_ZEROS, FILL_NOISE, FILL_COUNT } filling;

typedef struct holding {
    void *memory;
    size_t bytes;
    hg_packed *packed;
    struct holding *next;
} holding;

/* A step, or else a transfer each way. Operands that are still `present` get the rig's buffers when it is compiled. */
typedef struct entry {
    hg_step step;
    bool refills_input;
    int64_t transfer_elements;
    hg_rig_times *times, *download_times;
    struct entry *next;
} entry;

struct hg_rig {
    hg_arena arena, weight_arena;
    hg_device *device;
    hg_queue *queue;
    hg_program *program;
    holding *holdings;
    entry *entries, **entry_link;
    size_t step_count, scratch_bytes;
    int64_t most_elements, sweep_elements, weight_count;
    bool has_half_weights;
    float *weights;
    uint32_t *pattern;
    void *noise, *input, *output, *counting, *swept, *scratch, *host;
    uint64_t *step_ns;
};

static float noise_at(int64_t index) {
    return (float)(int32_t)hg_mix_bits((uint64_t)(index + 1) * HG_MIX_STEP) / (float)INT32_MAX;
}

static holding *hold(hg_rig *rig, hg_error *err) {
    holding *held = hg_arena_array(&rig->arena, 1, sizeof *held, err);
    if (!held) return NULL;
    held->next = rig->holdings;
    return rig->holdings = held;
}

static hg_status allocate(hg_rig *rig, int64_t words, filling fill, void **out, hg_error *err) {
    const hg_device_ops *ops = rig->device->ops;
    holding *held = hold(rig, err);
    if (!held) return HG_NO_MEMORY;
    held->bytes = hg_max(words, 1) * sizeof(uint32_t);
    HG_TRY(ops->allocate(rig->device, held->bytes, out, err));
    held->memory = *out;
    for (int64_t first = 0; first < words && fill != FILL_NOTHING; first += PATTERN_WORDS) {
        const int64_t count = hg_min(words - first, PATTERN_WORDS);
        for (int64_t i = 0; i < count && (first == 0 || fill == FILL_COUNT); i++)
            rig->pattern[i] = fill == FILL_NOISE ? hg_float_bits(noise_at(i)) : fill == FILL_COUNT ? first + i : 0;
        HG_TRY(ops->upload(rig->queue, (uint32_t *)*out + first, rig->pattern, count * sizeof(uint32_t), err));
    }
    return HG_OK;
}

hg_status hg_rig_create(hg_device *device, int64_t sweep_elements, hg_memory_budget *budget, hg_rig **out,
                        hg_error *err) {
    hg_arena arena = {.budget = budget};
    hg_rig *rig = *out = hg_arena_array(&arena, 1, sizeof *rig, err);
    if (!rig) return HG_NO_MEMORY;
    *rig = (hg_rig){arena, {.budget = budget}, device, .entry_link = &rig->entries, .sweep_elements = sweep_elements};
    rig->pattern = hg_arena_array(&rig->arena, PATTERN_WORDS, sizeof *rig->pattern, err);
    return rig->pattern ? device->ops->queue_create(device, &rig->queue, err) : HG_NO_MEMORY;
}

void hg_rig_destroy(hg_rig *rig) {
    if (!rig) return;
    const hg_device_ops *ops = rig->device->ops;
    if (rig->program) ops->program_destroy(rig->program);
    if (rig->queue) ops->queue_destroy(rig->queue);
    for (const holding *held = rig->holdings; held; held = held->next) {
        if (held->memory) ops->release(rig->device, held->memory, held->bytes);
        if (held->packed) ops->release_packed(rig->device, held->packed);
    }
    hg_arena_fini(&rig->weight_arena);
    hg_arena arena = rig->arena;
    hg_arena_fini(&arena);
}

static bool supports(const hg_rig *rig, const hg_step *step) {
    return hg_device_has(rig->device, step->precision) && rig->device->ops->supports(rig->device, step);
}

static hg_status make_weights(hg_rig *rig, int64_t count, bool are_halves, hg_error *err) {
    if (count <= rig->weight_count && are_halves == rig->has_half_weights) return HG_OK;
    hg_arena_fini(&rig->weight_arena);
    rig->weight_count = 0;
    rig->weights = hg_arena_bytes(&rig->weight_arena, count * sizeof *rig->weights, err);
    if (!rig->weights) return HG_NO_MEMORY;
    for (int64_t i = 0; i < count; i++)
        rig->weights[i] = are_halves ? (float)(int)(127 * noise_at(i)) / 2048 : noise_at(i) / 16;
    rig->weight_count = count;
    rig->has_half_weights = are_halves;
    return HG_OK;
}

static hg_status pack(hg_rig *rig, hg_probe *probe, hg_precision precision, hg_error *err) {
    hg_gemm_step *gemm = &probe->step.gemm;
    HG_TRY(make_weights(rig, gemm->n * gemm->k, probe->setting.has_half_weights, err));
    hg_weights weights = hg_probe_weights(probe);
    weights.data = weights.bias = rig->weights;
    holding *held = hold(rig, err);
    if (!held) return HG_NO_MEMORY;
    hg_packed *packed = NULL;
    HG_TRY(rig->device->ops->pack(rig->device, &weights, precision, &packed, err));
    gemm->packed = held->packed = packed;
    probe->step.precision = packed->precision;
    return HG_OK;
}

hg_status hg_rig_equip(hg_rig *rig, hg_probe *probe, hg_precision precision, hg_error *err) {
    hg_step *step = &probe->step;
    hg_operand *cache = &step->in[HG_SELF_CACHE];
    if (cache->data && precision != HG_PRECISION_F32) cache->type = HG_F16;
    if (step->kind == HG_STEP_GEMM && !step->in[HG_GEMM_B].data) {
        HG_TRY(pack(rig, probe, precision, err));
    } else {
        step->precision = precision;
        if (!supports(rig, step) && precision > HG_PRECISION_BF16) step->precision = HG_PRECISION_BF16;
        if (!supports(rig, step)) step->precision = HG_PRECISION_F32;
    }
    if (!supports(rig, step)) return hg_fail(err, HG_UNSUPPORTED, "%s cannot run such a step", rig->device->name);
    if (!cache->data) return HG_OK;
    const int64_t elements = hg_divide_up(step->self.max_positions, HG_PAGE_TOKENS) * cache->strides[0];
    return allocate(rig, elements * hg_type_bytes(cache->type) / sizeof(uint32_t), FILL_ZEROS, &cache->data, err);
}

bool hg_rig_share(const hg_rig *rig, hg_probe *probe, const hg_probe *equipped) {
    probe->step.precision = equipped->step.precision;
    probe->step.in[HG_SELF_CACHE] = equipped->step.in[HG_SELF_CACHE];
    if (probe->step.kind == HG_STEP_GEMM) probe->step.gemm.packed = equipped->step.gemm.packed;
    return supports(rig, &probe->step);
}

static hg_status add_entry(hg_rig *rig, entry added, int64_t elements, hg_error *err) {
    entry *kept = *rig->entry_link = hg_arena_array(&rig->arena, 1, sizeof *kept, err);
    if (!kept) return HG_NO_MEMORY;
    *kept = added;
    kept->step.name = "probe";
    rig->entry_link = &kept->next;
    rig->most_elements = hg_max(rig->most_elements, elements);
    if (added.transfer_elements) return HG_OK;
    rig->step_count++;
    rig->scratch_bytes = hg_max(rig->scratch_bytes, rig->device->ops->scratch_bytes(rig->device, &kept->step));
    return HG_OK;
}

static hg_status make_places(hg_rig *rig, const hg_probe *probe, void **out, hg_error *err) {
    const int64_t rows = probe->step.self.rows;
    hg_token_place *places = hg_arena_array(&rig->arena, rows, sizeof *places, err);
    if (!places) return HG_NO_MEMORY;
    for (int64_t i = 0; i < rows; i++)
        places[i] = (hg_token_place){(int32_t)(probe->setting.past_tokens + i), (int32_t)rows, 0};
    HG_TRY(allocate(rig, rows * sizeof *places / sizeof(uint32_t), FILL_NOTHING, out, err));
    return rig->device->ops->upload(rig->queue, *out, places, rows * sizeof *places, err);
}

hg_status hg_rig_add(hg_rig *rig, const hg_probe *probe, hg_rig_times *times, hg_error *err) {
    const entry refill = {hg_probe_copy(probe->input_elements).step, .refills_input = true};
    if (supports(rig, &refill.step)) HG_TRY(add_entry(rig, refill, probe->input_elements, err));
    entry added = {probe->step, .times = times};
    if (added.step.kind == HG_STEP_SELF_ATTENTION)
        HG_TRY(make_places(rig, probe, &added.step.in[HG_SELF_PLACES].data, err));
    return add_entry(rig, added, probe->most_elements, err);
}

hg_status hg_rig_add_sweep(hg_rig *rig, int64_t elements, hg_rig_times *times, hg_error *err) {
    entry added = {hg_probe_sweep(elements).step, .times = times};
    if (!supports(rig, &added.step)) return HG_OK;
    if (!rig->swept) HG_TRY(allocate(rig, rig->sweep_elements, FILL_ZEROS, &rig->swept, err));
    added.step.in[0].data = rig->swept;
    return add_entry(rig, added, added.step.reduce.lanes.outer, err);
}

hg_status hg_rig_add_transfers(hg_rig *rig, int64_t elements, hg_rig_times *up, hg_rig_times *down, hg_error *err) {
    return add_entry(rig, (entry){.transfer_elements = elements, .times = up, .download_times = down}, elements, err);
}

static hg_step resolve(const hg_rig *rig, const entry *from) {
    const void *present = hg_probe_copy(1).step.out.data;
    hg_step step = from->step;
    for (int i = 0; i < HG_STEP_INPUTS; i++) {
        hg_operand *in = &step.in[i];
        if (in->data != present) continue;
        in->data = in->type == HG_I32 ? rig->counting : i == 0 && !from->refills_input ? rig->input : rig->noise;
    }
    step.out.data = from->refills_input ? rig->input : rig->output;
    step.scratch = rig->scratch;
    return step;
}

static hg_status compile(hg_rig *rig, hg_error *err) {
    hg_arena_fini(&rig->weight_arena);
    HG_TRY(allocate(rig, rig->most_elements, FILL_NOISE, &rig->noise, err));
    HG_TRY(allocate(rig, rig->most_elements, FILL_NOISE, &rig->input, err));
    HG_TRY(allocate(rig, rig->most_elements, FILL_ZEROS, &rig->output, err));
    HG_TRY(allocate(rig, rig->most_elements, FILL_COUNT, &rig->counting, err));
    HG_TRY(allocate(rig, hg_divide_up(rig->scratch_bytes, sizeof(uint32_t)), FILL_ZEROS, &rig->scratch, err));
    rig->host = hg_arena_array(&rig->arena, rig->device->is_host ? 0 : rig->most_elements, sizeof(float), err);
    rig->step_ns = hg_arena_array(&rig->arena, rig->step_count, sizeof *rig->step_ns, err);
    hg_step *steps = hg_arena_array(&rig->arena, rig->step_count, sizeof *steps, err), *next = steps;
    if (!rig->host || !rig->step_ns || !steps) return HG_NO_MEMORY;
    for (const entry *each = rig->entries; each; each = each->next)
        if (!each->transfer_elements) *next++ = resolve(rig, each);
    uint64_t busy_ns = 0;
    HG_TRY(rig->device->ops->wait(rig->queue, &busy_ns, err));
    hg_program *program = NULL;
    if (rig->step_count) HG_TRY(rig->device->ops->compile(rig->queue, steps, rig->step_count, &program, err));
    rig->program = program;
    return HG_OK;
}

static hg_status time_transfers(hg_rig *rig, const entry *transfers, int round, hg_error *err) {
    const hg_device_ops *ops = rig->device->ops;
    const size_t bytes = transfers->transfer_elements * sizeof(float);
    uint64_t busy_ns = 0, start_ns = hg_now_ns();
    HG_TRY(ops->upload(rig->queue, rig->output, rig->host, bytes, err));
    HG_TRY(ops->wait(rig->queue, &busy_ns, err));
    const uint64_t turn_ns = hg_now_ns();
    HG_TRY(ops->download(rig->queue, rig->host, rig->output, bytes, err));
    HG_TRY(ops->wait(rig->queue, &busy_ns, err));
    transfers->download_times->ns[round] = (float)(hg_now_ns() - turn_ns);
    transfers->times->ns[round] = (float)(turn_ns - start_ns);
    return HG_OK;
}

/* Such a card reports only its own part of a step, and the host does the rest. */
static hg_status time_with_host(hg_rig *rig, hg_error *err) {
    const hg_device_ops *ops = rig->device->ops;
    for (size_t i = 0; i < rig->step_count; i++) {
        uint64_t busy_ns = 0, start_ns = hg_now_ns();
        rig->queue->host_ns = 0;
        HG_TRY(ops->submit(rig->program, i, 1, err));
        HG_TRY(ops->wait(rig->queue, &busy_ns, err));
        rig->step_ns[i] = hg_device_is_simulated(rig->device) ? busy_ns + rig->queue->host_ns : hg_now_ns() - start_ns;
    }
    return HG_OK;
}

hg_status hg_rig_run(hg_rig *rig, int round, double *threads, hg_error *err) {
    const hg_device_ops *ops = rig->device->ops;
    if (!rig->step_ns) HG_TRY(compile(rig, err));
    uint64_t busy_ns = 0, elapsed_ns = 0;
    if (rig->program)
        HG_TRY(rig->device->only_layers ? time_with_host(rig, err) : ops->profile(rig->program, rig->step_ns, err));
    HG_TRY(ops->wait(rig->queue, &busy_ns, err));
    const uint64_t *step_ns = rig->step_ns;
    for (const entry *each = rig->entries; each; each = each->next) {
        if (each->transfer_elements) {
            HG_TRY(time_transfers(rig, each, round, err));
            continue;
        }
        if (each->times) each->times->ns[round] = (float)*step_ns;
        elapsed_ns += *step_ns++;
    }
    *threads = rig->device->is_host && elapsed_ns ? (double)busy_ns / (double)elapsed_ns : 1;
    return HG_OK;
}

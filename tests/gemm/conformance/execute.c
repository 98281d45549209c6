/* Runs one step on a device. Operands are placed so that a stray access shows: at odd addresses, between guard bytes,
 * and on a host against a page that faults. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/gemm/conformance/trial.h"

enum { GUARD_BYTES = 256, SCRATCH = TRIAL_OPERANDS, BLOCKS };

/* Device memory: `before` guard bytes, the payload, and `after` more. `image` is the host's copy of all three. */
typedef struct {
    char *allocation, *memory, *image;
    size_t allocation_bytes, before, payload, after;
} block;

typedef struct {
    trial *trial;
    hg_device *device;
    hg_queue *queue;
    hg_packed *packed;
    hg_program *program;
    block blocks[BLOCKS];
    hg_step step, *runs;
} execution;

static size_t block_bytes(const block *b) { return b->before + b->payload + b->after; }

static hg_status allocate_fenced(block *b, bool is_at_end, hg_error *err) {
    const int page_bytes = getpagesize();
    size_t inside = hg_round_up((int64_t)block_bytes(b), page_bytes);
    b->allocation_bytes = inside + 2 * page_bytes;
    char *pages = mmap(NULL, b->allocation_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return hg_fail(err, HG_NO_MEMORY, "cannot map an operand");
    b->allocation = pages;
    b->memory = pages + page_bytes + (is_at_end ? inside - block_bytes(b) : 0);
    if (mprotect(pages + page_bytes, inside, PROT_READ | PROT_WRITE) == 0) return HG_OK;
    return hg_fail(err, HG_NO_MEMORY, "cannot open an operand's pages");
}

static hg_status place(execution *e, block *b, const void *payload, int filler, hg_error *err) {
    if (e->device->is_host) {
        HG_TRY(allocate_fenced(b, b->after == 0 && !draw_one_in(e->trial, 4), err));
    } else {
        void *memory;
        b->allocation_bytes = block_bytes(b);
        HG_TRY(e->device->ops->allocate(e->device, b->allocation_bytes, &memory, err));
        b->allocation = b->memory = memory;
    }
    b->image = trial_array(e->trial, (int64_t)block_bytes(b), 1);
    memset(b->image, filler, block_bytes(b));
    if (payload) memcpy(b->image + b->before, payload, b->payload);
    return e->device->ops->upload(e->queue, b->memory, b->image, block_bytes(b), err);
}

static bool is_cache(const execution *e, int which) {
    return e->step.kind == HG_STEP_SELF_ATTENTION && which == HG_SELF_CACHE;
}

static hg_status place_operand(execution *e, int which, bool may_misalign, hg_error *err) {
    hg_operand *operand = trial_operand(&e->step, which);
    if (!operand->data) return HG_OK;
    const trial_buffer *buffer = &e->trial->buffers[which];
    size_t item_bytes = hg_type_bytes(operand->type);
    block *b = &e->blocks[which];
    b->payload = buffer->count * item_bytes;
    b->before = may_misalign && !is_cache(e, which) ? draw_between(e->trial, 0, 3) * item_bytes : 0;
    if (which == TRIAL_OUT) {
        b->before += GUARD_BYTES;
        b->after = GUARD_BYTES;
    }
    HG_TRY(place(e, b, which == TRIAL_OUT ? NULL : buffer->bytes, which == TRIAL_OUT ? TRIAL_UNTOUCHED : 0xff, err));
    operand->data = b->memory + b->before + ((char *)operand->data - buffer->bytes);
    return HG_OK;
}

static hg_status place_scratch(execution *e, hg_error *err) {
    block *b = &e->blocks[SCRATCH];
    for (int64_t i = 0; i < trial_run_count(e->trial); i++) {
        const hg_step run = trial_run_of(e->trial, &e->step, i);
        b->payload = hg_max(b->payload, e->device->ops->scratch_bytes(e->device, &run));
    }
    if (b->payload == 0) return HG_OK;
    b->after = GUARD_BYTES;
    HG_TRY(place(e, b, NULL, 0xff, err));
    e->step.scratch = b->memory;
    return HG_OK;
}

static bool holds_only(const char *bytes, size_t count, int filler) {
    for (size_t i = 0; i < count; i++)
        if ((unsigned char)bytes[i] != filler) return false;
    return true;
}

/* Only a cache may change, and not between its pages. */
static bool is_intact(const execution *e, int which, const char *payload) {
    const trial_buffer *buffer = &e->trial->buffers[which];
    size_t bytes = hg_type_bytes(e->step.in[which].type);
    if (!is_cache(e, which)) return memcmp(payload, buffer->bytes, buffer->count * bytes) == 0;
    for (int64_t at = 0; at < buffer->count; at++)
        if (!buffer->is_used[at] && !holds_only(payload + at * bytes, bytes, 0xff)) return false;
    return true;
}

static hg_status read_back(execution *e, hg_error *err) {
    const hg_device_ops *ops = e->device->ops;
    uint64_t busy_ns = 0;
    for (block *b = e->blocks; b < e->blocks + BLOCKS; b++)
        if (b->memory) HG_TRY(ops->download(e->queue, b->image, b->memory, block_bytes(b), err));
    HG_TRY(ops->wait(e->queue, &busy_ns, err));
    for (int which = 0; which < BLOCKS; which++) {
        const block *b = &e->blocks[which];
        if (!b->memory) continue;
        int filler = which == TRIAL_OUT ? TRIAL_UNTOUCHED : 0xff;
        const char *payload = b->image + b->before;
        if (!holds_only(b->image, b->before, filler) || !holds_only(payload + b->payload, b->after, filler))
            trial_fail(e->trial, "wrote outside %s", which == SCRATCH ? "the scratch" : "an operand");
        if (which < TRIAL_OUT && !is_intact(e, which, payload)) trial_fail(e->trial, "changed input %d", which);
    }
    return HG_OK;
}

static hg_status execute(execution *e, hg_error *err) {
    const hg_device_ops *ops = e->device->ops;
    if (e->trial->weights) {
        hg_status status = ops->pack(e->device, e->trial->weights, e->trial->precision, &e->packed, err);
        e->trial->is_declined = status == HG_UNSUPPORTED && e->device->only_layers;
        HG_TRY(status);
        *(e->step.kind == HG_STEP_EXPERTS ? &e->step.experts.packed : &e->step.gemm.packed) = e->packed;
        e->step.precision = e->packed->precision;
    }
    if (!ops->supports(e->device, &e->step)) {
        e->trial->is_declined = true;
        return hg_fail(err, HG_UNSUPPORTED, "the device does not support the step");
    }
    HG_TRY(ops->queue_create(e->device, &e->queue, err));
    HG_TRY(place_scratch(e, err));
    bool may_misalign = draw_one_in(e->trial, 3);
    for (int which = 0; which < TRIAL_OPERANDS; which++) HG_TRY(place_operand(e, which, may_misalign, err));
    e->runs = trial_array(e->trial, trial_run_count(e->trial), sizeof *e->runs);
    for (int64_t i = 0; i < trial_run_count(e->trial); i++) e->runs[i] = trial_run_of(e->trial, &e->step, i);
    HG_TRY(ops->compile(e->queue, e->runs, trial_run_count(e->trial), &e->program, err));
    /* A second run finds the first one's leavings in the output and the scratch. */
    for (int runs = draw_one_in(e->trial, 6) ? 2 : 1; runs > 0; runs--)
        HG_TRY(ops->submit(e->program, 0, trial_run_count(e->trial), err));
    return read_back(e, err);
}

hg_status trial_execute(trial *t, hg_device *device, hg_step *step, char **result, hg_error *err) {
    execution e = {.trial = t, .device = device, .step = *step};
    e.step.name = "the trial";
    hg_status status = execute(&e, err);
    step->precision = e.step.precision;
    if (status == HG_OK) *result = e.blocks[TRIAL_OUT].image + e.blocks[TRIAL_OUT].before;

    if (e.program) device->ops->program_destroy(e.program);
    if (e.queue) device->ops->queue_destroy(e.queue);
    if (e.packed) device->ops->release_packed(device, e.packed);
    for (block *b = e.blocks; b < e.blocks + BLOCKS; b++) {
        if (b->allocation && device->is_host) munmap(b->allocation, b->allocation_bytes);
        if (b->allocation && !device->is_host) device->ops->release(device, b->allocation, b->allocation_bytes);
    }
    return status;
}

#include "server/remote/device.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/arena.h"
#include "base/clock.h"
#include "base/utf8.h"
#include "gemm/check/record.h"
#include "gemm/cpu/device.h"
#include "gemm/cpu/gemm/layer.h"
#include "gemm/slice.h"
#include "server/remote/chunks.h"

typedef struct {
    hg_device base;
    hg_device *cpu;
    hg_memory_budget *budget;
    hg_peer peer;
} remote_device;

typedef struct {
    hg_queue base;
    hg_queue *cpu_queue;
    hg_lines lines;
    uint64_t busy_ns;
} remote_queue;

/* A residual never travels, and a narrow result travels before any activation that would undo its scales. The CPU then
 * finishes it. */
typedef struct {
    hg_step far, finish;
    hg_program *finishing; /* or NULL */
} remote_step;

typedef struct {
    hg_program base;
    hg_arena arena;
    const hg_step *steps;
    size_t count;
    remote_step parts[];
} remote_program;

static hg_device *cpu_of(const hg_device *device) { return ((const remote_device *)device)->cpu; }

static bool supports(const hg_device *device, const hg_step *step) {
    (void)device;
    return hg_step_is_f32_layer(step);
}

static bool is_finished_here(const hg_step *step) {
    const bool is_narrow = ((const hg_remote_layer *)step->gemm.packed)->image.head.precision > HG_PRECISION_TF32;
    return step->in[HG_GEMM_RESIDUAL].data || (is_narrow && step->gemm.activation > HG_FN_RELU);
}

static size_t unfinished_bytes(const hg_step *step) {
    const int64_t bytes = step->gemm.m * step->gemm.n * (int64_t)sizeof(float);
    return is_finished_here(step) ? hg_round_up(bytes, HG_DEVICE_ALIGNMENT) : 0;
}

static hg_operand as_matrix(hg_operand operand) { return (hg_operand){operand.data, HG_F32, {operand.strides[2], 1}}; }

static remote_step divide(const hg_step *step) {
    remote_step parts = {.far = *step};
    if (!is_finished_here(step)) return parts;
    parts.far.gemm.activation = HG_FN_IDENTITY;
    parts.far.in[HG_GEMM_RESIDUAL].data = NULL;
    parts.far.out = (hg_operand){step->scratch, HG_F32, {0, 0, step->gemm.n, 1}};
    parts.far.scratch = (char *)step->scratch + unfinished_bytes(step);
    parts.finish = (hg_step){HG_STEP_MAP, .name = step->name, .in = {as_matrix(parts.far.out)},
                             .out = as_matrix(step->out), .map = {{2, {step->gemm.m, step->gemm.n}}, .domain = HG_F32}};
    hg_map_step *map = &parts.finish.map;
    if (step->in[HG_GEMM_RESIDUAL].data) {
        parts.finish.in[1] = as_matrix(step->in[HG_GEMM_RESIDUAL]);
        map->links[map->link_count++] = (hg_link){HG_FN_ADD, .input = 1};
    }
    if (step->gemm.activation != HG_FN_IDENTITY)
        map->links[map->link_count++] = (hg_link){.function = step->gemm.activation};
    return parts;
}

static size_t scratch_bytes(const hg_device *device, const hg_step *step) {
    (void)device;
    return unfinished_bytes(step) + hg_chunks_scratch_bytes(step);
}

static hg_status allocate(hg_device *device, size_t bytes, void **out, hg_error *err) {
    return cpu_of(device)->ops->allocate(cpu_of(device), bytes, out, err);
}

static void release(hg_device *device, void *memory, size_t bytes) {
    cpu_of(device)->ops->release(cpu_of(device), memory, bytes);
}

static bool is_usable(const remote_device *self) { return !self->peer.is_away && !hg_device_is_out(&self->base); }

static hg_status send_first(remote_device *self, hg_remote_layer *layer, hg_error *err) {
    if (!is_usable(self)) return HG_OK;
    hg_lines lines = {0};
    hg_packed made;
    const hg_status status = hg_remote_layer_send(layer, &self->peer, &lines, &made, err);
    hg_lines_fini(&lines);
    if (status == HG_DEVICE) hg_peer_lose(&self->peer, err);
    if (status == HG_OK && hg_device_has(&self->base, made.precision)) layer->base = made;
    return status == HG_DEVICE ? HG_OK : status;
}

/* A layer that the CPU would keep wider travels wider too. */
static hg_status pack(hg_device *device, const hg_weights *weights, hg_precision precision, hg_packed **out,
                      hg_error *err) {
    remote_device *self = (remote_device *)device;
    const hg_precision wider = hg_layer_precision(weights, precision);
    hg_remote_layer *layer;
    *out = NULL;
    HG_TRY(hg_remote_layer_create(weights, hg_device_has(device, wider) ? wider : precision, self->peer.offer.device,
                                  &layer, err));
    const hg_status status = send_first(self, layer, err);
    if (status == HG_OK)
        *out = &layer->base;
    else
        hg_remote_layer_destroy(layer, self->cpu);
    return status;
}

static void release_packed(hg_device *device, hg_packed *packed) {
    hg_remote_layer_destroy((hg_remote_layer *)packed, cpu_of(device));
}

static void queue_destroy(hg_queue *queue) {
    remote_queue *self = (remote_queue *)queue;
    if (self->cpu_queue) self->cpu_queue->device->ops->queue_destroy(self->cpu_queue);
    hg_lines_fini(&self->lines);
    free(self);
}

static hg_status queue_create(hg_device *device, hg_queue **out, hg_error *err) {
    remote_queue *queue = calloc(1, sizeof *queue);
    *out = NULL;
    if (!queue) return hg_fail(err, HG_NO_MEMORY, "no memory for a queue");
    queue->base.device = device;
    const hg_status status = cpu_of(device)->ops->queue_create(cpu_of(device), &queue->cpu_queue, err);
    if (status == HG_OK)
        *out = &queue->base;
    else
        queue_destroy(&queue->base);
    return status;
}

static hg_status copy(hg_queue *queue, void *to, const void *from, size_t bytes, hg_error *err) {
    return cpu_of(queue->device)->ops->upload(((remote_queue *)queue)->cpu_queue, to, from, bytes, err);
}

static void program_destroy(hg_program *program) {
    if (!program) return;
    remote_program *self = (remote_program *)program;
    for (size_t i = 0; i < self->count; i++)
        if (self->parts[i].finishing) cpu_of(program->queue->device)->ops->program_destroy(self->parts[i].finishing);
    hg_arena arena = self->arena;
    hg_arena_fini(&arena);
}

static hg_status compile_step(remote_queue *queue, const hg_step *step, remote_step *out, hg_error *err) {
    const hg_device *device = queue->base.device;
    if (!supports(device, step)) return hg_fail(err, HG_UNSUPPORTED, "%s cannot run step %s", device->name, step->name);
    *out = divide(step);
    if (!is_finished_here(step)) return HG_OK;
    return cpu_of(device)->ops->compile(queue->cpu_queue, &out->finish, 1, &out->finishing, err);
}

static hg_status compile(hg_queue *queue, const hg_step *steps, size_t count, hg_program **out, hg_error *err) {
    *out = NULL;
    hg_arena arena = {.budget = ((remote_device *)queue->device)->budget};
    remote_program *program = hg_arena_array(&arena, 1, sizeof *program + count * sizeof *program->parts, err);
    if (!program) return HG_NO_MEMORY;
    *program = (remote_program){{queue}, arena, steps, count};
    hg_status status = HG_OK;
    for (size_t i = 0; i < count && status == HG_OK; i++)
        status = compile_step((remote_queue *)queue, &steps[i], &program->parts[i], err);
    if (status == HG_OK)
        *out = &program->base;
    else
        program_destroy(&program->base);
    return status;
}

/* False if the CPU must do it. */
static bool run_far(remote_queue *queue, const hg_step *step) {
    remote_device *self = (remote_device *)queue->base.device;
    hg_remote_layer *layer = (hg_remote_layer *)step->gemm.packed;
    if (!is_usable(self)) return false;
    hg_voyage voyage = {&self->peer, &queue->lines, .is_checked = self->base.checks};
    hg_error err;
    hg_status status = hg_chunks_run(&voyage, step, &err);
    if (status == HG_NOT_FOUND) {
        status = hg_remote_layer_send(layer, &self->peer, &queue->lines, NULL, &err);
        if (status == HG_OK) status = hg_chunks_run(&voyage, step, &err);
    }
    queue->busy_ns += voyage.far_busy_ns;
    queue->base.host_ns += voyage.host_ns;
    if (voyage.was_damaged && self->base.checks) hg_checks_note_fault(self->base.checks, err.text, hg_now_ns());
    /* A step that is too large says nothing against the peer. */
    if (status != HG_OK && status != HG_UNSUPPORTED) hg_peer_lose(&self->peer, &err);
    if (status != HG_OK) return false;
    self->peer.steps++;
    if (self->base.checks) self->base.checks->steps++;
    hg_remote_layer_dismiss_stand_in(layer, self->cpu);
    return true;
}

static hg_status run_step(const remote_program *program, size_t index, hg_error *err) {
    remote_queue *queue = (remote_queue *)program->base.queue;
    remote_device *self = (remote_device *)queue->base.device;
    const remote_step *parts = &program->parts[index];
    const hg_step *step = &program->steps[index];
    if (run_far(queue, &parts->far))
        return parts->finishing ? self->cpu->ops->submit(parts->finishing, 0, 1, err) : HG_OK;
    self->peer.absences++;
    const hg_status status = hg_remote_layer_run_here((hg_remote_layer *)step->gemm.packed, step, queue->cpu_queue,
                                                      self->budget, &queue->base.host_ns, err);
    return status == HG_OK ? HG_OK : hg_context(err, status, "step %s, while %s is away", step->name, self->base.name);
}

static hg_status submit(hg_program *program, size_t first, size_t count, hg_error *err) {
    for (size_t i = first; i < first + count; i++) HG_TRY(run_step((remote_program *)program, i, err));
    return HG_OK;
}

static hg_status finish(hg_queue *queue, uint64_t *busy_ns, hg_error *err) {
    remote_queue *self = (remote_queue *)queue;
    *busy_ns += self->busy_ns;
    self->busy_ns = 0;
    return cpu_of(queue->device)->ops->wait(self->cpu_queue, &queue->host_ns, err);
}

static hg_status profile(hg_program *program, uint64_t *step_ns, hg_error *err) {
    const remote_program *self = (remote_program *)program;
    for (size_t i = 0; i < self->count; i++) {
        const uint64_t start_ns = hg_now_ns();
        HG_TRY(run_step(self, i, err));
        step_ns[i] = hg_now_ns() - start_ns;
    }
    return HG_OK;
}

/* The best that it has reported for a step. Before there is one, that of the CPU, which has done its work. */
static hg_status measure_peak(hg_device *device, hg_precision precision, double *out, hg_error *err) {
    hg_device *cpu = cpu_of(device);
    *out = hg_remote_peer(device)->best_rates[precision];
    if (*out > 0) return HG_OK;
    return cpu->ops->measure_peak(cpu, hg_device_has(cpu, precision) ? precision : HG_PRECISION_F32, out, err);
}

static void destroy(hg_device *device) {
    if (device) hg_peer_fini(&((remote_device *)device)->peer);
    free(device);
}

static const hg_device_ops ops = {
    .supports = supports,
    .scratch_bytes = scratch_bytes,
    .allocate = allocate,
    .release = release,
    .pack = pack,
    .release_packed = release_packed,
    .queue_create = queue_create,
    .queue_destroy = queue_destroy,
    .upload = copy,
    .download = copy,
    .compile = compile,
    .program_destroy = program_destroy,
    .submit = submit,
    .wait = finish,
    .profile = profile,
    .measure_peak = measure_peak,
    .destroy = destroy,
};

hg_error hg_remote_describe_link(const hg_device *remote) {
    const hg_peer *peer = hg_remote_peer(remote);
    hg_error out = {"away"};
    if (peer->is_away) return out;
    hg_error_set(&out, "%.0f Mbit/s out, %scompressed; %.0f Mbit/s home, %scompressed",
                 peer->link_bytes_per_s[HG_OUTWARD] * 8e-6, hg_peer_squeezes(peer, HG_OUTWARD) ? "" : "not ",
                 peer->link_bytes_per_s[HG_HOMEWARD] * 8e-6, hg_peer_squeezes(peer, HG_HOMEWARD) ? "" : "not ");
    return out;
}

/* Cost tables and stored plans are kept by this text, so it has the link's order of magnitude. */
static void describe(remote_device *self) {
    static const char *const links[] = {"1 Mbit/s", "10 Mbit/s", "100 Mbit/s", "fast"};
    const hg_peer *peer = &self->peer;
    const double mbits = fmin(peer->link_bytes_per_s[HG_OUTWARD], peer->link_bytes_per_s[HG_HOMEWARD]) * 8e-6;
    hg_error text;
    if (peer->is_away)
        hg_error_set(&text, "%s, which was away at the start", peer->address.url);
    else
        hg_error_set(&text, "%.48s (%s link): %s", peer->address.url,
                     links[hg_min(lround(log10(fmax(mbits, 1))), HG_COUNT(links) - 1)], peer->offer.description);
    snprintf(self->base.description, sizeof self->base.description, "%.*s", (int)sizeof self->base.description - 1,
             text.text);
    hg_utf8_repair(self->base.description);
}

hg_status hg_remote_open(const hg_remote_address *address, int number, hg_device *cpu, hg_memory_budget *budget,
                         hg_device **out, hg_error *err) {
    *out = NULL;
    remote_device *self = malloc(sizeof *self);
    if (!self) return hg_fail(err, HG_NO_MEMORY, "no memory for a remote device");
    hg_peer *peer = &self->peer;
    self->base =
        (hg_device){&ops, .only_layers = true, .meter = &peer->meter, .is_remote = true, .absences = &peer->absences};
    self->cpu = cpu;
    self->budget = budget;
    snprintf(self->base.name, sizeof self->base.name, "remote:%d", number % HG_MAX_DEVICES);
    const hg_status status = hg_peer_init(peer, address, self->base.name, err);
    if (status != HG_OK) {
        destroy(&self->base);
        return hg_context(err, status, "--remote %s", address->url);
    }
    /* Of a peer that has not been seen, anything may be asked. What it lacks runs in f32. It draws what the CPU does.
     */
    const bool is_known = peer->offer.precisions;
    self->base.precisions = is_known ? peer->offer.precisions : (1u << HG_PRECISION_COUNT) - 1;
    self->base.memory_bytes = is_known ? peer->offer.memory_bytes : (size_t)1 << 50;
    if (!is_known) peer->meter.busy_watts = cpu->meter->busy_watts * hg_cpu_threads(cpu);
    describe(self);
    *out = &self->base;
    return HG_OK;
}

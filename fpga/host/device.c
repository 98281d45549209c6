#include "fpga/host/device.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "fpga/host/meter.h"
#include "fpga/host/pipeline.h"
#include "gemm/slice.h"

/* A card has hung if it takes so long a cycle: thirty times what it should, or what the simulator does. */
enum { USUAL_PATIENCE_MS = 5000, SLOWEST_CYCLE_NS = 100, SLOWEST_SIMULATED_CYCLE_NS = 200 * 1000 };

typedef struct {
    hg_device base;
    hg_card card;
    hg_fpga_meter meter;
    pthread_mutex_t lock; /* of the pipeline, and the card's runs */
    hg_pipeline pipeline;
} fpga_device;

typedef struct {
    hg_queue base;
    uint64_t busy_ns;
} fpga_queue;

typedef struct {
    hg_program base;
    const hg_step *steps;
    size_t count;
} fpga_program;

static bool supports(const hg_device *device, const hg_step *step) {
    (void)device;
    return hg_step_is_f32_layer(step);
}

static size_t scratch_bytes(const hg_device *device, const hg_step *step) {
    (void)device;
    return hg_pipeline_scratch_bytes(step);
}

static hg_status allocate(hg_device *device, size_t bytes, void **out, hg_error *err) {
    return hg_cpu_allocate(((fpga_device *)device)->card.budget, bytes, out, err);
}

static void release(hg_device *device, void *memory, size_t bytes) {
    hg_cpu_release(((fpga_device *)device)->card.budget, memory, bytes);
}

/* With a pool of its own, so that other models' runs go on. */
static hg_status pack(hg_device *device, const hg_weights *weights, hg_precision precision, hg_packed **out,
                      hg_error *err) {
    fpga_device *self = (fpga_device *)device;
    hg_cpu cpu = self->pipeline.cpu;
    hg_fpga_layer *layer;
    *out = NULL;
    HG_TRY(hg_pool_create(1, &cpu.pool, err));
    hg_status status = hg_fpga_pack(&self->card, &cpu, weights, precision, device->checks != NULL, &layer, err);
    hg_pool_destroy(cpu.pool);
    *out = (hg_packed *)layer;
    return status;
}

static void release_packed(hg_device *device, hg_packed *packed) {
    hg_fpga_release_layer(&((fpga_device *)device)->card, (hg_fpga_layer *)packed);
}

static hg_status queue_create(hg_device *device, hg_queue **out, hg_error *err) {
    fpga_queue *queue = calloc(1, sizeof *queue);
    *out = (hg_queue *)queue;
    if (!queue) return hg_fail(err, HG_NO_MEMORY, "no memory for a queue");
    queue->base.device = device;
    return HG_OK;
}

static void queue_destroy(hg_queue *queue) { free(queue); }

static hg_status copy(hg_queue *queue, void *to, const void *from, size_t bytes, hg_error *err) {
    (void)err;
    const uint64_t start_ns = hg_now_ns();
    if (bytes) memcpy(to, from, bytes);
    queue->host_ns += hg_now_ns() - start_ns;
    return HG_OK;
}

static hg_status compile(hg_queue *queue, const hg_step *steps, size_t count, hg_program **out, hg_error *err) {
    *out = NULL;
    for (const hg_step *step = steps; step < steps + count; step++)
        if (!supports(queue->device, step))
            return hg_fail(err, HG_UNSUPPORTED, "%s cannot run step %s", queue->device->name, step->name);
    fpga_program *program = malloc(sizeof *program);
    if (!program) return hg_fail(err, HG_NO_MEMORY, "no memory for a program");
    *program = (fpga_program){{queue}, steps, count};
    *out = &program->base;
    return HG_OK;
}

static void program_destroy(hg_program *program) { free(program); }

/* The thread sleeps while it waits for the card, and a simulated card runs on another, so neither is host time. */
static hg_status run_step(hg_queue *queue, const hg_step *step, uint64_t *busy_ns, hg_error *err) {
    fpga_device *self = (fpga_device *)queue->device;
    const uint64_t start_ns = hg_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    *busy_ns = 0;
    pthread_mutex_lock(&self->lock);
    hg_status status = hg_pipeline_run(&self->pipeline, step, self->base.checks, busy_ns, err);
    pthread_mutex_unlock(&self->lock);
    queue->host_ns += hg_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
    ((fpga_queue *)queue)->busy_ns += *busy_ns;
    self->meter.busy_ns += *busy_ns;
    return status == HG_OK ? HG_OK : hg_context(err, status, "step %s", step->name);
}

static hg_status submit(hg_program *program, size_t first, size_t count, hg_error *err) {
    uint64_t busy_ns;
    for (size_t i = first; i < first + count; i++)
        HG_TRY(run_step(program->queue, &((fpga_program *)program)->steps[i], &busy_ns, err));
    return HG_OK;
}

static hg_status finish(hg_queue *queue, uint64_t *busy_ns, hg_error *err) {
    (void)err;
    *busy_ns += ((fpga_queue *)queue)->busy_ns;
    ((fpga_queue *)queue)->busy_ns = 0;
    return HG_OK;
}

static hg_status profile(hg_program *program, uint64_t *step_ns, hg_error *err) {
    const fpga_program *self = (fpga_program *)program;
    for (size_t i = 0; i < self->count; i++) HG_TRY(run_step(program->queue, &self->steps[i], &step_ns[i], err));
    return HG_OK;
}

/* Every multiplier, every cycle. */
static hg_status measure_peak(hg_device *device, hg_precision precision, double *out, hg_error *err) {
    (void)precision, (void)err;
    const hg_card *card = &((fpga_device *)device)->card;
    *out = 2e6 * card->clock_mhz * card->build.size * card->build.size;
    return HG_OK;
}

static void destroy(hg_device *device) {
    fpga_device *self = (fpga_device *)device;
    if (!self) return;
    hg_pipeline_fini(&self->pipeline);
    hg_card_close(&self->card);
    free(self);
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

static hg_status start(fpga_device *self, const hg_xclbin *xclbin, const char *folder, hg_error *err) {
    const char *address = folder ? basename(folder) : NULL;
    HG_TRY(hg_card_open(&self->card, address, xclbin, err));
    self->base.precisions = hg_fpga_precisions(self->card.build);
    if (!self->base.precisions) return hg_fail(err, HG_UNSUPPORTED, "its kernel has neither int8 nor bf16");
    HG_TRY(hg_pipeline_init(&self->pipeline, &self->card, err));
    if (folder)
        hg_fpga_meter_init(&self->meter, folder);
    else
        hg_fpga_meter_init_simulated(&self->meter);
    const int size = self->card.build.size;
    snprintf(self->base.description, sizeof self->base.description, "%.64s%s%.16s, %d x %d multipliers at %d MHz",
             folder ? xclbin->platform : "a simulated card", folder ? " at " : "", folder ? address : "", size, size,
             xclbin->clock_mhz);
    return HG_OK;
}

hg_status hg_fpga_device_open(const hg_fpga_options *options, const hg_xclbin *xclbin, const char *folder, int number,
                              hg_device **out, hg_error *err) {
    *out = NULL;
    fpga_device *self = calloc(1, sizeof *self);
    if (!self) return hg_fail(err, HG_NO_MEMORY, "no memory for a card");
    self->base = (hg_device){.ops = &ops,
                             .packs_halves = true,
                             .only_layers = true,
                             .memory_bytes = xclbin->memory_bytes,
                             .meter = &self->meter.base};
    snprintf(self->base.name, sizeof self->base.name, "fpga:%d", number % HG_MAX_DEVICES);
    self->card.budget = options->budget;
    self->card.patience_ms = options->patience_ms ? options->patience_ms : USUAL_PATIENCE_MS;
    self->card.slowest_cycle_ns = folder && !options->driver ? SLOWEST_CYCLE_NS : SLOWEST_SIMULATED_CYCLE_NS;
    self->card.deadline_ns = folder ? NULL : options->deadline_ns;
    pthread_mutex_init(&self->lock, NULL);
    hg_status status = start(self, xclbin, folder, err);
    if (status == HG_OK)
        *out = &self->base;
    else
        destroy(&self->base);
    return status;
}

/* The CPU device. Work is done by the thread that submits it, together with the pool. */
#include "gemm/cpu/device.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "gemm/cpu/f64/gemm.h"
#include "gemm/cpu/features.h"
#include "gemm/cpu/gemm/gemm.h"
#include "gemm/cpu/gemm/given/layer.h"
#include "gemm/cpu/gemm/layer.h"
#include "gemm/cpu/gemm/peak.h"
#include "gemm/cpu/memory.h"
#include "gemm/cpu/meter.h"
#include "gemm/cpu/pacer.h"
#include "gemm/cpu/steps/experts.h"

enum { COPY_SLICE_BYTES = 64 << 10 };

static const hg_cpu_executor *const executors[HG_STEP_KIND_COUNT] = {
    [HG_STEP_GEMM] = &hg_cpu_gemm,
    [HG_STEP_DEPTHWISE] = &hg_cpu_depthwise,
    [HG_STEP_ATTENTION] = &hg_cpu_attention,
    [HG_STEP_SELF_ATTENTION] = &hg_cpu_packed_attention,
    [HG_STEP_NORM] = &hg_cpu_norm,
    [HG_STEP_SOFTMAX] = &hg_cpu_softmax,
    [HG_STEP_MAP] = &hg_cpu_map,
    [HG_STEP_REDUCE] = &hg_cpu_reduce,
    [HG_STEP_POOL] = &hg_cpu_pool,
    [HG_STEP_GATHER] = &hg_cpu_gather,
    [HG_STEP_HOST] = &hg_cpu_host,
    [HG_STEP_RECURRENCE] = &hg_cpu_recurrence,
    [HG_STEP_EXPERTS] = &hg_cpu_experts,
};

static const hg_cpu_executor *unchecked_executor_of(const hg_step *step) {
    if (step->kind == HG_STEP_SELF_ATTENTION && step->in[HG_SELF_CACHE].data) return &hg_cpu_cached_attention;
    if (step->kind == HG_STEP_GEMM && hg_packed_is_given_layer(step->gemm.packed)) return &hg_cpu_given_gemm;
    if (step->kind == HG_STEP_GEMM && step->out.type == HG_F64) return &hg_cpu_f64_gemm;
    return executors[step->kind];
}

static const hg_cpu_executor *executor_of(const hg_device *device, const hg_step *step) {
    return step->kind == HG_STEP_GEMM && device->checks ? &hg_cpu_checked_gemm : unchecked_executor_of(step);
}

/* The pool takes one caller at a time. Callers get it in the order that they asked, one step to a turn. */
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t moved;
    uint64_t issued, serving;
} turns;

typedef struct {
    hg_device base;
    hg_cpu cpu;
    hg_cpu_shelf shelf;
    hg_memory_budget *budget;
    turns turns;
    pthread_key_t pacers; /* each thread's */
} cpu_device;

typedef struct {
    hg_queue base;
    uint64_t busy_ns;
} cpu_queue;

typedef struct {
    hg_program base;
    hg_arena arena;
    const hg_step *steps;
    size_t count;
    void *states[];
} cpu_program;

static void take_turn(turns *t) {
    pthread_mutex_lock(&t->lock);
    uint64_t ticket = t->issued++;
    while (t->serving != ticket) pthread_cond_wait(&t->moved, &t->lock);
    pthread_mutex_unlock(&t->lock);
}

static void end_turn(turns *t) {
    pthread_mutex_lock(&t->lock);
    t->serving++;
    pthread_cond_broadcast(&t->moved);
    pthread_mutex_unlock(&t->lock);
}

static bool supports(const hg_device *device, const hg_step *step) {
    const hg_cpu_executor *executor = executor_of(device, step);
    if (step->kind == HG_STEP_GEMM && step->out.data && step->out.data == step->in[HG_GEMM_RESIDUAL].data &&
        (unchecked_executor_of(step) != &hg_cpu_gemm ||
         !hg_gemm_can_overwrite_residual(&((const cpu_device *)device)->cpu, step)))
        return false;
    return executor && executor->supports(&((const cpu_device *)device)->cpu, step);
}

static size_t scratch_bytes(const hg_device *device, const hg_step *step) {
    return executor_of(device, step)->scratch_bytes(&((const cpu_device *)device)->cpu, step);
}

static hg_status allocate(hg_device *device, size_t bytes, void **out, hg_error *err) {
    return hg_cpu_allocate(((cpu_device *)device)->budget, bytes, out, err);
}

static void release(hg_device *device, void *memory, size_t bytes) {
    hg_cpu_release(((cpu_device *)device)->budget, memory, bytes);
}

static hg_status pack(hg_device *device, const hg_weights *weights, hg_precision precision, hg_packed **out,
                      hg_error *err) {
    cpu_device *self = (cpu_device *)device;
    *out = NULL;
    const hg_kernel *kernel;
    HG_TRY(hg_layer_choose_kernel(&self->cpu, weights, precision, &kernel, err));
    take_turn(&self->turns);
    const bool is_given_layer = weights->given.scales && !weights->given.takes_grids;
    hg_status status = is_given_layer            ? hg_given_pack(&self->cpu, weights, precision, self->budget, out, err)
                       : weights->experts        ? hg_experts_pack(&self->cpu, kernel, weights, self->budget, out, err)
                       : weights->type == HG_F64 ? hg_f64_pack(&self->cpu, weights, self->budget, out, err)
                                                 : hg_layer_pack(&self->cpu, kernel, weights, self->budget, out, err);
    end_turn(&self->turns);
    return status;
}

static void release_packed(hg_device *device, hg_packed *packed) {
    hg_memory_budget *budget = ((cpu_device *)device)->budget;
    if (hg_packed_is_given_layer(packed))
        hg_cpu_release_weights(budget, packed, packed->bytes);
    else if (packed && packed->has_experts)
        hg_experts_release(packed, budget);
    else
        packed && packed->is_f64 ? hg_f64_release(packed, budget) : hg_layer_release(packed, budget);
}

static hg_status queue_create(hg_device *device, hg_queue **out, hg_error *err) {
    *out = NULL;
    cpu_queue *queue = calloc(1, sizeof *queue);
    if (!queue) return hg_fail(err, HG_NO_MEMORY, "no memory for a queue");
    queue->base.device = device;
    *out = &queue->base;
    return HG_OK;
}

static void queue_destroy(hg_queue *queue) { free(queue); }

/* A queue's turn at the pool. */
typedef struct {
    uint64_t start_ns, shared_jobs;
} shift;

static shift start_shift(hg_queue *queue) {
    cpu_device *self = (cpu_device *)queue->device;
    take_turn(&self->turns);
    return (shift){hg_now_ns(), hg_pool_shared_jobs(self->cpu.pool)};
}

/* Returns the time that it took. Workers that were woken count for all of it, since they spin when they run out. */
static uint64_t end_shift(hg_queue *queue, shift started) {
    cpu_device *self = (cpu_device *)queue->device;
    uint64_t elapsed_ns = hg_now_ns() - started.start_ns;
    bool was_shared = hg_pool_shared_jobs(self->cpu.pool) != started.shared_jobs;
    uint64_t busy_ns = elapsed_ns * (was_shared ? hg_pool_threads(self->cpu.pool) : 1);
    ((cpu_queue *)queue)->busy_ns += busy_ns;
    hg_pacer *pacer = pthread_getspecific(self->pacers);
    if (pacer) pacer->busy_ns += busy_ns;
    end_turn(&self->turns);
    return elapsed_ns;
}

typedef struct {
    char *to;
    const char *from;
    int64_t bytes;
} copy_job;

static void copy_slice(void *context, int64_t item, int thread) {
    (void)thread;
    const copy_job *job = context;
    int64_t first = item * COPY_SLICE_BYTES;
    memcpy(job->to + first, job->from + first, hg_min(COPY_SLICE_BYTES, job->bytes - first));
}

/* A small copy is not worth waiting for a turn. */
static hg_status copy(hg_queue *queue, void *to, const void *from, size_t bytes, hg_error *err) {
    (void)err;
    copy_job job = {to, from, (int64_t)bytes};
    if (bytes >= 4 * COPY_SLICE_BYTES) {
        shift started = start_shift(queue);
        hg_pool_run(((cpu_device *)queue->device)->cpu.pool, hg_divide_up(job.bytes, COPY_SLICE_BYTES), copy_slice,
                    &job);
        end_shift(queue, started);
    } else if (bytes) {
        uint64_t start_ns = hg_now_ns();
        memcpy(to, from, bytes);
        ((cpu_queue *)queue)->busy_ns += hg_now_ns() - start_ns;
    }
    return HG_OK;
}

static void program_destroy(hg_program *program) {
    if (!program) return;
    hg_arena arena = ((cpu_program *)program)->arena;
    hg_arena_fini(&arena);
}

static hg_status prepare_step(const cpu_device *self, cpu_program *program, size_t index, hg_error *err) {
    const hg_step *step = &program->steps[index];
    if (!supports(&self->base, step)) return hg_fail(err, HG_UNSUPPORTED, "the CPU cannot run step %s", step->name);
    return executor_of(&self->base, step)->prepare(&self->cpu, step, &program->arena, &program->states[index], err);
}

static hg_status compile(hg_queue *queue, const hg_step *steps, size_t count, hg_program **out, hg_error *err) {
    const cpu_device *self = (cpu_device *)queue->device;
    *out = NULL;
    hg_arena arena = {.budget = self->budget};
    cpu_program *program = hg_arena_array(&arena, 1, sizeof *program + count * sizeof(void *), err);
    if (!program) return HG_NO_MEMORY;
    *program = (cpu_program){.base = {queue}, .arena = arena, .steps = steps, .count = count};
    hg_status status = HG_OK;
    for (size_t i = 0; i < count && status == HG_OK; i++) status = prepare_step(self, program, i, err);
    if (status == HG_OK)
        *out = &program->base;
    else
        program_destroy(&program->base);
    return status;
}

typedef struct {
    hg_queue *queue;
    hg_pacer *pacer;
    shift started;
} running_step;

static void pause_step(void *context) {
    running_step *running = context;
    end_shift(running->queue, running->started);
    running->pacer->stop_by(running->pacer);
    running->started = start_shift(running->queue);
}

static hg_status run_step(cpu_program *program, size_t index, uint64_t *elapsed_ns, hg_error *err) {
    hg_queue *queue = program->base.queue;
    const cpu_device *self = (cpu_device *)queue->device;
    const hg_step *step = &program->steps[index];
    hg_pacer *pacer = pthread_getspecific(self->pacers);
    running_step running = {queue, pacer, start_shift(queue)};
    if (pacer && !pacer->is_cancelled && (pacer->is_called || running.started.start_ns >= pacer->due_ns))
        pause_step(&running);
    hg_pool_set_pauser(self->cpu.pool,
                       pacer ? &(hg_pool_pauser){&pacer->is_called, pause_step, &running, &pacer->is_cancelled} : NULL);
    hg_status status = pacer && pacer->is_cancelled
                           ? hg_fail(err, HG_BUSY, "the run was cancelled")
                           : executor_of(queue->device, step)->run(&self->cpu, step, program->states[index], err);
    hg_pool_set_pauser(self->cpu.pool, NULL);
    *elapsed_ns = end_shift(queue, running.started);
    return status;
}

static hg_status submit(hg_program *program, size_t first, size_t count, hg_error *err) {
    uint64_t elapsed_ns;
    for (size_t i = first; i < first + count; i++) HG_TRY(run_step((cpu_program *)program, i, &elapsed_ns, err));
    return HG_OK;
}

static hg_status finish(hg_queue *queue, uint64_t *busy_ns, hg_error *err) {
    (void)err;
    cpu_queue *self = (cpu_queue *)queue;
    *busy_ns += self->busy_ns;
    self->busy_ns = 0;
    return HG_OK;
}

static hg_status profile(hg_program *program, uint64_t *step_ns, hg_error *err) {
    cpu_program *self = (cpu_program *)program;
    for (size_t i = 0; i < self->count; i++) HG_TRY(run_step(self, i, &step_ns[i], err));
    return HG_OK;
}

static hg_status measure_peak(hg_device *device, hg_precision precision, double *out, hg_error *err) {
    cpu_device *self = (cpu_device *)device;
    const hg_kernel *kernel;
    HG_TRY(hg_kernel_find(&self->cpu, precision, &kernel, err));
    take_turn(&self->turns);
    *out = hg_kernel_measure_peak(kernel, self->cpu.pool);
    end_turn(&self->turns);
    return HG_OK;
}

static void destroy(hg_device *device) {
    cpu_device *self = (cpu_device *)device;
    if (!self) return;
    if (device->meter) hg_cpu_meter_destroy(device->meter);
    hg_pool_destroy(self->cpu.pool);
    hg_cpu_shelf_fini(&self->shelf);
    pthread_key_delete(self->pacers);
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

static hg_status start(cpu_device *self, const hg_cpu_options *options, hg_error *err) {
    HG_TRY(hg_cpu_detect(options->max_isa, &self->cpu, err));
    self->cpu.shelf = &self->shelf;
    self->cpu.keeps_int8 = options->keeps_int8;
    HG_TRY(hg_pool_create(options->threads, &self->cpu.pool, err));
    int threads = hg_pool_threads(self->cpu.pool);
    self->base.cache_bytes = threads * self->cpu.l2_bytes;
    unsigned features_used = 0;
    for (const hg_kernel *const *each = hg_kernels; *each; each++) {
        if (!hg_kernel_fits(*each, &self->cpu)) continue;
        self->base.precisions |= 1u << (*each)->precision;
        features_used |= (*each)->needs;
    }
    /* Cost tables and stored plans are kept by this text, so it tells the two meanings of int8 apart. */
    snprintf(self->base.description, sizeof self->base.description, "%s, %d thread%s, %s kernels%s",
             hg_cpu_read_brand().text, threads, threads == 1 ? "" : "s", hg_cpu_isa_name(features_used),
             options->keeps_int8 && !(features_used & HG_CPU_BYTE_DOT) ? ", true int8" : "");
    hg_cpu_meter_options meter = {.powercap_folder = options->powercap_folder,
                                  .threads = threads,
                                  .idle_watts = options->idle_watts,
                                  .full_watts = options->full_watts};
    return hg_cpu_meter_create(&meter, &self->base.meter, err);
}

void hg_cpu_set_checks(hg_device *device, hg_checks *checks) {
    device->checks = ((cpu_device *)device)->cpu.checks = checks;
}

bool hg_cpu_prefers_w8(const hg_device *device) {
    const hg_cpu *cpu = &((const cpu_device *)device)->cpu;
    return !cpu->keeps_int8 && !(cpu->features & HG_CPU_BYTE_DOT);
}

int hg_cpu_threads(const hg_device *device) { return hg_pool_threads(((const cpu_device *)device)->cpu.pool); }

void hg_cpu_pace(hg_device *cpu, hg_pacer *pacer) { pthread_setspecific(((cpu_device *)cpu)->pacers, pacer); }

uint64_t hg_cpu_worker_time_ns(const hg_device *device) {
    return hg_pool_worker_time_ns(((const cpu_device *)device)->cpu.pool);
}

hg_status hg_cpu_open(const hg_cpu_options *options, hg_device **out, hg_error *err) {
    *out = NULL;
    cpu_device *self = malloc(sizeof *self);
    if (!self) return hg_fail(err, HG_NO_MEMORY, "no memory for the CPU device");
    *self = (cpu_device){
        .base = {.ops = &ops, .name = "cpu", .is_host = true, .packs_halves = true, .packs_integers = true},
        .budget = options->budget,
        .turns = {.lock = PTHREAD_MUTEX_INITIALIZER, .moved = PTHREAD_COND_INITIALIZER},
    };
    if (pthread_key_create(&self->pacers, NULL) != 0) {
        free(self);
        return hg_fail(err, HG_NO_MEMORY, "no thread-specific key for the CPU device");
    }
    self->base.memory_bytes = (size_t)sysconf(_SC_AVPHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    hg_status status = start(self, options, err);
    if (status == HG_OK)
        *out = &self->base;
    else
        destroy(&self->base);
    return status;
}

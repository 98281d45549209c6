/* Self-attention with a cache: each run cuts the rows and keys that are there into tasks. */
#include "gemm/cpu/steps/cached/task.h"

#include <string.h>

#include "gemm/cpu/steps/split.h"

/* The first is enough queries to repay fetching a block. A task of fewer products than the third takes about a
 * microsecond on Zen 3, and is not worth another thread. */
enum { TASK_QUERIES = 8 * HG_QUERY_TILE, TASKS_FOR_A_THREAD = 4, LEAST_TASK_PRODUCTS = 32768, STORE_COST = 24 };
enum { AMPLE_PART_FLOATS = 2 << 20 };

/* The scratch is each thread's buffer, the parts of shared rows, and the tasks. */
typedef struct {
    const hg_step *step;
    const hg_cached_kernels *kernels;
    int64_t threads, group, task_rows, buffer_floats, block_floats, part_floats;
    hg_cached_task *tasks;
    int64_t task_count;
} cached_job;

static const hg_cached_kernels *kernels_for(const hg_cpu *cpu) {
#ifdef __x86_64__
    if (cpu->features & HG_CPU_AVX512_VNNI) return &hg_cached_kernels_avx512vnni;
    if (cpu->features & HG_CPU_AVX512) return &hg_cached_kernels_avx512;
    if (cpu->features & HG_CPU_AVX_VNNI) return &hg_cached_kernels_avxvnni;
    if (cpu->features & HG_CPU_AVX2) return &hg_cached_kernels_avx2;
#else
    if (cpu->features & HG_CPU_NEON) return &hg_cached_kernels_neon;
#endif
    return &hg_cached_kernels_portable;
}

static cached_job plan_job(const hg_cpu *cpu, const hg_step *step) {
    const hg_self_attention_step *a = &step->self;
    cached_job job = {step, kernels_for(cpu), hg_pool_threads(cpu->pool), .group = a->heads / a->key_heads};
    int64_t rows = hg_min(TASK_QUERIES / job.group, a->rows * a->key_heads / (job.threads * TASKS_FOR_A_THREAD));
    job.task_rows = hg_max(rows, 1);
    while (rows > 0 && rows * job.group % HG_QUERY_TILE) rows--;
    if (rows > 0) job.task_rows = rows;
    job.buffer_floats = hg_cached_buffer_floats(job.task_rows * job.group, HG_QUERY_TILE, a->depth);
    job.block_floats = job.group * hg_part_floats(a->depth);
    int64_t keys = a->window > 0 ? hg_min(a->window + HG_CACHE_BLOCK, a->max_positions) : a->max_positions;
    int64_t row_floats = hg_divide_up(keys, HG_CACHE_BLOCK) * a->key_heads * job.block_floats;
    int64_t shared_rows = hg_min(a->rows, hg_divide_up(job.threads * TASKS_FOR_A_THREAD, a->key_heads));
    if (job.threads > 1) job.part_floats = hg_max(row_floats, hg_min(shared_rows * row_floats, AMPLE_PART_FLOATS));
    return job;
}

static float *buffer_of(const cached_job *job, int64_t thread) {
    return (float *)job->step->scratch + thread * job->buffer_floats;
}

static size_t scratch_bytes(const hg_cpu *cpu, const hg_step *step) {
    const cached_job job = plan_job(cpu, step);
    int64_t most_tasks = step->self.rows * step->self.key_heads + job.threads * TASKS_FOR_A_THREAD;
    return (job.threads * job.buffer_floats + job.part_floats) * sizeof(float) + most_tasks * sizeof(hg_cached_task);
}

static bool continues(const hg_token_place *places, int64_t row) {
    return row > 0 && places[row].position > 0 && places[row - 1].position + 1 == places[row].position &&
           places[row - 1].table == places[row].table;
}

static bool is_alone(const hg_step *step, int64_t row) {
    const hg_token_place *places = hg_places_of(step);
    return !continues(places, row) && (row + 1 == step->self.rows || !continues(places, row + 1));
}

static int64_t keys_seen(const hg_step *step, int64_t row) { return hg_end_seen(step, row) - hg_first_seen(step, row); }

/* Lists a task, or if it is one row with too many keys, as many as share them out. */
static void add_task(cached_job *job, hg_cached_task whole, int64_t task_keys, float **free_parts) {
    int64_t blocks = whole.end_block - whole.first_block;
    int64_t count = whole.rows > 1 ? 1 : hg_min(blocks, hg_divide_up(keys_seen(job->step, whole.row), task_keys));
    if ((float *)job->tasks - *free_parts < blocks * job->block_floats) count = 1;
    if (count > 1) {
        whole.parts = *free_parts;
        whole.leader = &job->tasks[job->task_count];
        atomic_init(&whole.pending, (int)count);
        *free_parts += blocks * job->block_floats;
    }
    for (int64_t i = 0; i < count; i++) {
        hg_cached_task *task = &job->tasks[job->task_count++];
        *task = whole;
        task->first_block = (int32_t)(whole.first_block + blocks * i / count);
        task->end_block = (int32_t)(whole.first_block + blocks * (i + 1) / count);
        task->stores &= i + 1 == count;
    }
}

/* A sequence's last rows see the most keys. They come first, so that the tasks left over at the end are short. */
static void list_tasks(cached_job *job, int64_t all_keys) {
    const hg_self_attention_step *a = &job->step->self;
    const hg_token_place *places = hg_places_of(job->step);
    float *free_parts = buffer_of(job, job->threads);
    job->tasks = (hg_cached_task *)(free_parts + job->part_floats);
    int64_t task_keys = hg_divide_up(all_keys * a->key_heads, job->threads * TASKS_FOR_A_THREAD);
    for (int32_t key_head = 0; key_head < a->key_heads; key_head++) {
        for (int32_t last = (int32_t)a->rows - 1, row = last; last >= 0; last = --row) {
            if (places[last].position < 0) continue;
            while (last - row + 1 < job->task_rows && continues(places, row)) row--;
            hg_cached_task task = {row,
                                   last - row + 1,
                                   key_head,
                                   (int32_t)(hg_first_seen(job->step, row) / HG_CACHE_BLOCK),
                                   (int32_t)hg_divide_up(hg_end_seen(job->step, last), HG_CACHE_BLOCK),
                                   .stores = job->step->in[HG_SELF_K].data && is_alone(job->step, row)};
            add_task(job, task, task_keys, &free_parts);
        }
    }
}

static void store_tokens(const void *context, int64_t first, int64_t end, int thread) {
    const cached_job *job = context;
    const hg_step *step = job->step;
    for (int64_t index = first; index < end; index++) {
        int64_t row = index % step->self.rows;
        if (hg_places_of(step)[row].position >= 0 && (step->self.only_stores || !is_alone(step, row)))
            job->kernels->store_token(step, row, index / step->self.rows, buffer_of(job, thread));
    }
}

static void run_task(void *context, int64_t item, int thread) {
    const cached_job *job = context;
    const hg_cached_task *task = &job->tasks[item];
    bool ends_share = item + 1 == job->task_count || task[1].starts_share;
    job->kernels->attend(job->step, task, ends_share ? task : task + 1, buffer_of(job, thread));
}

void hg_clear_filler(const hg_step *step, int64_t row) {
    for (int64_t head = 0; head < step->self.heads; head++)
        memset((float *)step->out.data + row * step->out.strides[0] + head * step->out.strides[1], 0,
               step->self.depth * sizeof(float));
}

static hg_status run(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    (void)state, (void)err;
    const hg_self_attention_step *a = &step->self;
    cached_job job = plan_job(cpu, step);
    int64_t all_keys = 0;
    bool has_chunk = false;
    for (int64_t row = 0; row < a->rows; row++) {
        if (hg_places_of(step)[row].position < 0) hg_clear_filler(step, row);
        all_keys += keys_seen(step, row);
        has_chunk |= continues(hg_places_of(step), row);
    }
    if (step->in[HG_SELF_K].data && (has_chunk || a->only_stores))
        hg_cpu_split(cpu, a->rows * a->key_heads, a->depth * STORE_COST, store_tokens, &job);
    if (a->only_stores) return HG_OK;
    list_tasks(&job, all_keys);
    const bool is_shared = all_keys * a->heads * a->depth >= LEAST_TASK_PRODUCTS;
    for (int i = 0, sharers = (int)hg_min(job.task_count, is_shared ? job.threads : 1); i < sharers; i++)
        job.tasks[hg_pool_share_start(job.task_count, sharers, i)].starts_share = true;
    if (is_shared)
        hg_pool_run(cpu->pool, job.task_count, run_task, &job);
    else
        for (int64_t i = 0; i < job.task_count; i++) run_task(&job, i, 0);
    return HG_OK;
}

/* The cache's type decides how it multiplies. */
static bool supports(const hg_cpu *cpu, const hg_step *step) {
    hg_step uncached = *step;
    uncached.in[HG_SELF_CACHE].data = NULL;
    hg_type type = step->in[HG_SELF_CACHE].type;
    return (type == HG_F32 || type == HG_F16) && step->precision < HG_PRECISION_INT8 &&
           hg_cpu_packed_attention.supports(cpu, &uncached);
}

const hg_cpu_executor hg_cpu_cached_attention = {supports, scratch_bytes, hg_cpu_no_state, run};

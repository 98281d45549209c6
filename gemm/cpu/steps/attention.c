/* Attention, plain and paged: both gather the queries that share keys into tasks for one kernel. The heads of a group
 * lie side by side in a task, as they see the same keys. */
#include "gemm/cpu/steps/kernels.h"
#include "gemm/cpu/steps/split.h"

/* Packing keys costs as much as a few queries, so tasks are not cut below LEAST_QUERIES to feed more threads. */
enum { LEAST_QUERIES = 4 * HG_QUERY_TILE, PAGED_QUERIES = 16 * HG_QUERY_TILE, WIDEST_PANEL = 64, QUERY_COST = 256 };

/* Floats in each of a thread's buffers. */
typedef struct {
    int64_t queries, sums, keys, values, total;
} buffer_sizes;

typedef struct {
    const hg_step *step;
    void (*attend)(const hg_attention_task *task);
    buffer_sizes sizes;
    int64_t group, chunk, chunks; /* heads to a key head; queries to a task; tasks to a key head */
} attention_job;

static buffer_sizes size_buffers(int64_t queries, int64_t keys, int64_t depth, int64_t value_depth) {
    int64_t width = hg_round_up(value_depth, HG_WIDEST_VECTOR),
            block = hg_min(hg_round_up(keys, WIDEST_PANEL), HG_KEY_BLOCK);
    buffer_sizes s = {hg_round_up(queries * depth, HG_WIDEST_VECTOR), queries * width, block * depth, block * width, 0};
    s.total = s.queries + s.sums + s.keys + s.values;
    return s;
}

static attention_job plan_job(const hg_cpu *cpu, const hg_step *step) {
    attention_job job = {.step = step,
                         .attend =
                             step->precision == HG_PRECISION_BF16 ? hg_attend_bf16 : hg_step_kernels_for(cpu)->attend};
    if (step->kind == HG_STEP_PAGED_ATTENTION) {
        const hg_paged_attention_step *p = &step->paged;
        job.group = p->heads / p->key_heads;
        job.chunk = hg_min(PAGED_QUERIES, p->rows * job.group);
        job.sizes = size_buffers(job.chunk, p->table_width * p->page_keys, p->depth, p->depth);
        return job;
    }
    const hg_attention_step *a = &step->attention;
    job.group = a->heads / a->key_heads;
    int64_t queries = a->queries * job.group, threads = hg_pool_threads(cpu->pool);
    int64_t wanted = threads > 1 ? hg_divide_up(4 * threads, a->batch * a->key_heads) : 1;
    int64_t chunks = hg_max(hg_divide_up(queries, HG_QUERY_LIMIT), hg_min(wanted, queries / LEAST_QUERIES));
    job.chunk = hg_round_up(hg_divide_up(queries, chunks), HG_QUERY_TILE);
    job.chunks = hg_divide_up(queries, job.chunk);
    job.sizes = size_buffers(job.chunk, a->keys, a->depth, a->value_depth);
    return job;
}

static void give_buffers(const attention_job *job, int thread, hg_attention_task *task) {
    task->scaled_queries = (float *)job->step->scratch + thread * job->sizes.total;
    task->sums = task->scaled_queries + job->sizes.queries;
    task->packed_keys = task->sums + job->sizes.sums;
    task->packed_values = task->packed_keys + job->sizes.keys;
}

static float *row_of(const hg_operand *operand, int64_t batch, int64_t head, int64_t row) {
    return (float *)operand->data + batch * operand->strides[0] + head * operand->strides[1] +
           row * operand->strides[2];
}

typedef struct {
    int64_t batch, key_head, first_query;
    const float *query, *keys, *values;
} task_place;

static task_place place_task(const attention_job *job, int64_t index) {
    const hg_operand *in = job->step->in;
    int64_t unit = index / job->chunks, key_heads = job->step->attention.key_heads;
    task_place p = {
        .batch = unit / key_heads, .key_head = unit % key_heads, .first_query = index % job->chunks * job->chunk};
    p.query = row_of(&in[HG_ATTENTION_Q], p.batch, p.key_head * job->group, p.first_query / job->group);
    p.keys = row_of(&in[HG_ATTENTION_K], p.batch, p.key_head, 0);
    p.values = row_of(&in[HG_ATTENTION_V], p.batch, p.key_head, 0);
    return p;
}

static void run_plain_tasks(const void *context, int64_t first, int64_t end, int thread) {
    const attention_job *job = context;
    const hg_attention_step *a = &job->step->attention;
    const hg_operand *in = job->step->in, *mask = &in[HG_ATTENTION_MASK];
    hg_query queries[HG_QUERY_LIMIT];
    hg_attention_task task = {.queries = queries,
                              .depth = a->depth,
                              .value_depth = a->value_depth,
                              .mask_step = mask->strides[3],
                              .keys.stride = in[HG_ATTENTION_K].strides[2],
                              .values.stride = in[HG_ATTENTION_V].strides[2],
                              .scale = a->scale,
                              .zeroes_nan_rows = a->zeroes_nan_rows};
    give_buffers(job, thread, &task);
    task_place next = place_task(job, first);
    for (int64_t index = first; index < end; index++) {
        const task_place place = next;
        if (index + 1 < a->batch * a->key_heads * job->chunks) next = place_task(job, index + 1);
        task.count = hg_min(job->chunk, a->queries * job->group - place.first_query);
        task.keys.data = place.keys;
        task.values.data = place.values;
        task.next = (hg_next_task){next.query == place.query ? NULL : next.keys, next.values, next.query - place.query};
        int64_t batch = place.batch, row = place.first_query / job->group, member = place.first_query % job->group;
        for (int64_t i = 0; i < task.count; i++) {
            int64_t head = place.key_head * job->group + member;
            queries[i] = (hg_query){.q = row_of(&in[HG_ATTENTION_Q], batch, head, row),
                                    .mask = mask->data ? row_of(mask, batch, head, row) : NULL,
                                    .out = row_of(&job->step->out, batch, head, row),
                                    .keys = a->keys};
            if (++member < job->group) continue;
            member = 0;
            row++;
        }
        job->attend(&task);
    }
}

typedef struct {
    int32_t sequence, keys;
} paged_row;

/* Neighbouring rows of one sequence share a task, which the first of them runs. */
static bool starts_task(const attention_job *job, const paged_row *rows, int64_t row) {
    return row % hg_max(1, job->chunk / job->group) == 0 || rows[row].sequence != rows[row - 1].sequence;
}

static void run_paged_task(void *context, int64_t item, int thread) {
    const attention_job *job = context;
    const hg_paged_attention_step *p = &job->step->paged;
    const hg_operand *in = job->step->in;
    const paged_row *rows = in[HG_PAGED_ROWS].data;
    int64_t key_head = item / p->rows, row = item % p->rows, head_size = p->page_keys * p->depth;
    if (!starts_task(job, rows, row)) return;
    hg_query queries[PAGED_QUERIES];
    hg_attention_task task = {.queries = queries, .depth = p->depth, .value_depth = p->depth, .scale = p->scale};
    give_buffers(job, thread, &task);
    task.keys = task.values =
        (hg_key_rows){.pages = (const int32_t *)in[HG_PAGED_PAGES].data + rows[row].sequence * p->table_width,
                      .stride = p->depth,
                      .page_keys = p->page_keys,
                      .page_stride = p->key_heads * head_size};
    task.keys.data = (const float *)in[HG_PAGED_K].data + key_head * head_size;
    task.values.data = (const float *)in[HG_PAGED_V].data + key_head * head_size;
    do {
        for (int64_t head = key_head * job->group; head < (key_head + 1) * job->group; head++) {
            if (task.count == job->chunk) {
                job->attend(&task);
                task.count = 0;
            }
            queries[task.count++] = (hg_query){.q = row_of(&in[HG_PAGED_Q], row, head, 0),
                                               .out = row_of(&job->step->out, row, head, 0),
                                               .keys = rows[row].keys};
        }
    } while (++row < p->rows && !starts_task(job, rows, row));
    job->attend(&task);
}

/* On the CPUs that have AMX, the vector bf16 product is reported to be slower than f32's. */
static bool supports_attention(const hg_cpu *cpu, const hg_step *step) {
    bool has_bf16 = (cpu->features & (HG_CPU_AVX512_BF16 | HG_CPU_AMX)) == HG_CPU_AVX512_BF16;
    return hg_cpu_supports_f32(cpu, step) &&
           (step->precision == HG_PRECISION_F32 || (step->precision == HG_PRECISION_BF16 && has_bf16));
}

static size_t attention_scratch_bytes(const hg_cpu *cpu, const hg_step *step) {
    return hg_pool_threads(cpu->pool) * plan_job(cpu, step).sizes.total * sizeof(float);
}

static hg_status run_attention(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    (void)state, (void)err;
    const hg_attention_step *a = &step->attention;
    const attention_job job = plan_job(cpu, step);
    int64_t cost = job.chunk * (QUERY_COST + a->keys * (a->depth + a->value_depth) / 3);
    hg_cpu_split(cpu, a->batch * a->key_heads * job.chunks, cost, run_plain_tasks, &job);
    return HG_OK;
}

static hg_status run_paged_attention(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    (void)state, (void)err;
    attention_job job = plan_job(cpu, step);
    hg_pool_run(cpu->pool, step->paged.key_heads * step->paged.rows, run_paged_task, &job);
    return HG_OK;
}

const hg_cpu_executor hg_cpu_attention = {supports_attention, attention_scratch_bytes, hg_cpu_no_state, run_attention};
const hg_cpu_executor hg_cpu_paged_attention = {supports_attention, attention_scratch_bytes, hg_cpu_no_state,
                                                run_paged_attention};

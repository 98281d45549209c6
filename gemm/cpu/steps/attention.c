/* Attention, over a dense batch or over sequences packed end to end: both gather the queries that share keys into tasks
 * for one kernel. The heads of a group lie side by side in a task, as they see the same keys. */
#include "gemm/cpu/steps/cached/task.h"
#include "gemm/cpu/steps/split.h"

/* Packing keys costs as much as a few queries, so tasks are not cut below LEAST_QUERIES to feed more threads. */
enum { LEAST_QUERIES = 4 * HG_QUERY_TILE, WIDEST_PANEL = 64, QUERY_COST = 256 };

/* Floats in each of a thread's buffers. */
typedef struct {
    int64_t queries, sums, keys, values, total;
} buffer_sizes;

/* Some queries of a key head, and how many keys they have. */
typedef struct {
    int64_t batch, key_head, first_query, count, keys;
} task_span;

typedef struct {
    const hg_step *step;
    void (*attend)(const hg_attention_task *task);
    buffer_sizes sizes;
    int64_t group, chunk, chunks; /* heads to a key head; queries to a task; tasks to a key head */
    int64_t task_count;
    const task_span *spans; /* of packed sequences, which differ in length */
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
    const hg_attention_step *a = &step->attention;
    job.group = a->heads / a->key_heads;
    int64_t queries = a->queries * job.group, threads = hg_pool_threads(cpu->pool);
    int64_t wanted = threads > 1 ? hg_divide_up(4 * threads, a->batch * a->key_heads) : 1;
    int64_t chunks = hg_max(hg_divide_up(queries, HG_QUERY_LIMIT), hg_min(wanted, queries / LEAST_QUERIES));
    job.chunk = hg_round_up(hg_divide_up(queries, chunks), HG_QUERY_TILE);
    job.chunks = hg_divide_up(queries, job.chunk);
    job.task_count = a->batch * a->key_heads * job.chunks;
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
    task_span span;
    const float *query, *keys, *values;
} task_place;

static task_span span_of(const attention_job *job, int64_t index) {
    if (job->spans) return job->spans[index];
    const hg_attention_step *a = &job->step->attention;
    int64_t unit = index / job->chunks, first = index % job->chunks * job->chunk;
    return (task_span){unit / a->key_heads, unit % a->key_heads, first,
                       hg_min(job->chunk, a->queries * job->group - first), a->keys};
}

static task_place place_task(const attention_job *job, int64_t index) {
    const hg_operand *in = job->step->in;
    task_span s = span_of(job, index);
    return (task_place){s, row_of(&in[HG_ATTENTION_Q], s.batch, s.key_head * job->group, s.first_query / job->group),
                        row_of(&in[HG_ATTENTION_K], s.batch, s.key_head, 0),
                        row_of(&in[HG_ATTENTION_V], s.batch, s.key_head, 0)};
}

static void run_tasks(const void *context, int64_t first, int64_t end, int thread) {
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
        if (index + 1 < job->task_count) next = place_task(job, index + 1);
        const task_span span = place.span;
        task.count = span.count;
        task.keys.data = place.keys;
        task.values.data = place.values;
        task.next = (hg_next_task){next.query == place.query ? NULL : next.keys, next.values, next.query - place.query};
        int64_t batch = span.batch, row = span.first_query / job->group, member = span.first_query % job->group;
        for (int64_t i = 0; i < task.count; i++) {
            int64_t head = span.key_head * job->group + member;
            queries[i] = (hg_query){.q = row_of(&in[HG_ATTENTION_Q], batch, head, row),
                                    .mask = mask->data ? row_of(mask, batch, head, row) : NULL,
                                    .out = row_of(&job->step->out, batch, head, row),
                                    .keys = span.keys};
            if (++member < job->group) continue;
            member = 0;
            row++;
        }
        job->attend(&task);
    }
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
    hg_cpu_split(cpu, job.task_count, cost, run_tasks, &job);
    return HG_OK;
}

static hg_operand by_first_row(const hg_operand *x) {
    return (hg_operand){x->data, x->type, {x->strides[0], x->strides[1], x->strides[0], 1}};
}

/* Packed sequences as a batch whose index is a sequence's first row. Its sizes are those of the longest. */
static hg_step as_batch(const hg_step *packed) {
    const hg_self_attention_step *a = &packed->self;
    int64_t longest = hg_min(a->rows, a->max_positions);
    return (hg_step){.kind = HG_STEP_ATTENTION,
                     .precision = packed->precision,
                     .in = {by_first_row(&packed->in[HG_SELF_Q]), by_first_row(&packed->in[HG_SELF_K]),
                            by_first_row(&packed->in[HG_SELF_V])},
                     .out = by_first_row(&packed->out),
                     .scratch = packed->scratch,
                     .attention = {a->rows / longest, a->heads, a->key_heads, longest, longest, a->depth, a->depth,
                                   a->scale, false}};
}

/* After the threads' buffers come the spans. */
static size_t packed_scratch_bytes(const hg_cpu *cpu, const hg_step *step) {
    const hg_step batch = as_batch(step);
    const attention_job job = plan_job(cpu, &batch);
    int64_t most_tasks = step->self.rows * step->self.key_heads * hg_divide_up(job.group, job.chunk);
    return attention_scratch_bytes(cpu, &batch) + most_tasks * sizeof(task_span);
}

static hg_status run_packed(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    (void)state, (void)err;
    const hg_self_attention_step *a = &step->self;
    const hg_token_place *places = hg_places_of(step);
    const hg_step batch = as_batch(step);
    attention_job job = plan_job(cpu, &batch);
    task_span *spans = (task_span *)((char *)step->scratch + attention_scratch_bytes(cpu, &batch));
    int64_t cost = 0;
    job.spans = spans;
    job.task_count = 0;
    for (int64_t row = 0; row < a->rows; row++) {
        if (places[row].position < 0) hg_clear_filler(step, row);
        if (places[row].position != 0) continue;
        int64_t keys = places[row].length, queries = keys * job.group;
        int64_t chunk = hg_round_up(hg_divide_up(queries, hg_divide_up(queries, job.chunk)), HG_QUERY_TILE);
        for (int64_t key_head = 0; key_head < a->key_heads; key_head++)
            for (int64_t first = 0; first < queries; first += chunk)
                spans[job.task_count++] = (task_span){row, key_head, first, hg_min(chunk, queries - first), keys};
        cost += keys * a->heads * (QUERY_COST + 2 * keys * a->depth / 3);
    }
    if (job.task_count > 0) hg_cpu_split(cpu, job.task_count, cost / job.task_count, run_tasks, &job);
    return HG_OK;
}

const hg_cpu_executor hg_cpu_attention = {supports_attention, attention_scratch_bytes, hg_cpu_no_state, run_attention};
const hg_cpu_executor hg_cpu_packed_attention = {supports_attention, packed_scratch_bytes, hg_cpu_no_state, run_packed};

/* Attention, over a dense batch or over sequences packed end to end: both cut each head's queries into tasks. */
#include "gemm/cpu/steps/attention/task.h"
#include "gemm/cpu/steps/cached/task.h"
#include "gemm/cpu/steps/split.h"

/* A task's queries and sums stay in L2. It may have to pack all its keys, which costs as much as a dozen queries, so it
 * is not cut below a panel to feed more threads. */
enum { TASK_FLOATS = 96 << 10, TASKS_FOR_A_THREAD = 4, QUERY_COST = 256, MOST_HELD_FLOATS = 1 << 20 };

/* Some queries of a head, and how many keys they have. */
typedef struct {
    int64_t batch, head, first_query, queries, keys;
} task_span;

typedef struct {
    hg_step step;
    hg_attend *attend;
    int64_t chunk, chunks; /* queries to a task; tasks to a head */
    int64_t task_count, thread_floats;
    const task_span *spans; /* of packed sequences, which differ in length */
} attention_job;

/* NULL if this CPU has nothing faster than f32 for that precision. */
static hg_attend *kernel_for(const hg_cpu *cpu, hg_precision precision) {
    if (precision == HG_PRECISION_F32) return hg_step_kernels_for(cpu)->attend;
#ifdef __x86_64__
    const unsigned features = cpu->features;
    /* On the CPUs that have AMX, the vector bf16 product is reported to be slower than f32's. */
    if (precision == HG_PRECISION_BF16)
        return (features & (HG_CPU_AVX512_BF16 | HG_CPU_AMX)) == HG_CPU_AVX512_BF16 ? hg_attend_bf16_avx512bf16 : NULL;
    if (precision < HG_PRECISION_INT8) return NULL;
    if (features & HG_CPU_AVX512_VNNI)
        return precision == HG_PRECISION_INT8 ? hg_attend_bytes_avx512vnni : hg_attend_pairs_avx512vnni;
    if (features & HG_CPU_AVX512) return hg_attend_pairs_avx512;
    if (features & HG_CPU_AVX_VNNI)
        return precision == HG_PRECISION_INT8 ? hg_attend_bytes_avxvnni : hg_attend_pairs_avxvnni;
    if (features & HG_CPU_AVX2) return hg_attend_pairs_avx2;
#endif
    return NULL;
}

/* The floats that one channel of a block of keys or values takes, in words. */
static int64_t block_floats(const attention_job *job) {
    return job->step.precision == HG_PRECISION_F32 ? HG_KEY_BLOCK : HG_KEY_BLOCK / 2;
}

/* Gives the floats that they take. With NULL `memory` it only counts. */
static int64_t lay_out_buffers(const attention_job *job, float *memory, hg_attention_buffers *b) {
    const hg_attention_step *a = &job->step.attention;
    const int64_t depth = hg_round_up(a->depth, HG_WIDEST_VECTOR),
                  width = hg_round_up(a->value_depth, HG_WIDEST_VECTOR);
    const int64_t head_floats = hg_divide_up(a->keys, HG_KEY_BLOCK) * block_floats(job);
    const bool holds_head = job->chunks > 1 && head_floats * (depth + width) <= MOST_HELD_FLOATS;
    const int64_t channel_floats = holds_head ? head_floats : block_floats(job);
    const struct {
        float **start;
        int64_t floats;
    } parts[] = {{&b->queries, job->chunk * depth},
                 {&b->sums, job->chunk * width},
                 {&b->tops, job->chunk},
                 {&b->totals, job->chunk},
                 {&b->scales, job->chunk},
                 {&b->keys, channel_floats * depth},
                 {&b->values, channel_floats * width},
                 {&b->turned, HG_WIDEST_VECTOR * depth},
                 {&b->key_steps, depth},
                 {&b->key_lows, depth},
                 {&b->value_steps, width},
                 {&b->value_middles, width}};
    b->held = holds_head ? (hg_held_head *)memory : NULL;
    int64_t floats = HG_WIDEST_VECTOR;
    for (size_t i = 0; i < HG_COUNT(parts); floats += parts[i++].floats)
        if (memory) *parts[i].start = memory + floats;
    return floats;
}

/* With one query each, the heads of a group are taken as the queries of one. */
static hg_step join_groups(hg_step step) {
    hg_attention_step *a = &step.attention;
    if (a->queries > 1) return step;
    a->queries = a->heads / a->key_heads;
    a->heads = a->key_heads;
    hg_operand *by_query[] = {&step.in[HG_ATTENTION_Q], &step.in[HG_ATTENTION_MASK], &step.out};
    for (size_t i = 0; i < HG_COUNT(by_query); i++) {
        by_query[i]->strides[2] = by_query[i]->strides[1];
        by_query[i]->strides[1] *= a->queries;
    }
    return step;
}

static int64_t even_chunk(int64_t queries, int64_t chunks) {
    return hg_round_up(hg_divide_up(queries, chunks), HG_WIDEST_VECTOR);
}

static attention_job plan_job(const hg_cpu *cpu, hg_step step) {
    attention_job job = {step, .attend = kernel_for(cpu, step.precision)};
    const hg_attention_step *a = &step.attention;
    const int64_t threads = hg_pool_threads(cpu->pool);
    const int64_t most = hg_min(hg_divide_up(TASK_FLOATS, a->depth + a->value_depth), HG_MOST_TASK_QUERIES);
    const int64_t wanted = threads > 1 ? hg_divide_up(TASKS_FOR_A_THREAD * threads, a->batch * a->heads) : 1;
    job.chunk =
        even_chunk(a->queries, hg_max(hg_divide_up(a->queries, most), hg_min(wanted, a->queries / HG_PANEL_QUERIES)));
    job.chunks = hg_divide_up(a->queries, job.chunk);
    job.task_count = a->batch * a->heads * job.chunks;
    job.thread_floats = lay_out_buffers(&job, NULL, &(hg_attention_buffers){0});
    return job;
}

static task_span span_of(const attention_job *job, int64_t index) {
    if (job->spans) return job->spans[index];
    const hg_attention_step *a = &job->step.attention;
    const int64_t head = index / job->chunks, first = index % job->chunks * job->chunk;
    return (task_span){head / a->heads, head % a->heads, first, hg_min(job->chunk, a->queries - first), a->keys};
}

static hg_head_rows rows_from(const hg_operand *operand, int64_t batch, int64_t head, int64_t row) {
    if (!operand->data) return (hg_head_rows){0};
    const int64_t *strides = operand->strides;
    return (hg_head_rows){(float *)operand->data + batch * strides[0] + head * strides[1] + row * strides[2],
                          strides[2]};
}

static hg_attention_rows rows_of_task(const attention_job *job, int64_t index) {
    if (index == job->task_count) return (hg_attention_rows){0};
    const hg_step *step = &job->step;
    const task_span s = span_of(job, index);
    const int64_t key_head = s.head / (step->attention.heads / step->attention.key_heads);
    return (hg_attention_rows){rows_from(&step->in[HG_ATTENTION_Q], s.batch, s.head, s.first_query),
                               rows_from(&step->in[HG_ATTENTION_K], s.batch, key_head, 0),
                               rows_from(&step->in[HG_ATTENTION_V], s.batch, key_head, 0),
                               rows_from(&step->in[HG_ATTENTION_MASK], s.batch, s.head, s.first_query),
                               rows_from(&step->out, s.batch, s.head, s.first_query),
                               s.queries,
                               s.keys};
}

static hg_attention_buffers buffers_of(const attention_job *job, int thread) {
    hg_attention_buffers buffers;
    lay_out_buffers(job, (float *)job->step.scratch + thread * job->thread_floats, &buffers);
    return buffers;
}

static void run_tasks(const void *context, int64_t first, int64_t end, int thread) {
    const attention_job *job = context;
    const hg_attention_step *a = &job->step.attention;
    hg_attention_task task = {.next = rows_of_task(job, first),
                              .depth = a->depth,
                              .value_depth = a->value_depth,
                              .mask_step = job->step.in[HG_ATTENTION_MASK].strides[3],
                              .scale = a->scale,
                              .zeroes_nan_rows = a->zeroes_nan_rows,
                              .buffers = buffers_of(job, thread)};
    for (int64_t index = first; index < end; index++) {
        task.rows = task.next;
        task.next = rows_of_task(job, index + 1);
        job->attend(&task);
    }
}

static hg_status run_job(const hg_cpu *cpu, const attention_job *job, int64_t task_cost, hg_error *err) {
    for (int thread = 0; thread < hg_pool_threads(cpu->pool); thread++) {
        hg_held_head *held = buffers_of(job, thread).held;
        if (!held) break;
        *held = (hg_held_head){0};
    }
    return hg_cpu_split_while_wanted(cpu, job->task_count, task_cost, run_tasks, job, err);
}

static bool supports_packed(const hg_cpu *cpu, const hg_step *step) {
    return hg_cpu_supports_f32(cpu, step) && kernel_for(cpu, step->precision);
}

/* A few queries do not repay narrowing the keys. */
static bool supports_dense(const hg_cpu *cpu, const hg_step *step) {
    return supports_packed(cpu, step) &&
           (step->precision == HG_PRECISION_F32 || step->attention.queries > HG_FEW_QUERIES);
}

static size_t buffer_bytes(const hg_cpu *cpu, const attention_job *job) {
    return hg_pool_threads(cpu->pool) * job->thread_floats * sizeof(float);
}

static size_t dense_scratch_bytes(const hg_cpu *cpu, const hg_step *step) {
    const attention_job job = plan_job(cpu, join_groups(*step));
    return buffer_bytes(cpu, &job);
}

static int64_t head_cost(const hg_attention_step *a, int64_t queries, int64_t keys) {
    return (queries + HG_FEW_QUERIES) * (QUERY_COST + keys * (a->depth + a->value_depth) / 4);
}

static hg_status run_dense(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    (void)state;
    const attention_job job = plan_job(cpu, join_groups(*step));
    const hg_attention_step *a = &job.step.attention;
    return run_job(cpu, &job, head_cost(a, hg_min(job.chunk, a->queries), a->keys), err);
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
    const attention_job job = plan_job(cpu, as_batch(step));
    return buffer_bytes(cpu, &job) + step->self.rows * step->self.heads * sizeof(task_span);
}

static hg_status run_packed(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    (void)state;
    const hg_self_attention_step *a = &step->self;
    const hg_token_place *places = hg_places_of(step);
    attention_job job = plan_job(cpu, as_batch(step));
    task_span *spans = (task_span *)((char *)step->scratch + buffer_bytes(cpu, &job));
    int64_t cost = 0;
    job.spans = spans;
    job.task_count = 0;
    for (int64_t row = 0; row < a->rows; row++) {
        if (places[row].position < 0) hg_clear_filler(step, row);
        if (places[row].position != 0) continue;
        const int64_t length = places[row].length, chunk = even_chunk(length, hg_divide_up(length, job.chunk));
        for (int64_t head = 0; head < a->heads; head++)
            for (int64_t first = 0; first < length; first += chunk)
                spans[job.task_count++] = (task_span){row, head, first, hg_min(chunk, length - first), length};
        cost += a->heads * head_cost(&job.step.attention, length, length);
    }
    return job.task_count > 0 ? run_job(cpu, &job, cost / job.task_count, err) : HG_OK;
}

const hg_cpu_executor hg_cpu_attention = {supports_dense, dense_scratch_bytes, hg_cpu_no_state, run_dense};
const hg_cpu_executor hg_cpu_packed_attention = {supports_packed, packed_scratch_bytes, hg_cpu_no_state, run_packed};

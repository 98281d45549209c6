/* How a graph with control flow runs: what is fused, batched, bound again, copied, costed, paused and limited. */
#include "gemm/cpu/pacer.h"
#include "models/control/walk.h"
#include "models/text/forward.h"
#include "policy/cost/workload.h"
#include "tests/models/run/subject.h"
#include "tests/support/tensor_text.h"

#define RECURRENT                                                                                                      \
    "input x FP32[T,1,64]; output y FP32; y = Loop<body={input i; input go; input s\n"                                 \
    "cell: p = MatMul(s, FP32[64,64]~0.1); t = Tanh(Add(Add(p, FP32[64]~1), Gather(x, i))); output go; output t}>("    \
    "Gather(Shape(x), 0), _, FP32[1,64]{0})"
#define ENDLESS                                                                                                        \
    "input x INT64; output y INT64; y = Loop<body={input i; input go; input s; output go; output i}>(x, _, x)"

static void open_text(subject *s, const char *folder, const char *text) {
    expect_ok(subject_open_text(s, folder, text, HG_PRECISION_F32), &s->err);
}

typedef struct {
    int bindings, layer_bindings, runs;
    uint64_t busy_ns[HG_MAX_DEVICES];
} counts;

static hg_status count_binding(void *context, const hg_segment *segment, hg_trace *trace, hg_error *err) {
    (void)segment, (void)err;
    counts *c = context;
    c->bindings++;
    for (const hg_traced *step = trace->first; step; step = step->next)
        c->layer_bindings += step->is_packed && !step->is_dead;
    return HG_OK;
}

static hg_status count_run(void *context, const hg_segment *segment, hg_workspace *workspace, hg_error *err) {
    counts *c = context;
    c->runs++;
    return hg_binding_start(&segment->binding, workspace, c->busy_ns, err);
}

static counts watch(subject *s, uint64_t seed, const char *inputs) {
    counts c = {0};
    const hg_walk_watcher watcher = {count_binding, count_run, &c};
    expect_ok(hg_runner_watch(s->runner, subject_tensors(s, seed, inputs), &watcher, &s->err), &s->err);
    return c;
}

static void a_body_is_fused_and_bound_once(void **state) {
    subject s;
    open_text(&s, *state, RECURRENT);
    size_t count;
    assert_string_equal(hg_model_layers(s.model, &count)->name, "cell");
    assert_int_equal(count, 1);
    assert_string_equal(subject_steps(&s, subject_tensors(&s, 0, "FP32[3,1,64]~1")), "gather gemm control");
    const counts c = watch(&s, 0, "FP32[500,1,64]~1");
    assert_int_equal(c.runs, 500);
    assert_int_equal(c.layer_bindings, 1);
    subject_close(&s);
}

static size_t resident_bytes_with(const char *folder, const char *second_bias, double *second_sum) {
    char text[512];
    snprintf(text, sizeof text,
             "input x FP32; input c BOOL; output y FP32; w = FP32[64,256]{0.1}; y = If<"
             "then_branch={a = Add(MatMul(x, Transpose(w)), 1.0); output a},"
             "else_branch={b = Add(MatMul(x, Transpose(w)), %s); output b}>(c)",
             second_bias);
    subject s;
    open_text(&s, folder, text);
    *second_sum = test_tensor_value(subject_run(&s, subject_tensors(&s, 0, "FP32[1,256]{0}; BOOL[]{0}")).outputs, 0);
    const size_t bytes = hg_engine_resident_bytes(s.engine, 0);
    subject_close(&s);
    return bytes;
}

static void branches_share_the_layers_that_are_alike(void **state) {
    double alike, unlike;
    assert_int_equal(2 * resident_bytes_with(*state, "1.0", &alike), resident_bytes_with(*state, "2.0", &unlike));
    assert_true(alike == 1 && unlike == 2);
}

static size_t uploaded_bytes;
static const hg_device_ops *real_ops;

static hg_status count_upload(hg_queue *queue, void *memory, const void *host, size_t bytes, hg_error *err) {
    uploaded_bytes += bytes;
    return real_ops->upload(queue, memory, host, bytes, err);
}

static void a_loop_copies_what_it_captures_once_for_each_request(void **state) {
    subject s, fresh;
    open_text(&s, *state, RECURRENT);
    open_text(&fresh, *state, RECURRENT);
    hg_device_ops counting = *(real_ops = s.devices.devices[0]->ops);
    counting.upload = count_upload;
    s.devices.devices[0]->ops = &counting;
    const hg_tensor *x = subject_tensors(&s, 0, "FP32[500,1,64]~1");
    assert_int_equal(subject_run(&s, x).status, HG_OK);
    assert_in_range(uploaded_bytes, hg_tensor_bytes(x), 3 * hg_tensor_bytes(x));
    /* Other elements at the same address. */
    memcpy(x->data, subject_tensors(&s, 1, "FP32[500,1,64]~1")->data, hg_tensor_bytes(x));
    assert_true(test_tensor_error(subject_run(&s, x).outputs, subject_run(&fresh, x).outputs) == 0);
    subject_close(&fresh);
    subject_close(&s);
}

static void a_long_loop_holds_only_its_results(void **state) {
    subject s;
    open_text(&s, *state,
              "input x INT64; output y FP32; z, y = Loop<body={input i; input go; input s\n"
              "t = Add(s, 1.0); r = ReduceMax<keepdims=0>(t); output go; output t; output r}>(x, _, FP32[1000]{0})");
    s.budget.limit_bytes = hg_memory_used_bytes(&s.budget) + (512 << 10);
    hg_job job = subject_run(&s, subject_tensors(&s, 0, "20000"));
    expect_ok(job.status, &job.error);
    for (int i = 0; i < 20000; i++) assert_true(test_tensor_value(job.outputs, i) == i + 1);
    job = subject_run(&s, subject_tensors(&s, 0, "200000"));
    expect_error(job.status, HG_NO_MEMORY, &job.error, "memory");
    subject_close(&s);
}

static void layers_are_not_bound_again_for_a_counter(void **state) {
    subject s;
    open_text(&s, *state,
              "input x FP32; output y FP32; y = Loop<body={input i; input go; input s; j = Unsqueeze(i, [0])\n"
              "t = MatMul(Add(s, Slice(x, j, Add(j, 1))), FP32[8,8]~0.1); output go; output t}>(200, _, FP32[1,8]{0})");
    watch(&s, 0, "FP32[200,8]~1");
    assert_int_equal(watch(&s, 1, "FP32[200,8]~1").layer_bindings, 0);
    subject_close(&s);
}

static void a_segment_is_kept_by_what_it_depended_on(void **state) {
    subject s;
    open_text(&s, *state,
              "input x FP32; input level FP32; output y FP32; h = Add(Tanh(MatMul(x, FP32[8,8]~1)), level)\n"
              "n = Cast<to=7>(Reshape(ReduceMax(Floor(Div(h, 4.0))), [1]))\n"
              "y = MatMul(Tile(h, Concat<axis=0>(n, [1])), FP32[8,2]~1)");
    for (int round = 0; round < 2; round++) watch(&s, 0, "FP32[4,8]~1; 42.0");
    assert_int_equal(watch(&s, 1, "FP32[4,8]~1; 42.0").bindings, 0);
    const counts other = watch(&s, 2, "FP32[4,8]~1; 10.0");
    assert_int_equal(other.bindings, 1);
    assert_int_equal(other.layer_bindings, 1);
    assert_int_equal(watch(&s, 3, "FP32[4,8]~1; 42.0").bindings, 0);
    subject_close(&s);
}

static void work_that_a_shape_depends_on_runs_as_steps(void **state) {
    subject s;
    open_text(&s, *state, "input x FP32; output y FP32; y = Expand(1.0, Reshape(ArgMax(Softmax(x)), [1]))");
    assert_string_equal(subject_steps(&s, subject_tensors(&s, 0, "FP32[5000]~1")), "softmax reduce copy control");
    subject_close(&s);
}

static size_t jobs_in_a_batch(const char *folder, const char *body) {
    char text[512];
    snprintf(text, sizeof text, "input x FP32[N,4]; output y FP32; %s", body);
    subject s;
    open_text(&s, folder, text);
    hg_job jobs[2];
    for (int j = 0; j < 2; j++) jobs[j] = (hg_job){subject_tensors(&s, j, "FP32[1,4]~1"), .arena = &s.arena};
    hg_runner_run(s.runner, (hg_job *[]){&jobs[0], &jobs[1]}, 2);
    for (int j = 0; j < 2; j++) {
        expect_ok(jobs[j].status, &jobs[j].error);
        assert_true(test_tensor_error(jobs[j].outputs, subject_run(&s, jobs[j].inputs).outputs) == 0);
    }
    subject_close(&s);
    return jobs[0].batch_jobs;
}

static void only_what_shapes_settle_is_batched(void **state) {
#define BRANCH(first, condition) "y = If<then_branch={a = " first "; output a}, else_branch={output x}>(" condition ")"
    assert_int_equal(jobs_in_a_batch(*state, BRANCH("Neg(x)", "Equal(Gather(Shape(x), 1), 4)")), 2);
    assert_int_equal(jobs_in_a_batch(*state, BRANCH("Neg(x)", "Equal(Gather(Shape(x), 1), 5)")), 2);
    assert_int_equal(jobs_in_a_batch(*state, "y = SequenceAt(SplitToSequence<axis=1>(x, [1,3]), 1)"), 2);
    assert_int_equal(jobs_in_a_batch(*state, BRANCH("Neg(x)", "Equal(Gather(Shape(x), 0), 1)")), 1);
    assert_int_equal(jobs_in_a_batch(*state, BRANCH("Softmax<axis=0>(x)", "Equal(Gather(Shape(x), 1), 4)")), 1);
    assert_int_equal(jobs_in_a_batch(*state, BRANCH("Neg(x)", "Greater(ReduceMax(x), -5.0)")), 1);
}

static void an_endless_loop_stops_at_the_limit(void **state) {
    subject s;
    open_text(&s, *state, ENDLESS);
    hg_job job = {subject_tensors(&s, 0, "1001"), .arena = &s.arena, .max_trips = 1000};
    hg_runner_run(s.runner, &(hg_job *){&job}, 1);
    expect_error(job.status, HG_INVALID, &job.error, "its loops have made 1000 trips");
    assert_true(job.busy_ns[0] > 0);
    job.inputs = subject_tensors(&s, 0, "1000");
    hg_runner_run(s.runner, &(hg_job *){&job}, 1);
    expect_ok(job.status, &job.error);
    assert_int_equal(*(int64_t *)job.outputs->data, 999);
    subject_close(&s);
}

typedef struct {
    hg_pacer pacer;
    subject *subject;
    const hg_tensor *other_inputs;
    int stops, last_stop;
} interrupter;

/* At each stop the runner is trimmed, and serves another request. */
static void interrupt(hg_pacer *pacer) {
    interrupter *self = (interrupter *)pacer;
    subject *s = self->subject;
    hg_cpu_pace(s->devices.devices[0], NULL);
    hg_runner_trim(s->runner);
    assert_int_equal(subject_run(s, self->other_inputs).status, HG_OK);
    hg_cpu_pace(s->devices.devices[0], pacer);
    pacer->is_cancelled = ++self->stops == self->last_stop;
}

static hg_job run_interrupted(subject *s, const char *inputs, const char *other_inputs, int last_stop, int *stops) {
    interrupter self = {{.stop_by = interrupt}, s, subject_tensors(s, 1, other_inputs), .last_stop = last_stop};
    hg_cpu_pace(s->devices.devices[0], &self.pacer);
    const hg_job job = subject_run(s, subject_tensors(s, 0, inputs));
    hg_cpu_pace(s->devices.devices[0], NULL);
    *stops = self.stops;
    return job;
}

static void a_loop_can_be_paused_and_cancelled(void **state) {
    subject s;
    int stops;
    open_text(&s, *state, RECURRENT);
    hg_job job = run_interrupted(&s, "FP32[20,1,64]~1", "FP32[30,1,64]~1", -1, &stops);
    expect_ok(job.status, &job.error);
    assert_true(stops >= 20);
    assert_true(test_tensor_error(job.outputs, subject_run(&s, job.inputs).outputs) == 0);
    subject_close(&s);
    /* This one has no step at all. */
    open_text(&s, *state, ENDLESS);
    job = run_interrupted(&s, "1000000000000", "3", 10, &stops);
    expect_error(job.status, HG_BUSY, &job.error, "cancelled");
    assert_int_equal(stops, 10);
    subject_close(&s);
}

/* As on a card, whose runs have no pacer. */
static void a_loop_with_no_pacer_can_be_cancelled(void **state) {
    subject s;
    open_text(&s, *state, RECURRENT);
    atomic_bool is_cancelled = false;
    hg_job job = {subject_tensors(&s, 0, "FP32[3,1,64]~1"), .arena = &s.arena, .is_cancelled = &is_cancelled};
    hg_runner_run(s.runner, &(hg_job *){&job}, 1);
    expect_ok(job.status, &job.error);
    is_cancelled = true;
    hg_runner_run(s.runner, &(hg_job *){&job}, 1);
    expect_error(job.status, HG_BUSY, &job.error, "cancelled");
    subject_close(&s);
}

static void a_text_model_says_what_keeps_it_to_tensors(void **state) {
    static const char *const examples[][2] = {
        {"fork: y = If<then_branch={a = Neg(h); output a}, else_branch={b = Abs(h); output b}>(Equal(Size(h), 8))",
         "node fork (If) is control flow"},
        {"noise: n = RandomNormalLike(h); y = Add(h, n)", "node noise (RandomNormalLike) draws random numbers"},
        {"y = Neg(h)", ""},
    };
    for (size_t i = 0; i < HG_COUNT(examples); i++) {
        subject s;
        char text[512];
        snprintf(text, sizeof text,
                 "input input_ids INT64[B,T]; h = Gather(FP32[50,8]~1, input_ids); %s; output y FP32", examples[i][0]);
        open_text(&s, *state, text);
        const hg_sequence_traits *traits = hg_model_sequence_traits(s.model);
        assert_string_equal(traits->tensors_reason.text, examples[i][1]);
        assert_int_equal(traits->kind, *examples[i][1] ? HG_SEQUENCES_NONE : HG_SEQUENCES_ENCODER);
        subject_close(&s);
    }
}

static void profiles_and_costs_count_every_trip(void **state) {
    enum { TRIPS = 7, OPERATIONS = 2 * 64 * 64 };
    subject s;
    open_text(&s, *state, RECURRENT);
    const hg_typical_request request = {subject_tensors(&s, 0, "FP32[7,1,64]~1"), .engine = s.engine};
    hg_step_report *reports;
    size_t count;
    expect_ok(hg_runner_profile(s.runner, request.inputs, 2, &s.arena, &reports, &count, &s.err), &s.err);
    assert_true(reports[1].operations == TRIPS * OPERATIONS && reports[1].more_runs == TRIPS - 1);
    hg_workload workload;
    expect_ok(hg_workload_describe(s.model, &request, &s.arena, &workload, &s.err), &s.err);
    assert_int_equal(workload.phases[0].step_count, 2);
    const hg_workload_step *layer = &workload.phases[0].steps[1];
    assert_true(layer->work.amounts[HG_AMOUNT_OPERATIONS] == OPERATIONS && layer->more_runs == TRIPS - 1);
    subject_close(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_body_is_fused_and_bound_once),
        scratch_test(branches_share_the_layers_that_are_alike),
        scratch_test(a_loop_copies_what_it_captures_once_for_each_request),
        scratch_test(a_long_loop_holds_only_its_results),
        scratch_test(layers_are_not_bound_again_for_a_counter),
        scratch_test(a_segment_is_kept_by_what_it_depended_on),
        scratch_test(work_that_a_shape_depends_on_runs_as_steps),
        scratch_test(only_what_shapes_settle_is_batched),
        scratch_test(an_endless_loop_stops_at_the_limit),
        scratch_test(a_loop_can_be_paused_and_cancelled),
        scratch_test(a_loop_with_no_pacer_can_be_cancelled),
        scratch_test(a_text_model_says_what_keeps_it_to_tensors),
        scratch_test(profiles_and_costs_count_every_trip),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

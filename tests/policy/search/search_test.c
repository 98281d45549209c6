/* Whole searches on small models, under a cost table that is made up, so that no timing decides anything. */
#include <math.h>

#include "gemm/cpu/device.h"
#include "policy/plan_file.h"
#include "policy/search/search.h"
#include "tests/models/allocation/failing.h"
#include "tests/models/speech/recording.h"
#include "tests/policy/samples/bench.h"
#include "tests/support/checkpoint_text.h"
#include "tests/support/onnx_writer.h"
#include "tests/support/tensor_text.h"

/* One layer makes nearly all of the output, unless the input is negative. */
static const char lopsided[] = "input x FP32[N,64]; loud: a = MatMul(Relu(x), FP32[64,64]~1); h = Add(a, x);"
                               "quiet1: b = MatMul(Tanh(h), FP32[64,64]~1e-4); i = Add(h, b);"
                               "quiet2: c = MatMul(Tanh(i), FP32[64,64]~1e-4); j = Add(i, c);"
                               "quiet3: d = MatMul(Tanh(j), FP32[64,64]~1e-4); y = Add(j, d); output y FP32[N,64]";
static const char usual[] = "FP32[2,64]~1";

static const hg_budget never = {HG_BUDGET_NUMBER, 1e-12}, fine = {HG_BUDGET_NUMBER, 5e-4},
                       middling = {HG_BUDGET_NUMBER, 0.02}, loose = {HG_BUDGET_NUMBER, 0.5};

/* It must not be moved. */
typedef struct {
    bench b;
    const char *folder;
    hg_cost_table *table;
    hg_search_request request;
    hg_book book;
    long calls, last_call; /* of the listener, which cancels at the last */
    uint64_t busy_ns;
    size_t skipped_count;
} quest;

static bool hear(void *context, const char *stage, double share, const uint64_t *busy_ns) {
    quest *q = context;
    assert_true(*stage && share >= 0 && share <= 1);
    q->busy_ns += busy_ns[0];
    return ++q->calls != q->last_call;
}

static void count_skipped(void *context, const char *name, const char *reason) {
    assert_true(*name && *reason);
    ((quest *)context)->skipped_count++;
}

static hg_book blank_book(quest *q) {
    hg_book book = {.arena.budget = &q->b.memory};
    expect_ok(hg_book_key_fill(&book.key, q->b.model, q->folder, &q->b.devices, &q->b.err), &q->b.err);
    return book;
}

/* With no text, the folder has a checkpoint. */
static void quest_open(quest *q, const char *folder, const char *text) {
    *q = (quest){.folder = folder};
    if (text) test_onnx_write(scratch_join(folder, "model.onnx").text, "%s", text);
    bench_open(&q->b, folder);
    q->table = bench_cost_table(&q->b);
    q->request = (hg_search_request){&q->b.subject, &q->b.devices,  q->b.exact,          &q->b.set,
                                     &q->table,     .seconds = 1e6, .on_progress = hear, .on_skip = count_skipped,
                                     .context = q};
    q->book = blank_book(q);
}

static void quest_close(quest *q) {
    hg_book_fini(&q->book);
    bench_close(&q->b);
}

/* In the order given, so that a test decides which are held out. */
static void add_samples(quest *q, size_t count, const char *tensor) {
    hg_sample_set *set = &q->b.set;
    for (const size_t end = set->count + count; set->count < end; set->count++) {
        const hg_tensor input = test_tensor(&q->b.arena, set->count, "%s", tensor);
        expect_ok(hg_sample_from_tensors(&q->b.subject, &input, &set->items[set->count], &q->b.err), &q->b.err);
    }
}

static hg_status try_search(quest *q, const hg_budget *budgets, size_t count) {
    hg_book_fini(&q->book);
    q->book = (hg_book){.key = q->book.key};
    q->request.budgets = budgets;
    q->request.budget_count = count;
    return hg_search(&q->request, &q->book, &q->b.err);
}

static void search_all(quest *q) {
    expect_ok(try_search(q, (hg_budget[]){middling, never, loose, {0}, fine, middling}, 6), &q->b.err);
    assert_int_equal(q->book.verdict_count, 4);
}

static void expect_exact(const hg_book *book, hg_budget budget, const char *words) {
    assert_null(hg_book_choose(book, budget));
    const char *reason = hg_book_verdict(book, budget)->reason.text;
    if (!strstr(reason, words)) fail_msg("\"%s\" lacks \"%s\"", reason, words);
}

static hg_tensor output_of(quest *q, hg_engine *engine, const hg_tensor *input) {
    hg_runner *runner;
    expect_ok(hg_runner_create(engine, &runner, &q->b.err), &q->b.err);
    hg_job job = {.inputs = input, .arena = &q->b.arena};
    hg_runner_run(runner, &(hg_job *){&job}, 1);
    expect_ok(job.status, &job.error);
    hg_runner_destroy(runner);
    return job.outputs[0];
}

/* On inputs that no search saw. */
static double fresh_error(quest *q, const hg_plan *plan) {
    hg_engine *engine;
    expect_ok(hg_engine_create(q->b.model, plan, &q->b.devices, &engine, &q->b.err), &q->b.err);
    const hg_tensor input = test_tensor(&q->b.arena, 999, "FP32[200,64]~1");
    const hg_tensor exact = output_of(q, q->b.exact, &input), other = output_of(q, engine, &input);
    hg_engine_destroy(engine);
    return test_tensor_error(&other, &exact);
}

static void expect_plan(quest *q, hg_budget budget, hg_precision loud, hg_precision quiet) {
    const hg_verified_plan *chosen = hg_book_choose(&q->book, budget);
    assert_non_null(chosen);
    for (size_t i = 0; i < 4; i++) assert_int_equal(chosen->plan.layers[i].precision, i ? quiet : loud);
    const double error = fresh_error(q, &chosen->plan);
    assert_true(error <= budget.number && fabs(error / chosen->error - 1) < 0.2);
    assert_true(chosen->error < chosen->bound && chosen->bound <= budget.number && chosen->sample_count == 16);
    assert_string_equal(hg_book_verdict(&q->book, budget)->reason.text, "");
}

static void each_budget_gets_the_cheapest_plan_inside_it(void **state) {
    quest q;
    quest_open(&q, *state, lopsided);
    add_samples(&q, 32, usual);
    search_all(&q);
    expect_exact(&q.book, never, "no cheaper plan meets it");
    expect_plan(&q, fine, HG_PRECISION_F32, HG_PRECISION_W4);
    expect_plan(&q, middling, HG_PRECISION_W8, HG_PRECISION_W4);
    expect_plan(&q, loose, HG_PRECISION_W4, HG_PRECISION_W4);
    assert_null(hg_book_choose(&q.book, (hg_budget){0}));
    assert_ptr_equal(hg_book_choose(&q.book, (hg_budget){HG_BUDGET_BALANCED, 0}), hg_book_choose(&q.book, middling));

    const hg_placement w4 = {0, HG_PRECISION_W4};
    const hg_alternative *loud = hg_book_alternative(&q.book, HG_PHASE_PREFILL, 0, w4);
    assert_true(loud->group_size == 1 && fabs(loud->error / hg_book_choose(&q.book, loose)->error - 1) < 0.2);
    assert_true(hg_book_alternative(&q.book, HG_PHASE_PREFILL, 2, w4)->error < loud->error / 100);
    assert_true(q.book.curve_count >= 4 && q.busy_ns > 0);
    for (size_t i = 0; i < q.book.curve_count; i++) assert_true(q.book.curve[i].bound >= q.book.curve[i].error);
    for (size_t i = 1; i < q.book.curve_count; i++) assert_true(q.book.curve[i - 1].error <= q.book.curve[i].error);
    quest_close(&q);
}

static void only_the_held_out_samples_give_a_bound(void **state) {
    quest q;
    quest_open(&q, *state, lopsided);
    add_samples(&q, 16, "FP32[2,64]~(-2,-1)");
    add_samples(&q, 16, usual);
    search_all(&q);
    const hg_budget budgets[] = {fine, middling};
    for (size_t i = 0; i < HG_COUNT(budgets); i++) {
        const hg_verified_plan *chosen = hg_book_choose(&q.book, budgets[i]);
        assert_true(!chosen || fresh_error(&q, &chosen->plan) <= budgets[i].number);
    }
    /* The uniform plan that fits is still found. */
    assert_non_null(hg_book_choose(&q.book, middling));
    quest_close(&q);
}

/* The wide layer is nearly all of the cost, and the narrow one nearly all of the error. */
static void a_slight_saving_does_not_buy_more_error(void **state) {
    quest q;
    quest_open(&q, *state,
               "input x FP32[N,64]; a = MatMul(x, FP32[64,8]~1); b = MatMul(Tanh(x), FP32[64,1024]~1e-4);"
               "y = Concat<axis=1>(a, b); output y FP32[N,1032]");
    add_samples(&q, 16, usual);
    expect_ok(try_search(&q, (hg_budget[]){fine, middling, loose}, 3), &q.b.err);
    assert_non_null(hg_book_choose(&q.book, fine));
    assert_ptr_equal(hg_book_choose(&q.book, middling), hg_book_choose(&q.book, fine));
    /* But no plan may cost more than a uniform one that fits. */
    assert_int_equal(strncmp(hg_book_choose(&q.book, loose)->plan.id, "cpu-w4", 6), 0);
    q.request.free_bytes = &(size_t){1};
    search_all(&q);
    expect_exact(&q.book, loose, "fits in memory");
    assert_true(q.book.was_short_of_memory);
    quest_close(&q);
}

static void a_margin_widens_the_bound(void **state) {
    quest q;
    quest_open(&q, *state, lopsided);
    add_samples(&q, 16, usual);
    search_all(&q);
    const double bound = hg_book_choose(&q.book, loose)->bound;
    q.request.margin = 0.5;
    search_all(&q);
    assert_true(hg_book_choose(&q.book, loose)->bound == 1.5 * bound);
    quest_close(&q);
}

static void a_latency_limit_holds(void **state) {
    quest q;
    quest_open(&q, *state, lopsided);
    add_samples(&q, 32, usual);
    search_all(&q);
    q.book.key.max_ns = 1.01 * hg_book_choose(&q.book, middling)->cost.ns;
    search_all(&q);
    expect_exact(&q.book, fine, "no cheaper plan");
    expect_plan(&q, middling, HG_PRECISION_W8, HG_PRECISION_W4);
    q.book.key.max_ns = 1;
    search_all(&q);
    expect_exact(&q.book, loose, "latency limit");
    quest_close(&q);
}

static void with_nothing_to_go_on_it_stays_exact(void **state) {
    quest q;
    quest_open(&q, *state, lopsided);
    add_samples(&q, HG_LEAST_SAMPLES - 1, usual);
    search_all(&q);
    expect_exact(&q.book, loose, "there are 15 usable samples");
    add_samples(&q, 1, usual);
    for (hg_work_kind kind = 0; kind < HG_WORK_KIND_COUNT; kind++)
        q.table->rates[kind][HG_PRECISION_W8].ns[HG_AMOUNT_OPERATIONS] =
            q.table->rates[kind][HG_PRECISION_W4].ns[HG_AMOUNT_OPERATIONS] = 2;
    search_all(&q);
    expect_exact(&q.book, loose, "is cheaper than f32");
    quest_close(&q);

    quest_open(&q, *state, "input x FP32[N,64]; y = MatMul(Sqrt(x), FP32[64,64]~1); output y FP32[N,64]");
    add_samples(&q, 16, usual);
    search_all(&q);
    expect_exact(&q.book, loose, "too few samples are left");
    assert_true(q.skipped_count > 8);
    quest_close(&q);
}

/* Rounding takes the product below its exact value somewhere, and the root of the difference is NaN. */
static void a_plan_that_gives_nan_never_passes(void **state) {
    quest q;
    quest_open(&q, *state,
               "input x FP32[N,64]; w = FP32[64,64]~1; y = MatMul(x, w);"
               "same = ReduceSum<keepdims=0>(Mul(Unsqueeze(x, [2]), w), [1]);"
               "z = Add(y, Mul(Sqrt(Add(Sub(y, same), 1e-4)), 1e-9)); output z FP32[N,64]");
    add_samples(&q, 16, usual);
    search_all(&q);
    expect_exact(&q.book, loose, "NaN");
    quest_close(&q);
}

static void cancelling_or_want_of_memory_leaves_nothing_behind(void **state) {
    quest q;
    quest_open(&q, *state, lopsided);
    add_samples(&q, 16, usual);
    expect_ok(try_search(&q, &middling, 1), &q.b.err);
    const long calls = q.calls;
    for (q.last_call = 1; q.last_call <= calls; q.last_call += 1 + q.last_call / 3) {
        q.calls = 0;
        expect_error(try_search(&q, &middling, 1), HG_BUSY, &q.b.err, "cancelled");
        assert_int_equal(q.calls, q.last_call);
    }
    q.last_call = 0;
    bool has_failed = true;
    for (long nth = 1; has_failed; nth += 1 + nth / 6) {
        fail_allocation(nth);
        const hg_status status = try_search(&q, &middling, 1);
        has_failed = stop_failing();
        assert_true(status == HG_OK || (has_failed && status == HG_NO_MEMORY));
        const hg_verified_plan *chosen = status == HG_OK ? hg_book_choose(&q.book, middling) : NULL;
        assert_true(!chosen || chosen->plan.layers[0].precision != HG_PRECISION_W4);
    }
    quest_close(&q);
}

static json_t *exported(quest *q, const hg_book *book) {
    hg_span text;
    expect_ok(hg_plan_file_write(book, q->b.model, &q->b.devices, &q->b.arena, &text, &q->b.err), &q->b.err);
    json_t *root = json_loadb(text.data, text.bytes, 0, NULL);
    assert_non_null(root);
    return root;
}

/* Reads the file into the quest's book, with some members changed. */
static hg_status import(quest *q, const json_t *file, const char *changes, const char *changes_to_first_plan) {
    json_t *root = json_deep_copy(file);
    test_json_override(json_array_get(json_object_get(root, "plans"), 0), changes_to_first_plan);
    test_json_override(root, changes);
    char *text = json_dumps(root, 0);
    hg_book_fini(&q->book);
    q->book = blank_book(q);
    const hg_status status = hg_plan_file_read(hg_span_of(text), q->b.model, &q->b.devices, &q->book, &q->b.err);
    free(text);
    json_decref(root);
    return status;
}

static void expect_round_trip(quest *q) {
    json_t *file = exported(q, &q->book);
    expect_ok(import(q, file, "{}", "{}"), &q->b.err);
    json_t *again = exported(q, &q->book);
    assert_true(json_equal(file, again));
    json_decref(file);
    json_decref(again);
}

static void a_file_claims_only_what_was_verified_here(void **state) {
    quest q;
    quest_open(&q, *state, lopsided);
    add_samples(&q, 32, usual);
    search_all(&q);
    const double error = fresh_error(&q, &hg_book_choose(&q.book, middling)->plan);
    expect_round_trip(&q);
    assert_true(fresh_error(&q, &hg_book_choose(&q.book, middling)->plan) == error);

    hg_error *err = &q.b.err;
    json_t *file = exported(&q, &q.book);
    expect_ok(import(&q, file, "{}", "{'layers': ['cpu:w4', 'cpu:w4', 'cpu:w4', 'cpu:f32']}"), err);
    expect_exact(&q.book, fine, "verified here");
    assert_non_null(hg_book_choose(&q.book, middling));
    static const char *const edits[][2] = {{"{}", "{'bound': 1e-9, 'error': 0}"}, {"{'measure': 'kl'}", "{}"}};
    for (size_t i = 0; i < HG_COUNT(edits); i++) {
        expect_ok(import(&q, file, edits[i][0], edits[i][1]), err);
        assert_true(isinf(q.book.plans[0].bound));
    }
    expect_ok(import(&q, file, "{'hardware': 'other'}", "{'layers': ['cpu:w4', 'cpu:w4', 'cpu:w4', 'cuda:0:f16']}"),
              err);
    assert_true(q.book.plan_count == 2 && !q.book.curve_count && !q.book.alternative_count);
    expect_exact(&q.book, loose, "verified here");
    expect_ok(hg_search_verify(&q.request, &q.book, err), err);
    expect_exact(&q.book, fine, "no imported plan meets it");
    expect_plan(&q, middling, HG_PRECISION_W8, HG_PRECISION_W4);

    static const char *const faults[][3] = {
        {"{'format': 1}", "{}", "not a plan file"},
        {"{'samples': '12'}", "{}", "SHA-256"},
        {"{'layers': []}", "{}", "the model has 4"},
        {"{'calibration': '#'}", "{}", "base64"},
        {"{'objective': 'joy'}", "{}", "\"energy\" or \"latency\""},
        {"{}", "{'bound': -1}", "plan 1: \"bound\" must be a number"},
        {"{}", "{'layers': ['cpu:w4']}", "each of the model's 4 layers"},
        {"{}", "{'layers': ['cpu:w4', 'cpu:w4', 'cpu:w4', 'w4']}", "like \"cpu:int8\""},
        {"{}", "{'decode_layers': []}", "cannot be placed apart"},
    };
    for (size_t i = 0; i < HG_COUNT(faults); i++)
        expect_error(import(&q, file, faults[i][0], faults[i][1]), HG_INVALID, err, faults[i][2]);
    expect_error(import(&q, file, "{'version': 2}", "{}"), HG_UNSUPPORTED, err, "version 2");
    quest_close(&q);

    char other[sizeof lopsided];
    *strstr(memcpy(other, lopsided, sizeof other), "1e-4") = '2';
    quest_open(&q, *state, other);
    expect_error(import(&q, file, "{}", "{}"), HG_INVALID, err, "another model file");
    json_decref(file);
    quest_close(&q);
}

/* A budget between the two uniform plans' errors is met by a plan between their costs. */
static void expect_a_mixed_plan(quest *q) {
    while (q->b.set.count > HG_LEAST_SAMPLES) hg_sample_destroy(q->b.set.items[--q->b.set.count]);
    q->request.seconds = 1e-9;
    expect_ok(try_search(q, &(hg_budget){HG_BUDGET_NUMBER, 99}, 1), &q->b.err);
    hg_curve_point w8 = {0}, w4 = {0};
    for (const hg_curve_point *each = q->book.curve; each < q->book.curve + q->book.curve_count; each++) {
        if (strncmp(each->id, "cpu-w8", 6) == 0) w8 = *each;
        if (strncmp(each->id, "cpu-w4", 6) == 0) w4 = *each;
    }
    const hg_budget between = {HG_BUDGET_NUMBER, w4.error * 0.7};
    expect_ok(try_search(q, &between, 1), &q->b.err);
    const hg_verified_plan *chosen = hg_book_choose(&q->book, between);
    assert_non_null(chosen);
    assert_true(w4.cost.joules < chosen->cost.joules && chosen->cost.joules < w8.cost.joules);
    expect_round_trip(q);
    quest_close(q);
}

static void a_language_model_plans_on_its_own_text(void **state) {
    test_checkpoint_write(*state, &(test_checkpoint){.config = "{'max_position_embeddings': 32}"});
    quest q;
    quest_open(&q, *state, NULL);
    bench_invent(&q.b);
    const hg_fingerprint first = hg_sample_set_fingerprint(&q.b.set);
    bench_invent(&q.b);
    assert_memory_equal(hg_sample_set_fingerprint(&q.b.set).bytes, first.bytes, sizeof first);
    assert_int_equal(q.b.set.count, 64);
    expect_a_mixed_plan(&q);
}

static void whisper_plans_on_recordings(void **state) {
    recording_write_model(*state);
    samples_write_noise(*state, "noise.wav", 1, 16);
    quest q;
    quest_open(&q, *state, NULL);
    bench_read(&q.b, *state);
    expect_a_mixed_plan(&q);
}

/* A second CPU passes for a card that is just as quick, and spends more energy. */
static void layers_are_split_for_latency_and_a_file_keeps_that(void **state) {
    quest q;
    quest_open(&q, *state, lopsided);
    add_samples(&q, 16, "FP32[32,64]~1");
    hg_device **card = &q.b.devices.devices[q.b.devices.count++];
    expect_ok(hg_cpu_open(&(hg_cpu_options){.threads = 1}, card, &q.b.err), &q.b.err);
    strcpy((*card)->name, "card:0");
    (*card)->is_host = false;
    for (hg_precision p = 0; p < HG_PRECISION_COUNT; p++)
        for (int i = 0; i < HG_AMOUNT_COUNT; i++) q.table->rates[HG_WORK_DENSE][p].ns[i] *= 1000;
    q.request.tables = (hg_cost_table *[]){q.table, q.table};
    q.book = blank_book(&q);
    const hg_budget rounding = {HG_BUDGET_NUMBER, 1e-9};
    expect_ok(try_search(&q, &rounding, 1), &q.b.err);
    assert_null(hg_book_choose(&q.book, rounding));

    q.book.key.max_ns = 0.7 * q.book.exact_cost.ns;
    expect_ok(try_search(&q, &rounding, 1), &q.b.err);
    assert_string_equal(q.book.verdicts->reason.text, "");
    const uint32_t *helpers = hg_book_choose(&q.book, rounding)->plan.helpers;
    assert_memory_equal(helpers, ((uint32_t[]){2, 2, 2, 0}), 4 * sizeof *helpers);

    q.book.key.max_ns = 0;
    q.book.key.objective = HG_LEAST_LATENCY;
    expect_ok(try_search(&q, &rounding, 1), &q.b.err);
    expect_round_trip(&q);
    const hg_verified_plan *chosen = hg_book_choose(&q.book, rounding);
    assert_memory_equal(chosen->plan.helpers, ((uint32_t[]){2, 2, 2, 2}), 4 * sizeof *helpers);
    assert_in_range(100 * chosen->cost.ns / q.book.exact_cost.ns, 50, 55);
    json_t *file = exported(&q, &q.book);
    expect_error(import(&q, file, "{}", "{'splits': ['cpu+card:1', '', '', '']}"), HG_INVALID, &q.b.err, "card:1");
    expect_error(import(&q, file, "{}", "{'splits': [7, '', '', '']}"), HG_INVALID, &q.b.err, "a split must");
    expect_ok(import(&q, file, "{}", "{'splits': ['cpu+card:0', '', '', '']}"), &q.b.err);
    assert_true(isinf(q.book.plans->bound));
    json_decref(file);
    (*card)->ops->destroy(*card);
    q.b.devices.count--;
    quest_close(&q);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(each_budget_gets_the_cheapest_plan_inside_it),
        scratch_test(only_the_held_out_samples_give_a_bound),
        scratch_test(a_slight_saving_does_not_buy_more_error),
        scratch_test(a_margin_widens_the_bound),
        scratch_test(a_latency_limit_holds),
        scratch_test(with_nothing_to_go_on_it_stays_exact),
        scratch_test(a_plan_that_gives_nan_never_passes),
        scratch_test(cancelling_or_want_of_memory_leaves_nothing_behind),
        scratch_test(a_file_claims_only_what_was_verified_here),
        scratch_test(layers_are_split_for_latency_and_a_file_keeps_that),
        scratch_test(a_language_model_plans_on_its_own_text),
        scratch_test(whisper_plans_on_recordings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

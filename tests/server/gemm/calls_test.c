/* GEMM calls to a service in this process, whose devices claim speeds from a formula, and can be slowed or broken.
 * With a CUDA module the calls go to its first card. */
#include <math.h>
#include <unistd.h>

#include "base/mix.h"
#include "gemm/check/record.h"
#include "server/gemm/office.h"
#include "server/gemm/socket.h"
#include "tests/server/gemm/client.h"
#include "tests/server/http/client.h"
#include "tests/server/service/rig.h"

#define PATH "gemm.sock"

/* A device's operations with some replaced. The device's `ops` leads back here. */
typedef struct {
    hg_device_ops ops;
    const hg_device_ops *real;
    atomic_int packs, submissions;
    atomic_bool is_slow, is_broken;
} spy;

typedef struct {
    rig *rig;
    spy spy;
    hg_gemm_socket *server;
    hg_gemm_office *office;
    const char *device;
    int socket;
} fixture;

static spy *spy_of(const hg_device *device) { return (spy *)device->ops; }

static hg_status claim_peak(hg_device *device, hg_precision precision, double *out, hg_error *err) {
    (void)device, (void)err;
    *out = precision == HG_PRECISION_INT8 ? 4e11 : precision == HG_PRECISION_W8 ? 3e11 : precision ? 2e11 : 1e11;
    return HG_OK;
}

static hg_status spy_pack(hg_device *device, const hg_weights *weights, hg_precision precision, hg_packed **out,
                          hg_error *err) {
    spy_of(device)->packs++;
    return spy_of(device)->real->pack(device, weights, precision, out, err);
}

static hg_status spy_submit(hg_program *program, size_t first, size_t count, hg_error *err) {
    spy *self = spy_of(program->queue->device);
    self->submissions++;
    if (self->is_slow) usleep(40000);
    return self->is_broken ? hg_fail(err, HG_DEVICE, "it is broken") : self->real->submit(program, first, count, err);
}

static void start(fixture *self, bool verifies) {
    rig *r = self->rig;
    hg_error err;
    const bool has_card = getenv("HELMGEMM_CUDA_MODULE");
    const hg_cpu_options cpu = {.threads = 1, .budget = &r->budget};
    expect_ok(hg_devices_open(&r->devices, &cpu, has_card, &err), &err);
    if (verifies) hg_devices_verify(&r->devices);
    hg_device *device = r->devices.list.devices[has_card], *host = r->devices.list.devices[0];
    self->spy = (spy){*device->ops, .real = device->ops};
    self->spy.ops.measure_peak = claim_peak, self->spy.ops.pack = spy_pack, self->spy.ops.submit = spy_submit;
    device->ops = &self->spy.ops;
    r->options.registry.pins.device = self->device = device->name;
    expect_ok(hg_service_create(&r->options, &r->devices.list, &r->budget, &r->service, &err), &err);
    self->office = hg_service_gemm_office(r->service);
    for (hg_precision p = 0; p < HG_PRECISION_COUNT; p++) {
        double peak;
        expect_ok(claim_peak(host, p, &peak, &err), &err);
        if (has_card) self->office->chooser.peaks[0][p] = peak;
    }
    expect_ok(hg_gemm_socket_create(PATH, &self->server, &err), &err);
    expect_ok(hg_gemm_socket_start(self->server, r->service, &err), &err);
    self->socket = gemm_open(PATH, NULL);
}

static int create(void **state) {
    fixture *self = *state = calloc(1, sizeof *self);
    return self ? rig_create((void **)&self->rig) : -1;
}

/* The rig checks that all memory is given back. */
static int destroy(void **state) {
    fixture *self = *state;
    self->spy.is_slow = false;
    if (self->server) close(self->socket);
    hg_gemm_socket_destroy(self->server);
    const int result = rig_destroy((void **)&self->rig);
    free(self);
    return result;
}

static bool is_on_card(const fixture *self) { return strcmp(self->device, "cpu") != 0; }

static void expect_plan(hg_gemm_reply reply, const char *device, const char *precision, uint32_t attempts) {
    char plan[sizeof reply.plan];
    snprintf(plan, sizeof plan, "%s-%s", device, precision);
    expect_status(reply, 200, "");
    assert_string_equal(reply.plan, plan);
    assert_int_equal(reply.attempts, attempts);
}

static void try_shape(fixture *self, const uint64_t size[3], uint64_t seed) {
    static const double factors[] = {1, 0, -1.5, 1, 2, 0.25};
    const uint64_t bits = hg_mix_bits(seed + 1);
    const hg_gemm_call asked = {.element_bytes = seed & 1 ? 8 : 4,
                                .m = size[0],
                                .n = size[1],
                                .k = size[2],
                                .alpha = factors[(bits >> 8) % 6],
                                .beta = bits >> 32 & 1 ? factors[(bits >> 16) % 6] : 0,
                                .a = {bits >> 40 & 1 ? HG_GEMM_KEEP : HG_GEMM_SENT, .is_transposed = seed >> 1 & 1},
                                .b = {bits >> 41 & 1 ? HG_GEMM_KEEP : HG_GEMM_SENT, .is_transposed = seed >> 2 & 1}};
    problem p = problem_create(asked, bits % 3, seed);
    const hg_gemm_reply reply = expect_exact(self->socket, &p);
    expect_plan(reply, hg_gemm_reads_operands(&asked) ? self->device : "cpu", seed & 1 ? "f64" : "f32", 1);
    problem_destroy(&p);
}

static void calls_mean_what_blas_means(void **state) {
    fixture *self = *state;
    start(self, false);
    static const uint64_t sides[] = {0, 1, 1, 2, 7, 16, 33, 70, 101};
    for (uint64_t seed = 0; seed < 240; seed++) {
        const uint64_t bits = hg_mix_bits(seed << 20 | 7);
        try_shape(self, (uint64_t[]){sides[bits % 9], sides[(bits >> 16) % 9], sides[(bits >> 32) % 9]}, seed);
    }
    assert_int_equal(self->office->fallbacks, 0);
}

/* Each is longer than a tile on one side or two. */
static void long_sides_are_cut_into_tiles(void **state) {
    fixture *self = *state;
    start(self, false);
    static const uint64_t sizes[][3] = {{100, 5, 4200}, {3, 70, 4200}, {98, 8300, 3}, {2, 8300, 40}, {4200, 3, 60}};
    for (uint64_t seed = 0; seed < 8 * HG_COUNT(sizes); seed++) try_shape(self, sizes[seed / 8], seed);
}

static void name_operands(problem *p, hg_gemm_reply reply) {
    assert_int_equal(reply.resident, HG_GEMM_A_IS_RESIDENT | HG_GEMM_B_IS_RESIDENT);
    p->call.a.source = p->call.b.source = HG_GEMM_NAMED;
    memcpy(p->call.a.name, reply.names[0], HG_GEMM_NAME_BYTES);
    memcpy(p->call.b.name, reply.names[1], HG_GEMM_NAME_BYTES);
}

static void a_resident_operand_is_packed_once_for_each_use(void **state) {
    fixture *self = *state;
    start(self, false);
    problem p = problem_of_size(20, 48, 48, 1);
    p.call.a.source = p.call.b.source = HG_GEMM_KEEP;
    const hg_gemm_reply first = expect_exact(self->socket, &p);
    expect_exact(self->socket, &p);
    name_operands(&p, first);
    expect_exact(self->socket, &p);
    assert_int_equal(self->spy.packs, 1);
    p.call.b.is_transposed = 1;
    expect_exact(self->socket, &p);
    assert_int_equal(self->spy.packs, 2);

    /* The same address with one other element is another operand, and the first is as it was. */
    const double was = problem_get(&p, p.call.b.place, 47, 47);
    problem_set(&p, p.call.b.place, 47, 47, 100);
    p.call.b.source = HG_GEMM_KEEP;
    assert_memory_not_equal(expect_exact(self->socket, &p).names[1], first.names[1], HG_GEMM_NAME_BYTES);
    p.call.b.source = HG_GEMM_NAMED;
    expect_status(gemm_ask(self->socket, &p), 200, "");
    problem_set(&p, p.call.b.place, 47, 47, was);
    assert_true(problem_error(&p) == 0);

    p.call.n = 47;
    expect_status(gemm_ask(self->socket, &p), 400, "b is resident with 9216 bytes, which is not 47 x 48");
    hg_residents_expire(self->office->residents, UINT64_MAX);
    expect_status(gemm_ask(self->socket, &p), 404, "a is not resident");
    problem_destroy(&p);
}

static void the_least_recently_used_leave_at_the_limit(void **state) {
    fixture *self = *state;
    enum { MATRIX_BYTES = 64 * 64 * 4 };
    self->rig->options.max_resident_bytes = 2 * MATRIX_BYTES;
    start(self, false);
    problem p = problem_of_size(64, 4, 64, 1);
    hg_gemm_reply kept[3];
    for (int i = 0; i < 3; i++) {
        problem_set(&p, p.call.a.place, 0, 0, i);
        p.call.a.source = HG_GEMM_KEEP;
        kept[i] = expect_exact(self->socket, &p);
        p.call.a.source = HG_GEMM_NAMED;
        memcpy(p.call.a.name, kept[0].names[0], HG_GEMM_NAME_BYTES);
        expect_status(gemm_ask(self->socket, &p), 200, "");
    }
    memcpy(p.call.a.name, kept[1].names[0], HG_GEMM_NAME_BYTES);
    expect_status(gemm_ask(self->socket, &p), 404, "");
    assert_int_equal(hg_residents_count(self->office->residents).bytes, 2 * MATRIX_BYTES);

    /* What cannot stay is still multiplied: here a is too large, and there is no room to keep b packed. */
    problem large = problem_of_size(130, 128, 64, 2);
    large.call.a.source = large.call.b.source = HG_GEMM_KEEP;
    assert_int_equal(expect_exact(self->socket, &large).resident, HG_GEMM_B_IS_RESIDENT);
    assert_int_equal(hg_residents_count(self->office->residents).bytes, 2 * MATRIX_BYTES);
    problem_destroy(&p), problem_destroy(&large);
}

/* It takes enough operations for each element that a lower precision pays for its probe. */
static problem create_lowerable(uint32_t element_bytes, double size, const char *budget) {
    const hg_gemm_call asked = {.element_bytes = element_bytes,
                                .m = 384,
                                .n = 384,
                                .k = 384,
                                .alpha = -2,
                                .beta = 0.5 * size * size,
                                .a.is_transposed = 1};
    problem p = problem_create(asked, 1, 1);
    problem_fill_reals(&p, size, 1);
    snprintf(p.call.budget, sizeof p.call.budget, "%s", budget);
    return p;
}

static hg_gemm_reply expect_within(fixture *self, problem *p, double limit) {
    const hg_gemm_reply reply = gemm_ask(self->socket, p);
    expect_status(reply, 200, "");
    const double error = problem_error(p);
    if (!(error <= limit) || (reply.error && fabs(reply.error / error - 1) > 0.5))
        fail_msg("%s has the error %g, claims %g, and is allowed %g", reply.plan, error, reply.error, limit);
    return reply;
}

static void a_budget_buys_a_lower_precision(void **state) {
    fixture *self = *state;
    start(self, false);
    problem p = create_lowerable(4, 1, "balanced");
    const hg_gemm_reply lowered = expect_within(self, &p, 0.05);
    assert_true(lowered.error > 1e-4 && lowered.attempts == 1);
    memcpy(p.call.budget, "0.004", sizeof "0.004");
    assert_true(expect_within(self, &p, 0.004).error > 1e-4);
    memcpy(p.call.budget, "0.0001", sizeof "0.0001");
    expect_plan(expect_within(self, &p, 1e-6), self->device, "f32", 1);
    problem_destroy(&p);

    p = create_lowerable(8, 1, "0.00001");
    expect_plan(expect_within(self, &p, 1e-5), self->device, "f32", 1);
    *p.call.budget = '\0';
    expect_plan(expect_within(self, &p, 1e-14), self->device, "f64", 1);
    problem_destroy(&p);

    /* Here the probe would cost the CPU more than the product. */
    if (is_on_card(self)) return;
    p = problem_of_size(2, 64, 64, 1);
    memcpy(p.call.budget, "economy", sizeof "economy");
    expect_plan(expect_exact(self->socket, &p), self->device, "f32", 1);
    problem_destroy(&p);
}

static void a_product_that_misses_is_done_again(void **state) {
    fixture *self = *state;
    start(self, false);
    /* Each pair of terms nearly cancels. */
    problem p = create_lowerable(4, 1, "balanced");
    for (uint64_t k = 0; k < p.call.k; k += 2) {
        for (uint64_t i = 0; i < p.call.m; i++) {
            problem_set(&p, p.call.a.place, k + 1, i, problem_get(&p, p.call.a.place, k, i) * 1.001);
            problem_set(&p, p.call.b.place, k + 1, i, -problem_get(&p, p.call.b.place, k, i));
        }
    }
    assert_true(expect_within(self, &p, 0.05).attempts >= 2);
    assert_true(self->office->misses >= 1);
    problem_destroy(&p);

    /* f32 holds neither, and f64 neither's square. */
    static const double sizes[] = {1e100, 1e-100};
    for (size_t i = 0; i < HG_COUNT(sizes); i++) {
        p = create_lowerable(8, sizes[i], "0.00001");
        expect_plan(expect_within(self, &p, 1e-14), self->device, "f64", 2);
        problem_destroy(&p);
    }

    p = create_lowerable(4, 1, "balanced");
    problem_set(&p, p.call.a.place, 5, 7, INFINITY);
    expect_plan(gemm_ask(self->socket, &p), self->device, "f32", 2);
    assert_true(isinf(problem_get(&p, p.call.out, 7, 0)) && isfinite(problem_get(&p, p.call.out, 8, 0)));
    problem_destroy(&p);
}

static void a_call_without_memory_fails_alone(void **state) {
    fixture *self = *state;
    start(self, false);
    problem p = create_lowerable(4, 1, "balanced");
    p.call.b.source = HG_GEMM_KEEP;
    hg_memory_budget *budget = &self->rig->budget;
    hg_gemm_reply reply = {.status = 503};
    size_t free_bytes = 0;
    for (hg_error err; reply.status == 503; free_bytes += 250 << 10) {
        const size_t taken_bytes = budget->limit_bytes - hg_memory_used_bytes(budget) - free_bytes;
        expect_ok(hg_memory_reserve(budget, taken_bytes, &err), &err);
        reply = gemm_ask(self->socket, &p);
        hg_memory_release(budget, taken_bytes);
        hg_residents_expire(self->office->residents, UINT64_MAX);
    }
    expect_status(reply, 200, "");
    assert_true(free_bytes > 300 << 10 && problem_error(&p) < 0.05);
    problem_destroy(&p);
}

static void a_broken_card_leaves_the_call_to_the_cpu(void **state) {
    fixture *self = *state;
    start(self, false);
    problem p = problem_of_size(9, 9, 9, 1);
    self->spy.is_broken = true;
    if (is_on_card(self))
        expect_plan(expect_exact(self->socket, &p), "cpu", "f32", 2);
    else
        expect_status(gemm_ask(self->socket, &p), 500, "it is broken");
    self->spy.is_broken = false;
    expect_plan(expect_exact(self->socket, &p), self->device, "f32", 1);
    problem_destroy(&p);
}

/* It has a hundred tiles or more, and so would take many seconds. */
static problem begin_slow_call(fixture *self, int socket) {
    const problem p = problem_of_size(1, 1, 1 << 20, 1);
    self->spy.is_slow = true;
    gemm_send(socket, &p.call, sizeof p.call, &p.memory, 1);
    test_wait_until(self->spy.submissions > 0);
    return p;
}

static void a_long_call_yields_and_ends_when_its_client_leaves(void **state) {
    fixture *self = *state;
    rig_write_model("small.onnx", 64);
    self->rig->options.registry.sources =
        (hg_source_options){.models = (const char *[]){"small.onnx"}, .model_count = 1};
    start(self, false);
    self->spy.submissions = 0;
    const int leaver = gemm_open(PATH, NULL);
    problem p = begin_slow_call(self, leaver);
    expect_answer(rig_submit(self->rig, "small", "FP32[1,64]{1}"), is_on_card(self) ? "cuda" : "cpu");
    assert_int_equal(gemm_receive_any(leaver).status, HG_GEMM_STILL_WORKING);
    close(leaver);
    test_wait_until(self->office->connections == 1);
    assert_int_equal(self->office->operations, 0);
    assert_int_equal(self->office->mapped_bytes, 0);
    struct stat file;
    assert_true(fstat(p.memory, &file) == 0 && file.st_blocks == 0);
    problem_destroy(&p);
}

static void a_stop_answers_the_calls_under_way(void **state) {
    fixture *self = *state;
    start(self, false);
    problem p = begin_slow_call(self, self->socket);
    hg_gemm_socket_stop(self->server, 600000);
    assert_int_not_equal(access(PATH, F_OK), 0);
    self->spy.is_slow = false;
    expect_status(gemm_receive(self->socket), 200, "");
    hg_gemm_socket_drain(self->server);
    assert_true(problem_error(&p) == 0);
    problem_destroy(&p);
}

static void a_stop_cancels_what_outlasts_it(void **state) {
    fixture *self = *state;
    start(self, false);
    problem p = begin_slow_call(self, self->socket);
    hg_gemm_socket_stop(self->server, 0);
    expect_status(gemm_receive(self->socket), 503, "the server is stopping");
    problem_destroy(&p);
}

static void rewriting_memory_is_no_fault_of_the_device(void **state) {
    fixture *self = *state;
    start(self, true);
    problem p = problem_of_size(200, 128, 128, 1);
    for (uint64_t round = 0, noise = 0; round < 24; round++) {
        p.call.m = round % 2 ? 200 : 20;
        p.call.b.source = round % 3 ? HG_GEMM_SENT : HG_GEMM_KEEP;
        gemm_send(self->socket, &p.call, sizeof p.call, &p.memory, 1);
        while (!test_has_input(self->socket, 0))
            for (size_t i = 0; i < p.bytes / sizeof(float); i += 61) ((float *)p.data)[i] = (float)(noise++ % 1000);
        expect_status(gemm_receive(self->socket), 200, "");
    }
    const hg_checks *checks = &self->rig->devices.checks[is_on_card(self)];
    assert_true(checks->steps > 0);
    assert_int_equal(checks->faults + checks->doubts, 0);
    problem_destroy(&p);
}

#define CALLS_TEST(test) cmocka_unit_test_setup_teardown(test, create, destroy)

int main(void) {
    const struct CMUnitTest tests[] = {
        CALLS_TEST(calls_mean_what_blas_means),
        CALLS_TEST(long_sides_are_cut_into_tiles),
        CALLS_TEST(a_resident_operand_is_packed_once_for_each_use),
        CALLS_TEST(the_least_recently_used_leave_at_the_limit),
        CALLS_TEST(a_budget_buys_a_lower_precision),
        CALLS_TEST(a_product_that_misses_is_done_again),
        CALLS_TEST(a_call_without_memory_fails_alone),
        CALLS_TEST(a_broken_card_leaves_the_call_to_the_cpu),
        CALLS_TEST(a_long_call_yields_and_ends_when_its_client_leaves),
        CALLS_TEST(a_stop_answers_the_calls_under_way),
        CALLS_TEST(a_stop_cancels_what_outlasts_it),
        CALLS_TEST(rewriting_memory_is_no_fault_of_the_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

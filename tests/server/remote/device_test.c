/* The remote device in this process, against the real program, and against a peer that lies. */
#include <math.h>

#include "gemm/check/record.h"
#include "gemm/cpu/device.h"
#include "gemm/hosted.h"
#include "gemm/slice.h"
#include "server/remote/device.h"
#include "tests/server/remote/liar.h"
#include "tests/server/remote/pair.h"
#include "tests/support/tensor_text.h"

typedef struct {
    hg_arena arena;
    hg_device *cpu, *remote;
    hg_peer *peer;
} bench;

static bench open_bench(const char *url, const char *options) {
    bench self = {0};
    char text[256];
    snprintf(text, sizeof text, "%s,patience=60%s", url, options);
    hg_remote_address address;
    hg_error err;
    expect_ok(hg_remote_address_parse(text, &address, &err), &err);
    expect_ok(hg_cpu_open(&(hg_cpu_options){.threads = 1}, &self.cpu, &err), &err);
    expect_ok(hg_remote_open(&address, 0, self.cpu, NULL, &self.remote, &err), &err);
    self.peer = hg_remote_peer(self.remote);
    return self;
}

static void close_bench(bench *self) {
    self->remote->ops->destroy(self->remote);
    self->cpu->ops->destroy(self->cpu);
    hg_arena_fini(&self->arena);
}

/* A layer with its input, packed for one device. */
typedef struct {
    hg_device *device;
    hg_packed *packed;
    hg_step step;
    hg_tensor output;
} layer;

/* With a `side`, it is a 3 x 3 convolution of so many images. Equal sizes give equal numbers. */
static layer make_layer(bench *self, hg_device *device, hg_precision precision, int units, int side, int width) {
    const int kernel = side ? 3 : 1, depth = kernel * kernel * width, rows = side ? units * side * side : units;
    const hg_weights weights = {test_tensor(&self->arena, 1, "FP32[%d,%d]~0.1", width, depth).data,
                                test_tensor(&self->arena, 2, "FP32[%d]~1", width).data,
                                1,
                                width,
                                width,
                                depth,
                                1,
                                width,
                                side != 0,
                                {kernel, kernel},
                                {1, 1},
                                {1, 1},
                                .type = HG_F32};
    layer made = {device, .output = test_tensor(&self->arena, 0, "FP32[%d,%d]{nan}", rows, width)};
    hg_error err;
    expect_ok(device->ops->pack(device, &weights, precision, &made.packed, &err), &err);
    made.step = hg_gemm_step_for(&weights, made.packed, rows,
                                 &(hg_window){units, {side, side}, {side, side}, .pad_before = {1, 1}});
    made.step.gemm.activation = HG_FN_RELU;
    made.step.in[HG_GEMM_A].data = test_tensor(&self->arena, 3, "FP32[%d,%d]~1", rows, width).data;
    made.step.out.data = made.output.data;
    return made;
}

static void *run_layer(void *context) {
    const layer *self = context;
    hg_queue *queue;
    hg_error err;
    memset(self->output.data, 0xff, hg_tensor_bytes(&self->output));
    expect_ok(self->device->ops->queue_create(self->device, &queue, &err), &err);
    expect_ok(hg_hosted_run_alone(queue, &self->step, 1, NULL, &(uint64_t){0}, &err), &err);
    self->device->ops->queue_destroy(queue);
    return NULL;
}

static void release(layer *self) { self->device->ops->release_packed(self->device, self->packed); }

static hg_tensor answer(bench *self, hg_device *device, hg_precision precision, int units, int side, int width) {
    layer made = make_layer(self, device, precision, units, side, width);
    run_layer(&made);
    release(&made);
    return made.output;
}

static void expect_bits(hg_tensor got, hg_tensor wanted) {
    assert_memory_equal(got.data, wanted.data, hg_tensor_bytes(&wanted));
}

static void it_passes_the_conformance_suite(void **state) {
    pair *self = *state;
    start_far(self, NULL);
    for (int seed = 1; seed <= 2; seed++) {
        char command[2 * PATH_MAX];
        snprintf(command, sizeof command,
                 "HELMGEMM_TEST_REMOTE=%s,patience=60,compress=%s '%s' --module '%s' --size small --seed %d", self->url,
                 seed == 1 ? "yes" : "no", CONFORMANCE, MODULE, seed);
        assert_int_equal(system(command), 0);
    }
}

static void chunks_give_the_cpus_bits_whatever_they_are_batched_with(void **state) {
    pair *servers = *state;
    start_far(servers, NULL);
    bench self = open_bench(servers->url, ",compress=yes");
    expect_bits(answer(&self, self.remote, HG_PRECISION_F32, 5000, 0, 32),
                answer(&self, self.cpu, HG_PRECISION_F32, 5000, 0, 32));
    const int64_t dense_chunks = far_calls(servers, "run", 200);
    assert_true(dense_chunks > 1);
    const hg_tensor exact = answer(&self, self.cpu, HG_PRECISION_F32, 2, 70, 32);
    expect_bits(answer(&self, self.remote, HG_PRECISION_F32, 2, 70, 32), exact);
    assert_true(far_calls(servers, "run", 200) - dense_chunks > 2);

    const uint64_t before = self.peer->wire_bytes[HG_OUTWARD] + self.peer->wire_bytes[HG_HOMEWARD];
    const hg_tensor narrow = answer(&self, self.remote, HG_PRECISION_INT8, 2, 70, 32);
    const uint64_t bytes = self.peer->wire_bytes[HG_OUTWARD] + self.peer->wire_bytes[HG_HOMEWARD] - before;
    assert_true(bytes < 2 * hg_tensor_bytes(&narrow) / 4);
    const hg_tensor local = answer(&self, self.cpu, HG_PRECISION_INT8, 2, 70, 32);
    assert_true(test_tensor_error(&narrow, &exact) < 1.5 * test_tensor_error(&local, &exact));
    expect_bits(narrow, answer(&self, self.remote, HG_PRECISION_INT8, 1, 70, 32));
    assert_int_equal(self.peer->absences, 0);
    close_bench(&self);
}

static void weights_travel_once_for_all_starts_and_narrow_precisions(void **state) {
    pair *servers = *state;
    start_far(servers, NULL);
    enum { WIDTH = 1024 };
    const hg_precision precisions[] = {HG_PRECISION_BF16, HG_PRECISION_BF16, HG_PRECISION_INT8};
    for (size_t i = 0; i < HG_COUNT(precisions); i++) {
        bench self = open_bench(servers->url, ",compress=no");
        const hg_tensor got = answer(&self, self.remote, precisions[i], 4, 0, WIDTH);
        const hg_tensor wanted = answer(&self, self.cpu, HG_PRECISION_F32, 4, 0, WIDTH);
        assert_true(test_tensor_error(&got, &wanted) < 0.02);
        assert_int_equal(self.peer->weight_bytes, i ? 0 : 2 * WIDTH * WIDTH + 2 * sizeof(float) * WIDTH);
        assert_int_equal(self.peer->steps, 1);
        close_bench(&self);
    }
    assert_int_equal(far_calls(servers, "piece", 200), 3);
}

static void the_cpu_finishes_for_a_peer_that_dies_and_it_is_used_again(void **state) {
    pair *servers = *state;
    start_far(servers, NULL);
    bench self = open_bench(servers->url, "");
    const hg_tensor wanted = answer(&self, self.cpu, HG_PRECISION_F32, 5000, 0, 32);
    layer far = make_layer(&self, self.remote, HG_PRECISION_F32, 5000, 0, 32);
    const uint64_t weight_bytes = self.peer->weight_bytes;
    test_program_pause(servers->far);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, run_layer, &far), 0);
    test_wait_until(self.peer->wire_bytes[HG_OUTWARD] > 0);
    kill_far(servers);
    pthread_join(thread, NULL);
    expect_bits(far.output, wanted);
    assert_true(self.peer->is_away);
    expect_bits(answer(&self, self.remote, HG_PRECISION_F32, 9, 0, 48), answer(&self, self.cpu, 0, 9, 0, 48));
    assert_int_equal(self.peer->absences, 2);

    start_far(servers, NULL);
    test_wait_until(!self.peer->is_away);
    run_layer(&far);
    expect_bits(far.output, wanted);
    assert_int_equal(self.peer->absences, 2);
    assert_true(self.peer->steps == 1 && self.peer->weight_bytes > weight_bytes);
    assert_true(far_calls(servers, "run", HG_HTTP_NO_LAYER) > 0);
    release(&far);
    close_bench(&self);
}

static void the_cpu_finishes_for_a_peer_that_lies_or_stalls(void **state) {
    (void)state;
    liar peer = {.output_bytes = sizeof(float) * 40 * 32};
    liar_start(&peer);
    for (lie kind = 0; kind < LIE_COUNT; kind++) {
        peer.kind = kind;
        peer.run_count = 0;
        bench self = open_bench(hg_http_address(peer.http, 0), "");
        layer far = make_layer(&self, self.remote, HG_PRECISION_F32, 40, 0, 32);
        if (kind == LIE_SILENT) self.peer->address.patience_ms = 50;
        run_layer(&far);
        expect_bits(far.output, answer(&self, self.cpu, HG_PRECISION_F32, 40, 0, 32));
        assert_int_equal(self.peer->absences, 1);
        if (kind != LIE_SILENT) assert_int_equal(peer.run_count, kind == LIE_FORGETS ? 2 : 1);
        release(&far);
        close_bench(&self);
    }
    peer.kind = LIE_DAMAGED;
    bench self = open_bench(hg_http_address(peer.http, 0), "");
    hg_checks checks = {0};
    self.remote->checks = &checks;
    expect_bits(answer(&self, self.remote, HG_PRECISION_F32, 40, 0, 32), answer(&self, self.cpu, 0, 40, 0, 32));
    assert_int_equal(checks.faults, 1);
    close_bench(&self);
    hg_http_destroy(peer.http);
}

static void a_peer_that_keeps_failing_is_left_alone_for_longer(void **state) {
    (void)state;
    const uint64_t second_ns = 1000000000;
    static const struct {
        int good_s, wait_s;
    } losses[] = {{5, 0}, {1, 1}, {10, 3}, {299, 7}, {1, 15}, {1, 31}, {1, 63}, {1, 63}, {301, 0}, {1, 1}};
    hg_vigil vigil = {0};
    uint64_t now_ns = 0;
    for (size_t i = 0; i < HG_COUNT(losses); i++) {
        int wait_s = 0;
        for (now_ns += losses[i].good_s * second_ns; !hg_vigil_is_due(&vigil, now_ns); now_ns += second_ns) wait_s++;
        assert_int_equal(wait_s, losses[i].wait_s);
        assert_true(hg_vigil_is_due(&vigil, now_ns += second_ns));
        hg_vigil_end(&vigil, now_ns);
    }
}

static void compression_follows_the_link(void **state) {
    pair *servers = *state;
    start_far(servers, NULL);
    bench self = open_bench(servers->url, "");
    assert_true(self.peer->link_bytes_per_s[HG_OUTWARD] > 0 && self.peer->link_bytes_per_s[HG_HOMEWARD] > 0);
    self.peer->link_bytes_per_s[HG_OUTWARD] = 2 * self.peer->squeezing_pays_below;
    self.peer->link_bytes_per_s[HG_HOMEWARD] = self.peer->squeezing_pays_below / 2;
    answer(&self, self.remote, HG_PRECISION_F32, 200, 0, 32);
    assert_int_equal(self.peer->wire_bytes[HG_OUTWARD], self.peer->f32_bytes[HG_OUTWARD]);
    assert_true(self.peer->wire_bytes[HG_HOMEWARD] < self.peer->f32_bytes[HG_HOMEWARD]);
    close_bench(&self);
}

int main(void) {
    signal(SIGPIPE, SIG_IGN);
    const struct CMUnitTest tests[] = {
        PAIR_TEST(it_passes_the_conformance_suite),
        PAIR_TEST(chunks_give_the_cpus_bits_whatever_they_are_batched_with),
        PAIR_TEST(weights_travel_once_for_all_starts_and_narrow_precisions),
        PAIR_TEST(the_cpu_finishes_for_a_peer_that_dies_and_it_is_used_again),
        cmocka_unit_test(the_cpu_finishes_for_a_peer_that_lies_or_stalls),
        cmocka_unit_test(a_peer_that_keeps_failing_is_left_alone_for_longer),
        PAIR_TEST(compression_follows_the_link),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The encodings, the far side's checks of what it is sent, and --remote's text. */
#include <math.h>
#include <zstd.h>

#include "base/clock.h"
#include "gemm/cpu/device.h"
#include "server/remote/address.h"
#include "server/remote/visit.h"
#include "tests/check.h"
#include "tests/support/tensor_text.h"

enum { ROWS = 5, COLUMNS = 300, COUNT = ROWS * COLUMNS };

static void round_trip(const hg_wire_form *form, const float *from, float *to) {
    static float wire[COUNT];
    hg_wire_encode(form, from, COLUMNS, wire);
    hg_wire_decode(form, wire, to, COLUMNS);
}

static void bytes_are_as_the_manual_says(void **state) {
    (void)state;
    const hg_wire_form form = hg_wire_form_of(HG_PRECISION_INT8, 1, 4);
    uint8_t wire[9];
    assert_int_equal(hg_wire_form_bytes(&form), sizeof wire);
    hg_wire_encode(&form, (const float[]){-10, 0, 20.9f, 500}, 4, wire);
    assert_memory_equal(wire, ((const uint8_t[]){0, 5, 15, 255, /* 2.0f */ 0, 0, 0, 0x40, 5}), sizeof wire);
}

static void rounding_is_within_half_a_step_and_keeps_zeros(void **state) {
    (void)state;
    /* Of values in -1 to 1. */
    static const double errors[HG_PRECISION_COUNT] = {0,         0,         0x1p-12,   0x1p-9,
                                                      1.0 / 254, 1.0 / 254, 1.0 / 254, 1.0 / 254};
    hg_arena arena = {0};
    const float *unit = test_tensor(&arena, 1, "FP32[%d]~1", COUNT).data;
    const float *offsets = test_tensor(&arena, 2, "FP32[%d]~8", COLUMNS).data;
    const float *lengths = test_tensor(&arena, 3, "FP32[%d]~(0.5,20)", COLUMNS).data;
    float from[COUNT], to[COUNT];
    for (int trial = 0; trial < 2 * HG_PRECISION_COUNT; trial++) {
        hg_wire_form form = hg_wire_form_of(trial / 2, ROWS, COLUMNS);
        if (trial % 2) form.offsets = offsets, form.lengths = lengths;
        for (int i = 0; i < COUNT; i++)
            from[i] = i % 7 == 0 || i < COLUMNS ? 0
                      : trial % 2               ? unit[i] * lengths[i % COLUMNS] + offsets[i % COLUMNS]
                                                : unit[i];
        round_trip(&form, from, to);
        for (int i = 0; i < COUNT; i++) {
            const double allowed = from[i] == 0 ? 0 : 1.01 * errors[trial / 2] * (trial % 2 ? lengths[i % COLUMNS] : 1);
            if (!(fabsf(to[i] - from[i]) <= allowed)) fail_msg("trial %d: %g became %g", trial, from[i], to[i]);
        }
    }
    hg_arena_fini(&arena);
}

static void what_is_not_finite_spoils_its_own_block_only(void **state) {
    (void)state;
    const float odd[] = {NAN, -NAN, INFINITY, -INFINITY};
    const hg_wire_form form = hg_wire_form_of(HG_PRECISION_W8, ROWS, COLUMNS);
    for (size_t which = 0; which < HG_COUNT(odd); which++) {
        float from[COUNT] = {[70] = odd[which], [COLUMNS] = 3e38f, [COLUMNS + 1] = -3e38f, [2 * COLUMNS] = 1e-44f},
              to[COUNT];
        round_trip(&form, from, to);
        for (int i = 0; i < COUNT; i++) assert_int_equal(isfinite(to[i]) != 0, i < 64 || i >= 128);
    }
}

static void planes_are_zstd_frames_and_nothing_else_is_taken(void **state) {
    (void)state;
    enum { BYTES = 4096 };
    uint8_t data[BYTES], planes[BYTES], squeezed[BYTES], back[BYTES];
    hg_error err;
    for (size_t width = 1; width <= 4; width *= 2) {
        for (size_t i = 0; i < BYTES; i++) data[i] = (uint8_t)(i % width * 16 + i / width % 3);
        const size_t bytes = hg_squeeze(data, BYTES, width, planes, squeezed);
        assert_int_equal(ZSTD_decompress(back, BYTES, squeezed, bytes), BYTES);
        for (size_t i = 0; i < BYTES; i++) assert_int_equal(back[i % width * (BYTES / width) + i / width], data[i]);
        expect_ok(hg_unsqueeze(squeezed, bytes, width, planes, back, BYTES, &err), &err);
        assert_memory_equal(back, data, BYTES);
        expect_error(hg_unsqueeze(squeezed, bytes, width, planes, back, BYTES - 4, &err), HG_INVALID, &err,
                     "decompress");
        expect_error(hg_unsqueeze(squeezed, bytes - 1, width, planes, back, BYTES, &err), HG_INVALID, &err,
                     "decompress");
    }
    assert_int_equal(hg_squeeze("abcdefgh", 8, 4, planes, squeezed), 0);
}

typedef struct {
    hg_memory_budget budget;
    hg_arena arena;
    hg_device_list devices;
    hg_residents *residents;
    hg_berths berths;
    hg_visit visit;
    hg_error err;
} far_side;

static hg_status visit(far_side *self, const char *tenant, hg_visit_reader *read, const void *message, size_t bytes) {
    hg_arena_fini(&self->arena);
    void *body = memcpy(hg_arena_bytes(&self->arena, bytes, &self->err), message, bytes);
    self->visit = (hg_visit){&self->devices, self->residents, &self->berths, tenant,
                             1 << 20,        &self->arena,    body,          .body_bytes = bytes};
    hg_status status = read(&self->visit, &self->err);
    if (status == HG_OK && self->visit.work)
        status = self->visit.work(&self->visit, (uint64_t[HG_MAX_DEVICES]){0}, &self->err);
    hg_visit_fini(&self->visit);
    return status;
}

#define EXPECT_REFUSAL(read, message, change, words)                                                                   \
    do {                                                                                                               \
        __typeof__(message) bad = message;                                                                             \
        bad.head.change;                                                                                               \
        expect_error(visit(&self, "ada", read, &bad, sizeof bad), HG_INVALID, &self.err, words);                       \
    } while (0)

/* A convolution with one tap, y = 2 a + 3 b + 10, written out by hand. */
static void the_far_side_checks_every_message(void **state) {
    (void)state;
    far_side self = {{.limit_bytes = 64 << 20}, .arena.budget = &self.budget, .devices.count = 1};
    expect_ok(hg_cpu_open(&(hg_cpu_options){1, .budget = &self.budget}, self.devices.devices, &self.err), &self.err);
    expect_ok(hg_residents_create(&self.residents, &self.err), &self.err);
    struct {
        hg_piece_head head;
        float image[4];
    } piece = {{HG_REMOTE_MAGIC, 0, 16, 4}, {2, 3, 10, 1}};
    struct {
        hg_layer_head head;
        hg_digest digest;
    } layer = {{HG_REMOTE_MAGIC,
                HG_REMOTE_WINDOWED | HG_REMOTE_HAS_BIAS,
                HG_PRECISION_F32,
                HG_F32,
                1,
                1,
                2,
                {1, 1},
                {1, 1},
                .dilation = {1, 1}},
               hg_digest_of(piece.image, sizeof piece.image)};
    struct {
        hg_run_head head;
        float input[4];
    } run = {{HG_REMOTE_MAGIC, .layer = hg_digest_of(&layer, sizeof layer), 1, {1, 2}, {1, 2}}, {1, 1, -1, 5}};

    expect_error(visit(&self, "ada", hg_visit_read_run, &run, sizeof run), HG_NOT_FOUND, &self.err, "send it");
    expect_ok(visit(&self, "ada", hg_visit_read_piece, &piece, sizeof piece), &self.err);
    for (int is_owner = 0; is_owner < 2; is_owner++) {
        expect_ok(visit(&self, is_owner ? "ada" : "bob", hg_visit_read_layer, &layer, sizeof layer), &self.err);
        assert_int_equal(self.visit.layer_reply.is_made, is_owner);
    }
    expect_error(visit(&self, "bob", hg_visit_read_run, &run, sizeof run), HG_NOT_FOUND, &self.err, "send it");
    expect_ok(visit(&self, "ada", hg_visit_read_run, &run, sizeof run), &self.err);
    assert_memory_equal(self.visit.reply[1].iov_base, ((const float[]){15, 23}), 2 * sizeof(float));

    EXPECT_REFUSAL(hg_visit_read_piece, piece, magic = 0, "HGR1");
    EXPECT_REFUSAL(hg_visit_read_piece, piece, bytes = 20, "has 16 bytes");
    EXPECT_REFUSAL(hg_visit_read_piece, piece, bytes = 1u << 31, "up to");
    EXPECT_REFUSAL(hg_visit_read_piece, piece, flags = HG_REMOTE_SQUEEZED, "decompress");
    EXPECT_REFUSAL(hg_visit_read_layer, layer, precision = 99, "precision");
    EXPECT_REFUSAL(hg_visit_read_layer, layer, stride[1] = 0, "stride");
    EXPECT_REFUSAL(hg_visit_read_layer, layer, outputs = UINT32_MAX, "outputs");
    EXPECT_REFUSAL(hg_visit_read_layer, layer, outputs = 1 << 20, "digests");
    EXPECT_REFUSAL(hg_visit_read_layer, layer, channels = 3, "piece 0 has 16 bytes");
    EXPECT_REFUSAL(hg_visit_read_layer, layer, device[0] = 'x', "no device 'x'");
    EXPECT_REFUSAL(hg_visit_read_run, run, units = 0, "at least 1");
    EXPECT_REFUSAL(hg_visit_read_run, run, units = 2, "has 16 bytes, not 32");
    EXPECT_REFUSAL(hg_visit_read_run, run, output[0] = UINT32_MAX, "at most");
    EXPECT_REFUSAL(hg_visit_read_run, run, pad_before[0] = UINT32_MAX, "at most");
    EXPECT_REFUSAL(hg_visit_read_run, run, activation = HG_FN_ADD, "activation");
    run.head.flags = HG_REMOTE_CHECKED;
    expect_error(visit(&self, "ada", hg_visit_read_run, &run, sizeof run), HG_UNSUPPORTED, &self.err, "--verify");

    hg_residents_expire(self.residents, hg_now_ns());
    assert_int_equal(hg_residents_count(self.residents).count, 1);
    hg_berths_clear(&self.berths);
    hg_residents_destroy(self.residents);
    hg_arena_fini(&self.arena);
    assert_int_equal(hg_memory_used_bytes(&self.budget), 0);
    self.devices.devices[0]->ops->destroy(self.devices.devices[0]);
}

static void an_address_has_options(void **state) {
    (void)state;
    hg_remote_address address;
    hg_error err;
    setenv("HELMGEMM_REMOTE_KEY", "secret\n", 1);
    expect_ok(hg_remote_address_parse("https://far:1/a,device=cuda:1,compress=off,patience=0.5s", &address, &err),
              &err);
    assert_string_equal(address.url, "https://far:1/a");
    assert_string_equal(address.key, "secret");
    assert_string_equal(address.device, "cuda:1");
    assert_true(address.compression == HG_COMPRESS_NEVER && address.patience_ms == 500);
    static const char *const bad[][2] = {{",device=cpu", "the URL"},
                                         {"far:1,", "from 1 to"},
                                         {"far:1,speed=9", "speed: expected"},
                                         {"far:1,patience", "seconds"},
                                         {"far:1,patience=nan", "seconds"},
                                         {"far:1,compress=lots", "auto"},
                                         {"far:1,key-file=/dev/null", "the key"},
                                         {"http://me:key@far", "not in the URL"}};
    for (size_t i = 0; i < HG_COUNT(bad); i++)
        expect_error(hg_remote_address_parse(bad[i][0], &address, &err), HG_INVALID, &err, bad[i][1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_are_as_the_manual_says),
        cmocka_unit_test(rounding_is_within_half_a_step_and_keeps_zeros),
        cmocka_unit_test(what_is_not_finite_spoils_its_own_block_only),
        cmocka_unit_test(planes_are_zstd_frames_and_nothing_else_is_taken),
        cmocka_unit_test(the_far_side_checks_every_message),
        cmocka_unit_test(an_address_has_options),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

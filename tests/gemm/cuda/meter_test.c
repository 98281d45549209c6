/* A card's meter, on the stand-in's NVML: 70 W at rest, a limit of 700 W, and a counter that steps every 100 ms. */
#include <unistd.h>

#include "base/clock.h"
#include "gemm/cuda/meter.h"
#include "tests/gemm/cuda/settings.h"

enum { STEP_UJ = 7000000, STEP_US = 100000 };

static hg_meter *open_meter(const char *bus_id, const char *source, const char *note_words) {
    hg_meter *meter;
    hg_error err;
    expect_ok(hg_cuda_meter_create(bus_id, &meter, &err), &err);
    assert_string_equal(meter->source, source);
    if (!strstr(meter->note, note_words)) fail_msg("\"%s\" lacks \"%s\"", meter->note, note_words);
    return meter;
}

static uint64_t read_uj(hg_meter *meter) {
    uint64_t total_uj;
    hg_error err;
    expect_ok(meter->read(meter, &total_uj, &err), &err);
    return total_uj;
}

static void the_counter_is_read_in_microjoules_from_when_it_was_opened(void **state) {
    (void)state;
    standin_set("CARDS", "2");
    usleep(2 * STEP_US);
    const uint64_t before_ns = hg_now_ns();
    hg_meter *meter = open_meter("0000:02:00.0", "nvml", "whole board at 0000:02:00.0");
    assert_true(meter->idle_watts + meter->busy_watts == 700);
    usleep(STEP_US);
    const uint64_t total_uj = read_uj(meter), most_steps = (hg_now_ns() - before_ns) / 1000 / STEP_US + 1;
    assert_int_equal(total_uj % STEP_UJ, 0);
    assert_in_range(total_uj / STEP_UJ, 1, most_steps);
    hg_cuda_meter_destroy(meter);
}

static void a_failed_read_or_a_reset_is_a_gap_and_the_total_never_falls(void **state) {
    (void)state;
    uint64_t total_uj;
    hg_error err;
    standin_set("FAIL", "nvmlDeviceGetTotalEnergyConsumption:2");
    hg_meter *meter = open_meter("0000:01:00.0", "nvml", "NVML");
    usleep(STEP_US);
    expect_error(meter->read(meter, &total_uj, &err), HG_DEVICE, &err, "GPU is lost");
    const uint64_t before_uj = read_uj(meter);
    assert_true(before_uj >= STEP_UJ);
    standin_set("FAIL", "");
    expect_error(meter->read(meter, &total_uj, &err), HG_DEVICE, &err, "was reset");
    usleep(STEP_US);
    assert_true(read_uj(meter) >= before_uj + STEP_UJ);
    hg_cuda_meter_destroy(meter);
}

static void the_model_says_why_it_stands_in(void **state) {
    (void)state;
    hg_cuda_meter_destroy(open_meter("0000:09:00.0", "model", "NVML has no card at 0000:09:00.0"));
    standin_set("MISSING", "nvml");
    hg_cuda_meter_destroy(open_meter("0000:01:00.0", "model", "libnvidia-ml.so.1"));
    standin_set("MISSING", "driver");
    hg_cuda_meter_destroy(open_meter("0000:01:00.0", "model", "Driver Not Loaded"));
    standin_set("MISSING", "counter");
    hg_cuda_meter_destroy(open_meter("0000:01:00.0", "model", "to 700 W: NVML has no energy counter: Not Supported"));
    assert_int_equal(standin_count().refusals, 0);
}

/* The total must be `watts` for as long as the meter has been open, and `extra_uj` on top. */
static void expect_draw(hg_meter *meter, uint64_t before_open_ns, uint64_t after_open_ns, int watts, int extra_uj) {
    const uint64_t least_ns = hg_now_ns() - after_open_ns, total_uj = read_uj(meter);
    const uint64_t most_ns = hg_now_ns() - before_open_ns;
    assert_in_range(total_uj, least_ns * watts / 1000 + extra_uj - 1, most_ns * watts / 1000 + extra_uj);
}

static void the_model_charges_busy_time_up_to_the_power_limit(void **state) {
    (void)state;
    standin_set("MISSING", "nvml"); /* so a typical card: 50 W at rest, and 300 W at most */
    const uint64_t before_ns = hg_now_ns();
    hg_meter *meter = open_meter("0000:01:00.0", "model", "50 to 300 W");
    const uint64_t after_ns = hg_now_ns();
    usleep(20000);
    expect_draw(meter, before_ns, after_ns, 50, 0);
    hg_cuda_meter_add_busy(meter, 10000000);
    expect_draw(meter, before_ns, after_ns, 50, 2500000);
    hg_cuda_meter_add_busy(meter, UINT64_C(1) << 50);
    expect_draw(meter, before_ns, after_ns, 300, 0);
    hg_cuda_meter_destroy(meter);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        standin_test(the_counter_is_read_in_microjoules_from_when_it_was_opened),
        standin_test(a_failed_read_or_a_reset_is_a_gap_and_the_total_never_falls),
        standin_test(the_model_says_why_it_stands_in),
        standin_test(the_model_charges_busy_time_up_to_the_power_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

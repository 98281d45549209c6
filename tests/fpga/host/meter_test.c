/* A card's meter, on a made-up folder of sysfs. */
#include <unistd.h>

#include "fpga/host/meter.h"
#include "tests/scratch.h"

#define POWER "0000:3b:00.1/hwmon/hwmon7/power1_input"

static const uint64_t second_ns = 1000000000;

static void open_meter(hg_fpga_meter *meter, const char *root) {
    hg_fpga_meter_init(meter, scratch_join(root, "0000:3b:00.1").text);
}

static uint64_t sample_after(hg_fpga_meter *meter, uint64_t elapsed_ns) {
    hg_error err;
    uint64_t total_uj = 0;
    expect_ok(hg_fpga_meter_sample(meter, meter->last_ns + elapsed_ns, &total_uj, &err), &err);
    return total_uj;
}

static void power_is_integrated_over_time(void **state) {
    scratch_write(*state, "0000:3b:00.1/hwmon/hwmon6/temp1_input", "41000\n");
    scratch_write(*state, POWER, "20000000\n");
    hg_fpga_meter meter;
    open_meter(&meter, *state);
    assert_string_equal(meter.base.source, "hwmon");
    assert_string_equal(meter.base.name, "hwmon:0000:3b:00.1");
    assert_int_equal(sample_after(&meter, 2 * second_ns), 40000000);
    scratch_write(*state, POWER, "60000000\n");
    assert_int_equal(sample_after(&meter, second_ns / 2), 60000000);
    scratch_write(*state, POWER, "60000000");
    assert_int_equal(sample_after(&meter, 3600 * second_ns), 60000000 + 3600 * UINT64_C(60000000));
}

static void a_bad_reading_is_an_error_and_its_time_counts_for_nothing(void **state) {
    static const char *const bad[][2] = {{"", "not hold a number"},
                                         {"N/A\n", "not hold a number"},
                                         {"-5\n", "not hold a number"},
                                         {"25 W\n", "not hold a number"},
                                         {"0\n", "says 0 W"},
                                         {"4294967295\n", "no card draws"},
                                         {"99999999999999999999999\n", "no card draws"}};
    scratch_write(*state, POWER, "30000000\n");
    hg_fpga_meter meter;
    open_meter(&meter, *state);
    assert_int_equal(sample_after(&meter, second_ns), 30000000);
    hg_error err;
    uint64_t total_uj;
    for (size_t i = 0; i < HG_COUNT(bad); i++) {
        scratch_write(*state, POWER, bad[i][0]);
        expect_error(meter.base.read(&meter.base, &total_uj, &err), HG_IO, &err, bad[i][1]);
    }
    const scratch_path path = scratch_join(*state, POWER);
    assert_int_equal(unlink(path.text), 0);
    expect_error(meter.base.read(&meter.base, &total_uj, &err), HG_IO, &err, "No such file");
    assert_int_equal(mkdir(path.text, 0700), 0);
    expect_error(meter.base.read(&meter.base, &total_uj, &err), HG_IO, &err, "Is a directory");
    assert_int_equal(rmdir(path.text), 0);

    scratch_write(*state, POWER, "10000000\n");
    assert_int_equal(sample_after(&meter, 100 * second_ns), 30000000);
    assert_int_equal(sample_after(&meter, second_ns), 40000000);
}

static void a_model_stands_in_where_there_is_no_power_to_read(void **state) {
    hg_fpga_meter meter;
    open_meter(&meter, *state);
    assert_string_equal(meter.base.source, "model");
    assert_non_null(strstr(meter.base.note, "no hwmon power file"));
    scratch_write(*state, POWER, "0\n");
    open_meter(&meter, *state);
    assert_string_equal(meter.base.source, "model");
    assert_true(meter.base.idle_watts > 0 && meter.base.busy_watts > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(power_is_integrated_over_time),
                                       scratch_test(a_bad_reading_is_an_error_and_its_time_counts_for_nothing),
                                       scratch_test(a_model_stands_in_where_there_is_no_power_to_read)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

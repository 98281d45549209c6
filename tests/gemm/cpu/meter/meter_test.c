/* The CPU's meter, over made-up powercap folders. */
#include <inttypes.h>
#include <math.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include "base/clock.h"
#include "gemm/cpu/meter.h"
#include "tests/scratch.h"

/* What Intel's package counters show as max_energy_range_uj. */
#define RANGE_UJ UINT64_C(262143328850)
enum { NOBODY = 65534 };

static void write_field(const char *folder, const char *zone, const char *field, const char *text) {
    scratch_write(folder, scratch_join(zone, field).text, text);
}

static void write_number(const char *folder, const char *zone, const char *field, uint64_t number) {
    char text[32];
    snprintf(text, sizeof text, "%" PRIu64 "\n", number);
    write_field(folder, zone, field, text);
}

static void set_counter(const char *folder, const char *zone, uint64_t energy_uj) {
    write_number(folder, zone, "energy_uj", energy_uj);
}

static void add_zone(const char *folder, const char *zone, const char *name_line, uint64_t energy_uj) {
    write_field(folder, zone, "name", name_line);
    write_number(folder, zone, "max_energy_range_uj", RANGE_UJ);
    set_counter(folder, zone, energy_uj);
}

static hg_meter *open_meter(hg_cpu_meter_options options, const char *source) {
    hg_meter *meter;
    hg_error err;
    expect_ok(hg_cpu_meter_create(&options, &meter, &err), &err);
    assert_string_equal(meter->source, source);
    return meter;
}

static hg_meter *open_folder(const char *folder, const char *source) {
    return open_meter((hg_cpu_meter_options){.powercap_folder = folder, .threads = 1}, source);
}

static uint64_t read_uj(hg_meter *meter) {
    uint64_t total_uj;
    hg_error err;
    expect_ok(meter->read(meter, &total_uj, &err), &err);
    return total_uj;
}

static void expect_gap(hg_meter *meter, const char *words) {
    uint64_t total_uj;
    hg_error err;
    expect_error(meter->read(meter, &total_uj, &err), HG_IO, &err, words);
}

static void expect_model(hg_meter *meter, const char *words) {
    if (!strstr(meter->note, words)) fail_msg("\"%s\" lacks \"%s\"", meter->note, words);
    hg_cpu_meter_destroy(meter);
}

static void each_joule_is_counted_once(void **state) {
    static const char *const zones[][2] = {
        {"intel-rapl:0", "package-0\n"}, {"intel-rapl:0:2", "dram\n"},         {"intel-rapl:1", "package-1\n"},
        {"intel-rapl:1:0", "dram\n"},    {"intel-rapl:0:0", "core\n"},         {"intel-rapl:0:1", "uncore\n"},
        {"intel-rapl:2", "psys\n"},      {"intel-rapl-mmio:0", "package-0\n"}, {"intel-rapl-mmio:0:0", "dram\n"}};
    scratch_write(*state, "intel-rapl/enabled", "1\n");
    for (size_t i = 0; i < HG_COUNT(zones); i++) add_zone(*state, zones[i][0], zones[i][1], 5000);
    hg_meter *meter = open_folder(*state, "rapl");
    assert_int_equal(read_uj(meter), 0);
    for (size_t i = 0; i < HG_COUNT(zones); i++) set_counter(*state, zones[i][0], 5000 + (1u << i));
    assert_int_equal(read_uj(meter), 0xf);
    hg_cpu_meter_destroy(meter);
}

static void dies_count_unless_they_repeat_their_socket(void **state) {
    add_zone(*state, "intel-rapl:0", "package-0-die-0\n", 700);
    add_zone(*state, "intel-rapl:1", "package-0-die-1\n", 700);
    add_zone(*state, "intel-rapl:2", "package-1-die-0\n", 700);
    add_zone(*state, "intel-rapl:3", "package-1-die-1\n", 900);
    hg_meter *meter = open_folder(*state, "rapl");
    set_counter(*state, "intel-rapl:0", 701);
    set_counter(*state, "intel-rapl:1", 701);
    set_counter(*state, "intel-rapl:2", 710);
    set_counter(*state, "intel-rapl:3", 1000);
    assert_int_equal(read_uj(meter), 111);
    hg_cpu_meter_destroy(meter);
}

static void the_total_goes_on_across_wraps(void **state) {
    enum { SHORT_RANGE_UJ = 1000 };
    add_zone(*state, "intel-rapl:0", "package-0\n", SHORT_RANGE_UJ - 30);
    write_number(*state, "intel-rapl:0", "max_energy_range_uj", SHORT_RANGE_UJ);
    hg_meter *meter = open_folder(*state, "rapl");
    for (uint64_t lap = 0; lap < 3; lap++) {
        set_counter(*state, "intel-rapl:0", 70);
        assert_int_equal(read_uj(meter), lap * SHORT_RANGE_UJ + 100);
        set_counter(*state, "intel-rapl:0", SHORT_RANGE_UJ - 30);
        assert_int_equal(read_uj(meter), (lap + 1) * SHORT_RANGE_UJ);
    }
    hg_cpu_meter_destroy(meter);
}

static void a_reset_or_a_failed_read_is_a_gap(void **state) {
    add_zone(*state, "intel-rapl:0", "package-0\n", 9000000);
    add_zone(*state, "intel-rapl:0:0", "dram\n", 100);
    hg_meter *meter = open_folder(*state, "rapl");
    set_counter(*state, "intel-rapl:0", 40);
    set_counter(*state, "intel-rapl:0:0", 101);
    expect_gap(meter, "package-0 was reset");
    set_counter(*state, "intel-rapl:0", 60);
    assert_int_equal(read_uj(meter), 21);
    write_field(*state, "intel-rapl:0:0", "energy_uj", "");
    expect_gap(meter, "dram cannot be read");
    set_counter(*state, "intel-rapl:0:0", 401);
    assert_int_equal(read_uj(meter), 321);
    set_counter(*state, "intel-rapl:0", RANGE_UJ / 2);
    expect_gap(meter, "package-0 was reset");
    assert_int_equal(unlink(scratch_join(*state, "intel-rapl:0/energy_uj").text), 0);
    expect_gap(meter, "package-0 cannot be read");
    set_counter(*state, "intel-rapl:0", RANGE_UJ / 2 + 4);
    set_counter(*state, "intel-rapl:0:0", 402);
    assert_int_equal(read_uj(meter), 326);
    usleep(600000);
    set_counter(*state, "intel-rapl:0", RANGE_UJ / 2 + 5);
    expect_gap(meter, "dram has stopped");
    hg_cpu_meter_destroy(meter);
}

static void the_model_says_why_it_stands_in(void **state) {
    expect_model(open_folder(*state, "model"), "no RAPL counter in /");
    add_zone(*state, "intel-rapl:0", "package-0\n", 0);
    expect_model(open_folder(*state, "model"), "no RAPL counter");
    add_zone(*state, "intel-rapl:0:0", "dram\n", 5);
    expect_model(open_folder(*state, "model"), "no RAPL counter");
    set_counter(*state, "intel-rapl:0", 5);
    write_field(*state, "intel-rapl:0:0", "energy_uj", "n/a\n");
    expect_model(open_folder(*state, "model"), "energy_uj gives no number");
}

static void a_counter_for_root_only_says_how_to_grant_access(void **state) {
    add_zone(*state, "intel-rapl:0", "package-0\n", 5);
    const struct {
        const char *name;
        mode_t mode;
    } modes[] = {{"", 0755},
                 {"intel-rapl:0", 0755},
                 {"intel-rapl:0/name", 0444},
                 {"intel-rapl:0/max_energy_range_uj", 0444},
                 {"intel-rapl:0/energy_uj", 0}};
    for (size_t i = 0; i < HG_COUNT(modes); i++)
        assert_int_equal(chmod(scratch_join(*state, modes[i].name).text, modes[i].mode), 0);
    setfsuid(NOBODY); /* root would read it all the same */
    hg_meter *meter;
    hg_error err;
    hg_status status = hg_cpu_meter_create(&(hg_cpu_meter_options){.powercap_folder = *state}, &meter, &err);
    setfsuid(geteuid());
    expect_ok(status, &err);
    expect_model(meter, "let this user read energy_uj");
}

typedef struct {
    uint64_t wall_ns, cpu_ns;
} moment;

static moment now(void) { return (moment){hg_now_ns(), hg_clock_ns(CLOCK_PROCESS_CPUTIME_ID)}; }

/* Four threads idle at 2 W each, and a busy one draws 98 W more. */
static uint64_t modelled_uj(moment from, moment to) {
    return (8 * (to.wall_ns - from.wall_ns) + 98 * (to.cpu_ns - from.cpu_ns)) / 1000;
}

static void the_model_charges_wall_time_and_cpu_time(void **state) {
    hg_cpu_meter_options options = {.powercap_folder = *state, .threads = 4, .idle_watts = 2, .full_watts = 100};
    const moment before_open = now();
    hg_meter *meter = open_meter(options, "model");
    const moment after_open = now();
    assert_true(meter->idle_watts == 8 && meter->busy_watts == 98);
    usleep(20000);
    for (uint64_t until_ns = now().cpu_ns + 10000000; now().cpu_ns < until_ns;) continue;
    const moment before_read = now();
    const uint64_t total_uj = read_uj(meter);
    assert_in_range(total_uj, modelled_uj(after_open, before_read), modelled_uj(before_open, now()));
    expect_model(meter, "2 to 100 W a thread (as set)");
}

static void watts_follow_the_cpus_family(void **state) {
    static const struct {
        unsigned signature;
        const char *words;
    } cpus[] = {
        {0x306f2, "1.86 to 5.6 W a thread (Haswell)"},
        {0x406f1, "0.71 to 3.69 W a thread (Broadwell)"},
        {0x50654, "0.61 to 4.1 W a thread (Skylake)"},
        {0x50657, "0.69 to 4.06 W a thread (Cascade Lake)"},
        {0x606a6, "0.77 to 3.76 W a thread (Ice Lake)"},
        {0x806f8, "1.04 to 4.16 W a thread (Sapphire Rapids)"},
        {0xc06f2, "0.81 to 4.48 W a thread (Emerald Rapids)"},
        {0xa06d1, "0.58 to 2.53 W a thread (Granite Rapids)"},
        {0x800f12, "0.85 to 2.6 W a thread (EPYC Naples)"},
        {0x830f10, "0.47 to 1.69 W a thread (EPYC Rome)"},
        {0xa00f11, "0.46 to 1.96 W a thread (EPYC Milan)"},
        {0xa10f11, "0.74 to 2.28 W a thread (EPYC Genoa)"},
        {0xb00f21, "0.23 to 1.32 W a thread (EPYC Turin)"},
        {0x906ea, "0.74 to 3.5 W a thread (a typical server)"}, /* a desktop's Coffee Lake */
    };
    for (size_t i = 0; i < HG_COUNT(cpus); i++) {
        hg_cpu_meter_options options = {.powercap_folder = *state, .signature = cpus[i].signature, .threads = 1};
        expect_model(open_meter(options, "model"), cpus[i].words);
    }
}

static void impossible_watts_are_refused(void **state) {
    (void)state;
    const double pairs[][2] = {{5, 5}, {-1, 4}, {NAN, 4}, {1, INFINITY}, {0, 0.01}};
    for (size_t i = 0; i < HG_COUNT(pairs); i++) {
        hg_cpu_meter_options options = {.threads = 1, .idle_watts = pairs[i][0], .full_watts = pairs[i][1]};
        hg_meter *meter;
        hg_error err;
        expect_error(hg_cpu_meter_create(&options, &meter, &err), HG_INVALID, &err, "below its full watts");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(each_joule_is_counted_once),
        scratch_test(dies_count_unless_they_repeat_their_socket),
        scratch_test(the_total_goes_on_across_wraps),
        scratch_test(a_reset_or_a_failed_read_is_a_gap),
        scratch_test(the_model_says_why_it_stands_in),
        scratch_test(a_counter_for_root_only_says_how_to_grant_access),
        scratch_test(the_model_charges_wall_time_and_cpu_time),
        scratch_test(watts_follow_the_cpus_family),
        cmocka_unit_test(impossible_watts_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

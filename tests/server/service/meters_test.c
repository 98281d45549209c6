/* Pricing busy time, with counters and a /proc/stat that the test moves by hand. */
#include <unistd.h>

#include "server/meters.h"
#include "tests/scratch.h"

enum { CPU, CARD, SECOND_NS = 1000000000 };

typedef struct {
    hg_meter base;
    uint64_t total_uj;
    bool is_broken;
    int read_count;
} counter;

typedef struct {
    const char *root;
    counter counters[2];
    hg_device devices[2];
    hg_device_list list;
    hg_meters *meters;
    uint64_t now_ns;
    long host_busy_seconds;
} rig;

static hg_status read_counter(hg_meter *meter, uint64_t *total_uj, hg_error *err) {
    counter *self = (counter *)meter;
    self->read_count++;
    *total_uj = self->total_uj;
    return self->is_broken ? hg_fail(err, HG_DEVICE, "the counter is gone") : HG_OK;
}

static void pass_second(rig *self, int cpu_joules, int card_joules, int host_busy_seconds) {
    self->counters[CPU].total_uj += cpu_joules * UINT64_C(1000000);
    self->counters[CARD].total_uj += card_joules * UINT64_C(1000000);
    self->host_busy_seconds += host_busy_seconds;
    self->now_ns += SECOND_NS;
    char stat[128];
    long half_ticks = self->host_busy_seconds * sysconf(_SC_CLK_TCK) / 2, idle_ticks = (long)(self->now_ns / 1000);
    snprintf(stat, sizeof stat, "cpu  %ld 0 %ld %ld %ld 0 0 0 0 0\n", half_ticks, half_ticks, idle_ticks, idle_ticks);
    scratch_write(self->root, "proc/stat", stat);
    hg_meters_sample(self->meters, self->now_ns);
}

/* Both have been at rest for a while: the CPU at 20 W and the card at 100 W. */
static void rig_init(rig *self, const char *root, const char *cpu_source) {
    *self = (rig){
        .root = root,
        .counters = {{.base = {read_counter, cpu_source, 10, 2, ""}}, {.base = {read_counter, "nvml", 50, 250, ""}}},
        .devices = {{.name = "cpu", .is_host = true, .meter = &self->counters[CPU].base},
                    {.name = "cuda:0", .meter = &self->counters[CARD].base}},
        .list = {2, {&self->devices[CPU], &self->devices[CARD]}},
    };
    hg_error err;
    expect_ok(hg_meters_create(&self->list, root, &self->meters, &err), &err);
    for (int i = 0; i < 3; i++) pass_second(self, 20, 100, 0);
}

static hg_ledger_row charge(rig *self, uint64_t cpu_ms, uint64_t card_ms) {
    hg_ledger_row row = {.energy_source = HG_MODELLED_SOURCE};
    hg_meters_charge(self->meters, (uint64_t[HG_MAX_DEVICES]){cpu_ms * 1000000, card_ms * 1000000}, &row);
    return row;
}

static void expect_charge(hg_ledger_row row, int64_t energy_uj, const char *source) {
    assert_in_range(row.energy_uj, energy_uj, energy_uj + 2); /* each device's part is rounded up */
    assert_string_equal(row.energy_source, source);
}

static void a_figure_is_modelled_until_the_counter_has_seen_work(void **state) {
    rig self;
    rig_init(&self, *state, "model");
    expect_charge(charge(&self, 3, 0), 6000, "model");
    expect_charge(charge(&self, 0, 500), 125000000, "model");
    pass_second(&self, 20, 300, 0);
    int read_count = self.counters[CARD].read_count;
    expect_charge(charge(&self, 0, 1), 400000, "nvml");
    expect_charge(charge(&self, 1, 1), 402000, "model+nvml");
    assert_int_equal(self.counters[CARD].read_count, read_count);
    assert_int_equal(self.counters[CPU].read_count, 0);
    hg_meters_destroy(self.meters);
}

static void the_neighbours_energy_is_not_claimed(void **state) {
    rig self;
    rig_init(&self, *state, "rapl");
    charge(&self, 1000, 0);
    pass_second(&self, 20 + 8 * 5, 100, 8);
    expect_charge(charge(&self, 1000, 0), 5000000, "rapl");
    hg_meters_destroy(self.meters);
}

static void a_long_run_is_not_taken_for_rest(void **state) {
    rig self;
    rig_init(&self, *state, "model");
    hg_meters_count_runs(self.meters, 1 << CARD, 1);
    for (int i = 0; i < 3; i++) pass_second(&self, 20, 500, 0);
    charge(&self, 0, 3000);
    hg_meters_count_runs(self.meters, 1 << CARD, -1);
    pass_second(&self, 20, 100, 0);
    expect_charge(charge(&self, 0, 1), 400000, "nvml");
    hg_meters_destroy(self.meters);
}

static void a_failed_read_is_a_gap_and_never_a_zero(void **state) {
    rig self;
    rig_init(&self, *state, "model");
    charge(&self, 0, 1000);
    pass_second(&self, 20, 500, 0);
    self.counters[CARD].is_broken = true;
    pass_second(&self, 20, 9999, 0);
    expect_charge(charge(&self, 0, 1000), 400000000, "model");
    self.counters[CARD].is_broken = false;
    pass_second(&self, 20, 9999, 0);
    charge(&self, 0, 1000);
    pass_second(&self, 20, 500, 0);
    expect_charge(charge(&self, 0, 1), 400000, "nvml");
    hg_meters_destroy(self.meters);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_figure_is_modelled_until_the_counter_has_seen_work),
        scratch_test(the_neighbours_energy_is_not_claimed),
        scratch_test(a_long_run_is_not_taken_for_rest),
        scratch_test(a_failed_read_is_a_gap_and_never_a_zero),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* From meters to windows, with counters and a /proc/stat that the test moves by hand. */
#include <unistd.h>

#include "gemm/cpu/device.h"
#include "server/meters.h"
#include "tests/scratch.h"

enum { CPU, CARD };

typedef struct {
    hg_meter base;
    uint64_t total_uj;
    int reads_to_step; /* it gains 1 J after so many */
    bool is_broken;
} counter;

typedef struct {
    counter card_counter;
    hg_device card;
    hg_device_list list;
    hg_meters *meters;
    hg_meter_window metered[2], gaps[2];
} rig;

static hg_status read_counter(hg_meter *meter, uint64_t *total_uj, hg_error *err) {
    counter *self = (counter *)meter;
    if (--self->reads_to_step == 0) self->total_uj += 1000000;
    *total_uj = self->total_uj;
    return self->is_broken ? hg_fail(err, HG_DEVICE, "the counter is gone") : HG_OK;
}

static void add_up(void *context, const hg_closing *closing) {
    rig *self = context;
    const hg_meter_window *window = &closing->window;
    hg_meter_window *total = &(window->is_gap ? self->gaps : self->metered)[window->meter];
    total->duration_us += window->duration_us;
    total->meter_uj += window->meter_uj;
    total->server_uj += window->server_uj;
    total->other_uj += window->other_uj;
}

static void set_host(const char *root, const char *energy_uj, const char *stat) {
    scratch_write(root, "intel-rapl:0/energy_uj", energy_uj);
    scratch_write(root, "proc/stat", stat);
}

static void rig_init(rig *self, const char *root) {
    *self = (rig){.card_counter = {.base = {read_counter, "nvml", 50, 250, .is_stepped = true}},
                  .card = {.name = "cuda:0", .meter = &self->card_counter.base},
                  .list = {2, {NULL, &self->card}}};
    scratch_write(root, "intel-rapl:0/name", "package-0\n");
    scratch_write(root, "intel-rapl:0/max_energy_range_uj", "262143328850\n");
    scratch_write(root, "proc/sys/kernel/random/boot_id", "b007\n");
    set_host(root, "1\n", "cpu  1 0 0 0 0 0 0 0 0 0\n");
    hg_error err;
    expect_ok(hg_cpu_open(&(hg_cpu_options){.threads = 1, .powercap_folder = root}, &self->list.devices[CPU], &err),
              &err);
    hg_meter_options options = {root, {{"cpu", 1e-9}}, 1};
    expect_ok(hg_meters_create(&self->list, &options, &self->meters, &err), &err);
    expect_ok(hg_meters_open(self->meters, NULL, add_up, self, &err), &err);
}

static void rig_fini(rig *self) {
    hg_meters_destroy(self->meters);
    self->list.devices[CPU]->ops->destroy(self->list.devices[CPU]);
}

static void other_processes_keep_their_part_of_the_host(void **state) {
    rig self;
    rig_init(&self, *state);
    const hg_meter_identity *identities = hg_meters_identities(self.meters);
    assert_string_equal(identities[CPU].host_id, "b007");
    assert_string_equal(identities[CPU].name, "rapl:cpu");
    set_host(*state, "100000001\n", "cpu  50001 0 50000 9999999 9999999 0 0 0 0 0\n");
    self.card_counter.reads_to_step = 2;
    rig_fini(&self);
    assert_int_equal(self.metered[CPU].meter_uj, 100000000);
    assert_in_range(self.metered[CPU].other_uj, 99900000, 99999999); /* they had 1,000 s, and we under one */
}

static void a_stepped_counter_is_read_as_it_steps(void **state) {
    rig self;
    rig_init(&self, *state);
    self.card_counter.reads_to_step = 5;
    rig_fini(&self);
    assert_int_equal(self.metered[CARD].meter_uj, 1000000);
    assert_int_equal(self.gaps[CARD].duration_us, 0);
}

static void expect_only_modelled_gaps(rig *self) {
    rig_fini(self);
    assert_int_equal(self->metered[CARD].duration_us, 0);
    assert_true(self->gaps[CARD].duration_us > 0);
    assert_float_equal((double)self->gaps[CARD].meter_uj / self->gaps[CARD].duration_us, 50, 0.5);
}

static void a_counter_that_stops_is_a_gap(void **state) {
    rig self;
    rig_init(&self, *state);
    expect_only_modelled_gaps(&self);
}

static void a_failed_read_is_a_gap_and_so_is_the_window_after_it(void **state) {
    rig self;
    rig_init(&self, *state);
    self.card_counter.is_broken = true;
    hg_meters_sample(self.meters);
    self.card_counter = (counter){self.card_counter.base, .total_uj = 999000000, .reads_to_step = 2};
    expect_only_modelled_gaps(&self);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(other_processes_keep_their_part_of_the_host),
        scratch_test(a_stepped_counter_is_read_as_it_steps),
        scratch_test(a_counter_that_stops_is_a_gap),
        scratch_test(a_failed_read_is_a_gap_and_so_is_the_window_after_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

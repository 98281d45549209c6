/* The accounts under a clock and meters that the test moves. Every closing is checked as it comes. */
#include <stdio.h>

#include "base/mix.h"
#include "store/accounts/books.h"
#include "tests/check.h"

enum { CPU, CARD, SIMULATED, METERS };
enum { MAX_REQUESTS = 600, DEPLOYMENTS = 3, LAYERS = 4, JOULE = 1000 * 1000 };
#define MS UINT64_C(1000000)

typedef struct {
    hg_ledger_row row;
    hg_tab *tab;
    bool is_released;
    int final_count;
    int64_t windows_uj, energy_uj[METERS], modelled_uj, busy_ns, decode_uj;
} request;

typedef struct {
    hg_accounts *accounts;
    hg_deployment *deployments[DEPLOYMENTS];
    uint64_t now_ns, random;
    int64_t clock_offset_us;
    request requests[MAX_REQUESTS];
    size_t window_count;
    hg_meter_window totals[METERS];
    int64_t counted_uj[METERS], layer_uj[LAYERS];
} world;

static const hg_meter_identity meters[METERS] = {{"h", "h", "rapl", "cpu", "rapl"},
                                                 {"h", "h", "nvml:1", "cuda:0", "nvml"},
                                                 {"h", "h", "simulated", "fpga:0", HG_SOURCE_SIMULATED}};
static const char *const layer_names[LAYERS] = {"0", "1", "2", "3"};

static int64_t take_settlement(world *self, const hg_settlement *settlement) {
    request *owner = &self->requests[strtol(settlement->id, NULL, 10)];
    assert_int_equal(owner->final_count, 0);
    assert_true(settlement->window_uj >= 0 && (owner->is_released || !settlement->is_final));
    owner->final_count += settlement->is_final;
    owner->windows_uj += settlement->window_uj;
    owner->decode_uj = settlement->decode_uj;
    owner->modelled_uj = owner->busy_ns = 0;
    int64_t total_uj = 0;
    for (const hg_share *share = settlement->shares; share < settlement->shares + settlement->share_count; share++) {
        total_uj += owner->energy_uj[share->meter] = share->energy_uj;
        owner->modelled_uj += share->modelled_uj;
        owner->busy_ns += share->busy_ns;
    }
    assert_int_equal(total_uj, owner->windows_uj);
    assert_in_range(settlement->decode_uj, 0, total_uj);
    return settlement->window_uj;
}

static void take_closing(void *context, const hg_closing *closing) {
    world *self = context;
    const hg_meter_window *window = &closing->window;
    assert_true((window->requests_uj | window->idle_uj | window->server_uj | window->other_uj) >= 0);
    assert_int_equal(window->requests_uj + window->idle_uj + window->server_uj + window->other_uj, window->meter_uj);
    int64_t settled_uj = 0, layers_uj = 0;
    for (size_t i = 0; i < closing->settlement_count; i++)
        settled_uj += take_settlement(self, &closing->settlements[i]);
    for (const hg_layer_share *layer = closing->layers; layer != closing->layers + closing->layer_count; layer++) {
        layers_uj += layer->energy_uj;
        if (*layer->layer) self->layer_uj[*layer->layer - '0'] += layer->energy_uj;
    }
    assert_int_equal(settled_uj, window->requests_uj);
    assert_int_equal(layers_uj, window->requests_uj);

    hg_meter_window *total = &self->totals[window->meter];
    total->duration_us += window->duration_us;
    total->meter_uj += window->is_gap ? 0 : window->meter_uj;
    total->requests_uj += window->requests_uj;
    total->idle_uj += window->idle_uj;
    total->server_uj += window->server_uj;
    self->window_count++;
}

/* The CPU rests at 20 W, and the card at 70 W. */
static int world_create(void **state) {
    static const hg_tariff tariffs[METERS] = {
        {20, 5, .is_rest_given = true}, {70, 500, 500, .is_rest_given = true}, {0, 40, .max_busy_watts = 40}};
    world *self = *state = calloc(1, sizeof *self);
    hg_error err;
    expect_ok(hg_accounts_create(&(hg_accounts_options){meters, tariffs, METERS, 0, 0, take_closing, .context = self},
                                 &self->accounts, &err),
              &err);
    for (int i = 0; i < DEPLOYMENTS; i++) self->deployments[i] = hg_accounts_add_deployment(self->accounts, "m", "p");
    for (int i = 0; i < MAX_REQUESTS; i++) {
        self->requests[i].row = (hg_ledger_row){.model = "m", .route = "/"};
        snprintf(self->requests[i].row.id, HG_ROW_ID_BYTES, "%d", i);
    }
    return 0;
}

static int world_destroy(void **state) {
    hg_accounts_destroy(((world *)*state)->accounts);
    free(*state);
    return 0;
}

static void read_meter(world *self, size_t meter, hg_meter_reading reading) {
    reading.time_ns = self->now_ns;
    reading.time_us = (int64_t)(self->now_ns / 1000) + self->clock_offset_us;
    reading.has_energy = reading.energy_uj > 0;
    reading.has_cpu_times = meter == CPU;
    self->counted_uj[meter] += reading.energy_uj;
    assert_true(hg_accounts_read(self->accounts, meter, &reading));
}

static void pass_second(world *self, size_t meter, int64_t joules) {
    self->now_ns += 1000 * MS;
    read_meter(self, meter, (hg_meter_reading){.energy_uj = joules * JOULE});
}

static void begin(world *self, hg_run *run, size_t deployment, uint32_t meter_set) {
    *run = (hg_run){self->deployments[deployment], meter_set, .start_ns = self->now_ns};
    hg_accounts_begin_run(self->accounts, run);
}

static void charge(world *self, hg_run *run, size_t index, size_t meter, uint64_t busy_ns, double decode_share) {
    hg_charge part = {&self->requests[index].tab, &self->requests[index].row, .decode_share = decode_share};
    part.busy_ns[meter] = busy_ns;
    hg_accounts_charge(self->accounts, run, &part);
}

static void release(world *self, size_t index) {
    self->requests[index].is_released = true;
    hg_accounts_release(self->accounts, self->requests[index].tab);
}

static void overlapping_requests_share_the_card_and_its_layers(void **state) {
    world *self = *state;
    hg_run run;
    begin(self, &run, 0, 1 << CARD);
    run.end_ns = 1000 * MS;
    charge(self, &run, 0, CARD, 900 * MS, 0);
    charge(self, &run, 1, CARD, 600 * MS, 0.25);
    const hg_layer_weight weights[] = {{0, CARD, "0", "bf16", 10}, {1, CARD, "1", "f32", 20}, {2, CPU, "2", "f32", 99}};
    hg_accounts_weigh_layers(self->accounts, run.deployment, weights, HG_COUNT(weights));
    hg_accounts_end_run(self->accounts, &run);
    assert_string_equal(self->requests[0].row.energy_source, "model");
    release(self, 0);
    pass_second(self, CARD, 370);
    assert_int_equal(self->requests[0].energy_uj[CARD], 180 * JOULE);
    assert_int_equal(self->requests[1].energy_uj[CARD], 120 * JOULE);
    assert_int_equal(self->requests[1].decode_uj, 30 * JOULE);
    assert_memory_equal(self->layer_uj, ((int64_t[LAYERS]){100 * (int64_t)JOULE, 200 * (int64_t)JOULE}),
                        sizeof self->layer_uj);
    assert_true(self->requests[0].final_count == 1 && self->requests[1].final_count == 0);

    begin(self, &run, 0, 1 << CARD);
    charge(self, &run, 2, CARD, MS, 0);
    hg_accounts_end_run(self->accounts, &run);
    assert_string_equal(self->requests[2].row.energy_source, "nvml");
    assert_int_equal(self->requests[2].row.energy_uj, 250000); /* 300 W, and half of the third that was lost */
    release(self, 1);
    release(self, 2);
    pass_second(self, CARD, 70);
    assert_int_equal(self->requests[1].final_count, 1);
}

static size_t count_deployments(const world *self) {
    size_t count = 0;
    for (const hg_deployment *each = self->accounts->deployments; each; each = each->next) count++;
    return count;
}

static void a_retired_deployment_lasts_until_its_requests_are_settled(void **state) {
    world *self = *state;
    hg_run run;
    begin(self, &run, 0, 1 << CARD);
    run.end_ns = 1000 * MS;
    charge(self, &run, 0, CARD, 1000 * MS, 0);
    hg_accounts_end_run(self->accounts, &run);
    hg_accounts_retire_deployment(self->accounts, self->deployments[0]);
    hg_accounts_retire_deployment(self->accounts, self->deployments[1]);
    pass_second(self, CARD, 370);
    assert_int_equal(self->requests[0].energy_uj[CARD], 300 * JOULE);
    assert_int_equal(count_deployments(self), DEPLOYMENTS - 1);
    release(self, 0);
    pass_second(self, CARD, 70);
    assert_int_equal(self->requests[0].final_count, 1);
    assert_int_equal(count_deployments(self), DEPLOYMENTS - 2);
}

static void a_long_run_holds_its_windows_open_and_has_each_ones_energy(void **state) {
    world *self = *state;
    hg_run run;
    begin(self, &run, 0, 1 << CARD);
    pass_second(self, CARD, 170);
    pass_second(self, CARD, 0);
    pass_second(self, CARD, 370);
    assert_int_equal(self->window_count, 0);
    run.end_ns = self->now_ns + 500 * MS;
    charge(self, &run, 0, CARD, 3500 * MS, 0);
    hg_accounts_end_run(self->accounts, &run);
    release(self, 0);
    pass_second(self, CARD, 120);
    assert_int_equal(self->window_count, 4);
    assert_int_equal(self->requests[0].energy_uj[CARD], (100 + 100 + 300 + 50) * JOULE);
    assert_int_equal(self->requests[0].modelled_uj, 100 * JOULE); /* the gap, at the watts of the window before */
}

static void a_run_that_hangs_does_not_stop_the_windows_for_good(void **state) {
    world *self = *state;
    hg_run run;
    begin(self, &run, 0, 1 << CARD);
    for (int i = 0; i < 1000; i++) pass_second(self, CARD, 70);
    assert_in_range(self->totals[CARD].duration_us / 1000000, 390, 401);
    hg_accounts_end_run(self->accounts, &run);
}

static void time_spent_waiting_for_a_core_is_not_charged(void **state) {
    world *self = *state;
    hg_run run;
    begin(self, &run, 0, 1 << CPU);
    self->now_ns = run.end_ns = 1000 * MS;
    charge(self, &run, 0, CPU, 2000 * MS, 0);
    hg_accounts_end_run(self->accounts, &run);
    release(self, 0);
    read_meter(
        self, CPU,
        (hg_meter_reading){
            .energy_uj = 40 * (int64_t)JOULE, .compute_ns = 500 * MS, .process_ns = 1000 * MS, .others_ns = 1000 * MS});
    assert_int_equal(self->requests[0].energy_uj[CPU], 5 * JOULE);
    assert_int_equal(self->totals[CPU].server_uj, 5 * JOULE);
}

static void quiet_windows_merge_but_not_across_a_minute_or_a_jump_of_the_clock(void **state) {
    world *self = *state;
    for (int i = 0; i < 61; i++) pass_second(self, CARD, 70);
    assert_int_equal(self->window_count, 1 + 6);
    assert_int_equal(self->totals[CARD].duration_us, 60 * 1000000);
    self->clock_offset_us = -500000;
    pass_second(self, CARD, 70);
    pass_second(self, CARD, 70);
    assert_int_equal(self->totals[CARD].duration_us, 62 * 1000000);
    assert_int_equal(self->totals[CARD].idle_uj, INT64_C(62) * 70 * JOULE);
}

static uint64_t below(world *self, uint64_t limit) { return hg_mix_bits(self->random += HG_MIX_STEP) % limit; }

/* From nothing to about `limit`, with small ones as likely as large. */
static uint64_t any_size(world *self, uint64_t limit) { return below(self, limit) >> below(self, 30); }

static void read_at_random(world *self, size_t meter) {
    if (!below(self, 20)) self->clock_offset_us = (int64_t)below(self, UINT64_C(1) << 40);
    bool has_energy = meter != SIMULATED && below(self, 10);
    read_meter(self, meter,
               (hg_meter_reading){.energy_uj = has_energy ? (int64_t)any_size(self, 900 * (uint64_t)JOULE) : 0,
                                  .process_ns = any_size(self, 9000 * MS),
                                  .compute_ns = any_size(self, 9000 * MS) - 20 * MS, /* its clock may go back */
                                  .others_ns = meter == CPU ? any_size(self, 9000 * MS) : 0});
}

static void end_at_random(world *self, hg_run *run, size_t first_request, int64_t *charged_ns) {
    run->end_ns = self->now_ns;
    for (size_t count = below(self, 6); count > 0; count--) {
        size_t index = first_request + below(self, 8), meter = below(self, METERS);
        uint64_t busy_ns = any_size(self, 3000 * MS);
        charge(self, run, index, meter, busy_ns, (double)below(self, 3) / 2);
        charged_ns[index] += (int64_t)busy_ns;
        size_t layer = below(self, LAYERS);
        hg_layer_weight weight = {layer * METERS + meter, meter, layer_names[layer], "f32", any_size(self, MS * MS)};
        hg_accounts_weigh_layers(self->accounts, run->deployment, &weight, 1);
    }
    hg_accounts_end_run(self->accounts, run);
    run->deployment = NULL;
}

static void run_at_random(world *self, int64_t *charged_ns) {
    hg_run runs[3] = {0};
    size_t first_request = 0;
    while (first_request + 8 < MAX_REQUESTS) {
        self->now_ns += 1 + any_size(self, 2000 * MS);
        hg_run *run = &runs[below(self, HG_COUNT(runs))];
        if (!below(self, 4))
            read_at_random(self, below(self, METERS));
        else if (!below(self, 4))
            release(self, first_request++);
        else if (run->deployment)
            end_at_random(self, run, first_request, charged_ns);
        else
            begin(self, run, below(self, DEPLOYMENTS), below(self, 1 << METERS));
    }
    for (size_t i = 0; i < HG_COUNT(runs); i++)
        if (runs[i].deployment) end_at_random(self, &runs[i], first_request, charged_ns);
    while (first_request < MAX_REQUESTS) release(self, first_request++);
    self->now_ns += MS;
    for (size_t meter = 0; meter < METERS; meter++) read_at_random(self, meter);
}

static void any_history_balances_to_the_microjoule(void **state) {
    for (uint64_t seed = 1; seed <= 40; seed++) {
        world_create(state);
        world *self = *state;
        self->random = seed;
        int64_t charged_ns[MAX_REQUESTS] = {0}, requests_uj[METERS] = {0};
        run_at_random(self, charged_ns);
        hg_accounts_destroy(self->accounts);
        for (size_t i = 0; i < MAX_REQUESTS; i++) {
            assert_int_equal(self->requests[i].final_count, charged_ns[i] > 0);
            assert_int_equal(self->requests[i].busy_ns, charged_ns[i]);
            for (size_t meter = 0; meter < METERS; meter++) requests_uj[meter] += self->requests[i].energy_uj[meter];
        }
        for (size_t meter = 0; meter < METERS; meter++) {
            assert_true(requests_uj[meter] > 0);
            assert_int_equal(self->totals[meter].requests_uj, requests_uj[meter]);
            assert_int_equal(self->totals[meter].duration_us, self->now_ns / 1000);
            if (meter != SIMULATED) assert_int_equal(self->totals[meter].meter_uj, self->counted_uj[meter]);
        }
        free(self);
    }
}

#define WORLD_TEST(name) cmocka_unit_test_setup_teardown(name, world_create, world_destroy)

int main(void) {
    const struct CMUnitTest tests[] = {
        WORLD_TEST(overlapping_requests_share_the_card_and_its_layers),
        WORLD_TEST(a_retired_deployment_lasts_until_its_requests_are_settled),
        WORLD_TEST(a_long_run_holds_its_windows_open_and_has_each_ones_energy),
        WORLD_TEST(a_run_that_hangs_does_not_stop_the_windows_for_good),
        WORLD_TEST(time_spent_waiting_for_a_core_is_not_charged),
        WORLD_TEST(quiet_windows_merge_but_not_across_a_minute_or_a_jump_of_the_clock),
        cmocka_unit_test(any_history_balances_to_the_microjoule),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

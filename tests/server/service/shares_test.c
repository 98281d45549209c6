/* The rules of sharing, on a simulated device whose costs are given. */
#include <stdio.h>

#include "server/shares.h"
#include "tests/check.h"

enum { GRAIN_NS = 20, LAG_NS = 2 * GRAIN_NS, MAX_FLOWS = 8 };

/* Each flow always has work, unless it rests. */
typedef struct {
    hg_shares shares;
    size_t count;
    hg_request_flow *flows[MAX_FLOWS];
    double costs_ns[MAX_FLOWS], used_ns[MAX_FLOWS];
    bool rests[MAX_FLOWS];
} device;

static int create(void **state) {
    device *self = *state = calloc(1, sizeof *self);
    if (self) self->shares = (hg_shares){.grain_ns = GRAIN_NS, .device_count = 2};
    return !self;
}

static int destroy(void **state) {
    hg_shares_fini(&((device *)*state)->shares);
    free(*state);
    return 0;
}

static size_t add(device *self, const char *name, double weight, double cost_ns) {
    self->costs_ns[self->count] = cost_ns;
    self->flows[self->count] = hg_shares_join(&self->shares, name, weight, (hg_flow_key){.device = self->count}, 0);
    assert_non_null(self->flows[self->count]);
    return self->count++;
}

static bool has_work(const hg_request_flow *flow, const void *self) {
    return !((const device *)self)->rests[flow->key.device];
}

static size_t choose(device *self, size_t index) {
    hg_shares_advance(&self->shares, index, has_work, self);
    return hg_shares_choose(&self->shares, index, has_work, self)->key.device;
}

/* Counts afresh. */
static void run_for(device *self, double time_ns) {
    memset(self->used_ns, 0, sizeof self->used_ns);
    while (time_ns > 0) {
        const size_t chosen = choose(self, 0);
        hg_shares_charge(&self->shares, self->flows[chosen], 0, self->costs_ns[chosen]);
        self->used_ns[chosen] += self->costs_ns[chosen];
        time_ns -= self->costs_ns[chosen];
    }
}

static void time_follows_the_weights_whatever_the_models_and_sizes(void **state) {
    device *self = *state;
    add(self, "small", 1, 1);
    add(self, "triple", 3, 17);
    for (int i = 0; i < 4; i++) add(self, "many", 1, 1 + 30 * i);
    run_for(self, 100000);
    assert_float_equal(self->used_ns[0], 20000, 200);
    assert_float_equal(self->used_ns[1], 60000, 200);
    for (int i = 2; i < 6; i++) assert_float_equal(self->used_ns[i], 5000, 200);
}

static void rest_earns_only_the_next_place(void **state) {
    static const char *const names[] = {"other", "busy"}; /* another party, or another flow of the same */
    for (size_t i = 0; i < HG_COUNT(names); i++) {
        device *self = *state;
        const size_t busy = add(self, "busy", 1, 1), late = add(self, names[i], 1, 1);
        self->rests[late] = true;
        run_for(self, 10000);
        self->rests[late] = false;
        assert_int_equal(choose(self, 0), late);
        assert_true(hg_shares_is_owed(&self->shares, 0, self->flows[late], self->flows[busy]));
        assert_false(hg_shares_is_owed(&self->shares, 0, self->flows[busy], self->flows[late]));
        run_for(self, 1000);
        assert_float_equal(self->used_ns[late] - self->used_ns[busy], LAG_NS, 2);
        self->rests[busy] = self->rests[late] = true;
    }
}

static void a_debt_outlasts_a_gap_and_stays_on_its_device(void **state) {
    device *self = *state;
    const size_t heavy = add(self, "heavy", 1, 5000), steady = add(self, "steady", 1, 1);
    run_for(self, 1);
    assert_int_equal(choose(self, 1), heavy);
    hg_shares_release(&self->shares, self->flows[heavy], 0);
    self->rests[add(self, "stranger", 1, 1)] = true;
    self->flows[heavy] = hg_shares_join(&self->shares, "heavy", 1, (hg_flow_key){.device = heavy}, 0);
    run_for(self, 4900);
    assert_float_equal(self->used_ns[steady], 4900, 0);
}

static void a_moment_between_two_requests_loses_no_due(void **state) {
    device *self = *state;
    add(self, "heavy", 1, 5000);
    const size_t steady = add(self, "steady", 1, 1);
    run_for(self, 5100);
    self->rests[steady] = true;
    choose(self, 0);
    self->rests[steady] = false;
    run_for(self, 4800);
    assert_float_equal(self->used_ns[steady], 4800, 0);
}

static void debts_melt_while_nobody_waits_and_strangers_are_forgotten(void **state) {
    device *self = *state;
    const size_t lone = add(self, "lone", 1, 100);
    run_for(self, 1000);
    assert_false(hg_shares_is_light(&self->shares, 0, self->flows[lone]));
    hg_shares_release(&self->shares, self->flows[lone], 0);
    hg_request_flow *again = hg_shares_join(&self->shares, "lone", 1, (hg_flow_key){0}, 200);
    assert_true(hg_shares_is_light(&self->shares, 0, again));

    for (int i = 0; i < 1500; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        hg_request_flow *once = hg_shares_join(&self->shares, name, 1, (hg_flow_key){0}, 200);
        hg_shares_advance(&self->shares, 0, has_work, self);
        hg_shares_charge(&self->shares, once, 0, 1e6);
        hg_shares_release(&self->shares, once, 200);
    }
    assert_int_equal(self->shares.party_count, 1024);
}

static void years_of_a_tiny_weight_blunt_no_later_count(void **state) {
    device *self = *state;
    const size_t old = add(self, "old", 0.001, 1e15);
    run_for(self, 1e17);
    choose(self, 0);
    self->rests[old] = true;
    const size_t one = add(self, "one", 500, 1), two = add(self, "two", 1000, 1);
    run_for(self, 3000);
    assert_float_equal(self->used_ns[one], 1000, LAG_NS);
    assert_float_equal(self->used_ns[two], 2000, LAG_NS);
}

#define device_test(test) cmocka_unit_test_setup_teardown(test, create, destroy)

int main(void) {
    const struct CMUnitTest tests[] = {
        device_test(time_follows_the_weights_whatever_the_models_and_sizes),
        device_test(rest_earns_only_the_next_place),
        device_test(a_debt_outlasts_a_gap_and_stays_on_its_device),
        device_test(a_moment_between_two_requests_loses_no_due),
        device_test(debts_melt_while_nobody_waits_and_strangers_are_forgotten),
        device_test(years_of_a_tiny_weight_blunt_no_later_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

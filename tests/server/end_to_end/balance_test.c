/* Real servers on a made-up powercap folder, whose counters a thread of the test moves. */
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "tests/server/end_to_end/program.h"

/* The package wraps at the 50th tick, and then every 200. */
enum { TICK_US = 10000, PACKAGE_TICK_UJ = 300000, DRAM_TICK_UJ = 70001, RANGE_UJ = 60000000 };

typedef struct {
    test_program *programs[2];
    scratch_path folder;
    pthread_t ticker;
    _Atomic int64_t ticks;
    atomic_bool is_stopping, has_lost_dram;
} host;

static void set_counter(const host *self, const char *zone, int64_t total_uj) {
    char text[32];
    snprintf(text, sizeof text, "%" PRId64 "\n", total_uj % RANGE_UJ);
    scratch_write(self->folder.text, "next", text);
    scratch_path counter = scratch_join(scratch_join(self->folder.text, zone).text, "energy_uj");
    assert_int_equal(rename(scratch_join(self->folder.text, "next").text, counter.text), 0);
}

static void set_counters(const host *self, int64_t ticks) {
    int64_t package_uj = RANGE_UJ - 50 * PACKAGE_TICK_UJ + 1 + ticks * PACKAGE_TICK_UJ;
    set_counter(self, "intel-rapl:0", package_uj);
    set_counter(self, "intel-rapl:0:0", package_uj);
    set_counter(self, "intel-rapl-mmio:0", package_uj);
    if (self->has_lost_dram)
        unlink(scratch_join(self->folder.text, "intel-rapl:0:1/energy_uj").text);
    else
        set_counter(self, "intel-rapl:0:1", 1 + ticks * DRAM_TICK_UJ);
}

static void *tick(void *context) {
    host *self = context;
    while (!self->is_stopping) {
        set_counters(self, self->ticks + 1);
        self->ticks++;
        usleep(TICK_US);
    }
    return NULL;
}

static int host_create(void **state) {
    static const char *const zones[][2] = {{"intel-rapl:0", "package-0-die-0\n"},
                                           {"intel-rapl:1", "package-0-die-1\n"},
                                           {"intel-rapl:0:0", "core\n"},
                                           {"intel-rapl:0:1", "dram\n"},
                                           {"intel-rapl-mmio:0", "package-0\n"}};
    host *self = *state = calloc(1, sizeof *self);
    for (size_t i = 0; i < HG_COUNT(self->programs); i++) {
        assert_int_equal(test_program_create((void **)&self->programs[i]), 0);
        test_program_add_slow_model(self->programs[i]);
    }
    self->folder = scratch_join(self->programs[0]->folder, "powercap");
    assert_int_equal(mkdir(self->folder.text, 0700), 0);
    char range[32];
    snprintf(range, sizeof range, "%d\n", RANGE_UJ);
    for (size_t i = 0; i < HG_COUNT(zones); i++) {
        scratch_write(self->folder.text, scratch_join(zones[i][0], "name").text, zones[i][1]);
        scratch_write(self->folder.text, scratch_join(zones[i][0], "max_energy_range_uj").text, range);
    }
    assert_int_equal(
        symlink("../intel-rapl:0/energy_uj", scratch_join(self->folder.text, "intel-rapl:1/energy_uj").text), 0);
    set_counters(self, 0);
    return pthread_create(&self->ticker, NULL, tick, self);
}

static int host_destroy(void **state) {
    host *self = *state;
    self->is_stopping = true;
    pthread_join(self->ticker, NULL);
    int result = test_program_destroy((void **)&self->programs[1]) | test_program_destroy((void **)&self->programs[0]);
    free(self);
    return result;
}

static void start(host *self, test_program *program) {
    test_program_start(
        program, (const char *[]){"slow.onnx", "--powercap", self->folder.text, "--gateway", "127.0.0.0/8", NULL});
}

static void stop(test_program *program) {
    kill(program->pid, SIGTERM);
    assert_true(test_program_wait(program));
}

static void send_burst(test_program *program) {
    static float values[256];
    int sockets[6];
    for (size_t i = 0; i < HG_COUNT(sockets); i++) {
        test_input inputs[] = {{"x", {HG_F32, {2, {1 + 50 * (int64_t)i, 1}}, values}}, {0}};
        sockets[i] = test_program_send(program, "slow", inputs);
    }
    for (size_t i = 0; i < HG_COUNT(sockets); i++)
        assert_int_equal(test_program_receive(program, sockets[i]).status, 200);
}

static void expect_balance(test_program *program) {
    assert_int_equal(test_program_query(program, "SELECT min(meter_uj = requests_uj + idle_uj + server_uj + other_uj"
                                                 " AND min(requests_uj, idle_uj, server_uj, other_uj) >= 0"
                                                 " AND meter_uj > 0) FROM balance"),
                     1);
    assert_int_equal(test_program_query(program, "SELECT min(state = 'settled') FROM requests"), 1);
    int64_t requests_uj = test_program_query(program, "SELECT sum(requests_uj) FROM balance");
    assert_true(requests_uj > 0);
    static const char *const views[] = {"requests", "request_devices", "layers_by_day", "requests_by_day"};
    for (size_t i = 0; i < HG_COUNT(views); i++)
        assert_int_equal(test_program_query(program, "SELECT sum(energy_uj) FROM %s", views[i]), requests_uj);
}

static void two_servers_on_one_meter_each_balance_against_it(void **state) {
    host *self = *state;
    for (int i = 0; i < 2; i++) start(self, self->programs[i]);
    int64_t first_tick = self->ticks;
    while (self->ticks < first_tick + 150)
        for (int i = 0; i < 2; i++) send_burst(self->programs[i]);
    int64_t least_ticks = self->ticks - first_tick - 1;
    for (int i = 0; i < 2; i++) stop(self->programs[i]);
    for (int i = 0; i < 2; i++) {
        test_program *program = self->programs[i];
        expect_balance(program);
        assert_int_equal(test_program_query(program, "SELECT min(source = 'rapl') FROM balance"), 1);
        assert_int_equal(test_program_query(program, "SELECT min(energy_source = 'rapl') FROM requests"), 1);
        assert_in_range(test_program_query(program, "SELECT sum(meter_uj) FROM balance"),
                        least_ticks * (PACKAGE_TICK_UJ + DRAM_TICK_UJ),
                        (self->ticks + 1) * (PACKAGE_TICK_UJ + DRAM_TICK_UJ));
        assert_true(test_program_query(program, "SELECT sum(other_uj) FROM balance") > 0);
        assert_true(
            test_program_query(program, "SELECT count(*) FROM layers_by_day WHERE layer != '' AND energy_uj > 0") >= 2);
    }
}

static void a_counter_that_vanishes_leaves_a_marked_gap(void **state) {
    host *self = *state;
    test_program *program = self->programs[0];
    start(self, program);
    self->has_lost_dram = true;
    while (!strstr(test_program_log(program), "RAPL zone dram cannot be read")) usleep(100000);
    send_burst(program);
    stop(program);
    expect_balance(program);
    assert_int_equal(test_program_query(program, "SELECT min(gap AND source = 'model') FROM balance WHERE requests_uj"),
                     1);
    assert_int_equal(
        test_program_query(program, "SELECT min(energy_source = 'model' AND modelled_uj = energy_uj) FROM requests"),
        1);
    assert_int_equal(
        test_program_query(program, "SELECT count(*) FROM events WHERE kind = 'meter_gap' AND device = 'cpu'"), 1);
}

static void expect_tenant(test_program *program, const char *headers, const char *tenant) {
    test_reply reply = test_program_ask(program, "POST /v2/models/slow/infer", headers,
                                        "{'inputs':[{'name':'x','shape':[1,1],'datatype':'FP32','data':[1]}]}");
    assert_int_equal(test_program_query(program, "SELECT count(*) FROM requests WHERE id = '%s' AND tenant = '%s'",
                                        test_header(&reply, "X-Request-Id"), tenant),
                     1);
}

static void only_a_gateway_names_the_tenant(void **state) {
    host *self = *state;
    test_program *behind = self->programs[0], *apart = self->programs[1];
    start(self, behind);
    expect_tenant(behind, "Helmgemm-Tenant: o'neil\r\n", "o''neil");
    expect_tenant(behind, "Helmgemm-Tenant: forged\r\nhelmgemm-tenant: real\r\n", "real");
    expect_tenant(behind, "Helmgemm-Tenant:\r\n", "default");
    test_program_start(apart, (const char *[]){"slow.onnx", "--gateway", "127.0.0.2/31", "--gateway", "::1", NULL});
    expect_tenant(apart, "Helmgemm-Tenant: forged\r\n", "default");
}

#define HOST_TEST(name) cmocka_unit_test_setup_teardown(name, host_create, host_destroy)

int main(void) {
    const struct CMUnitTest tests[] = {
        HOST_TEST(two_servers_on_one_meter_each_balance_against_it),
        HOST_TEST(a_counter_that_vanishes_leaves_a_marked_gap),
        HOST_TEST(only_a_gateway_names_the_tenant),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

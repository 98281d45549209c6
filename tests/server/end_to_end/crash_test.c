/* The real program's ledger: killed a hundred times with requests at every stage, and pruned. */
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/mix.h"
#include "tests/server/end_to_end/program.h"

enum { KILLS = 100, CALLERS = 16, ID_BYTES = 36 };

/* A few runs go on until a crowded window has closed. */
enum { MAX_REPLIES = 150, LONG_RUN_PERIOD = 33, LONG_RUN_REPLIES = 5000 };

typedef struct {
    struct pollfd sockets[CALLERS];
    FILE *ids; /* as JSON, with a comma after each */
    size_t answered_count;
} callers;

static void add_tiny_model(test_program *program) {
    test_program_add_model(program, "tiny", "input x FP32[N,2]; y = MatMul(x, FP32[2,2]~1); output y FP32[N,2]");
}

static void ask(int socket) {
    static const char body[] = "{\"inputs\":[{\"name\":\"x\",\"datatype\":\"FP32\",\"shape\":[1,2],\"data\":[1,2]}]}";
    test_send(socket, "POST /v2/models/tiny/infer HTTP/1.1\r\nContent-Length: %zu\r\n\r\n%s", strlen(body), body);
}

/* A reply this small comes whole or not at all. */
static bool take_reply(callers *self, int socket) {
    char reply[1024] = "";
    if (recv(socket, reply, sizeof reply - 1, 0) <= 0) return false;
    const char *id = strstr(reply, "X-Request-Id: ");
    if (!id || !strstr(reply, "HTTP/1.1 200")) fail_msg("%s", reply);
    fprintf(self->ids, "\"%.*s\",", ID_BYTES, id + strlen("X-Request-Id: "));
    self->answered_count++;
    return true;
}

static void load_and_kill(test_program *program, callers *self, size_t reply_count, int delay_us) {
    for (struct pollfd *each = self->sockets; each < self->sockets + CALLERS; each++) {
        *each = (struct pollfd){.fd = test_connect(program->port), .events = POLLIN};
        ask(each->fd);
    }
    for (size_t goal = self->answered_count + reply_count; self->answered_count < goal;) {
        assert_true(poll(self->sockets, CALLERS, 60000) > 0);
        for (struct pollfd *each = self->sockets; each < self->sockets + CALLERS; each++) {
            if (!each->revents) continue;
            assert_true(take_reply(self, each->fd));
            ask(each->fd);
        }
    }
    if (delay_us) usleep(delay_us);
    assert_int_equal(kill(program->pid, SIGKILL), 0);
    assert_int_equal(waitpid(program->pid, NULL, 0), program->pid);
    program->pid = program->port = 0;
    for (struct pollfd *each = self->sockets; each < self->sockets + CALLERS; each++) {
        take_reply(self, each->fd);
        close(each->fd);
    }
}

static void a_hundred_kills_lose_no_answered_request(void **state) {
    test_program *program = *state;
    const char *const arguments[] = {"tiny.onnx", NULL};
    add_tiny_model(program);
    char *ids;
    size_t bytes;
    callers self = {.ids = open_memstream(&ids, &bytes)};
    for (uint64_t turn = 1; turn <= KILLS; turn++) {
        uint64_t bits = hg_mix_bits(turn * HG_MIX_STEP);
        test_program_start(program, arguments);
        load_and_kill(program, &self, (turn % LONG_RUN_PERIOD ? 0 : LONG_RUN_REPLIES) + bits % MAX_REPLIES,
                      bits >> 63 ? (int)(bits >> 32 & 255) : 0);
    }
    fclose(self.ids);
    test_program_start(program, arguments);

    assert_int_equal(
        test_program_query(program,
                           "SELECT count(*) FROM json_each('[%s null]') JOIN requests ON requests.id = value"
                           " WHERE status = 200 AND settled",
                           ids),
        self.answered_count);
    free(ids);
    static const char *const truths[] = {
        "SELECT integrity_check = 'ok' FROM pragma_integrity_check",
        "SELECT count(*) = 100 FROM events WHERE kind = 'crash'",
        "SELECT min(settled) AND max(state = 'settled') AND max(state = 'recovered') FROM requests",
        "SELECT sum(energy_uj) = (SELECT sum(requests_uj) FROM balance) FROM requests",
        "SELECT min(meter_uj = requests_uj + idle_uj + server_uj + other_uj) FROM balance",
        "SELECT (sum(requests), sum(energy_uj)) = (SELECT count(*), sum(energy_uj) FROM requests) FROM requests_by_day",
    };
    for (size_t i = 0; i < HG_COUNT(truths); i++)
        if (!test_program_query(program, "%s", truths[i])) fail_msg("false: %s", truths[i]);
}

static void totals_outlive_the_rows_that_are_pruned(void **state) {
    test_program *program = *state;
    add_tiny_model(program);
    test_program_start(program, (const char *[]){"tiny.onnx", "--keep-rows", "1s", "--durability", "power", NULL});
    int socket = test_connect(program->port);
    ask(socket);
    assert_int_equal(test_program_receive(program, socket).status, 200);
    test_wait_until(!test_program_query(program, "SELECT count(*) FROM requests"));
    assert_true(test_program_query(program, "SELECT sum(requests) = 1 AND sum(energy_uj) = (SELECT sum(requests_uj)"
                                            " FROM balance_by_day) FROM requests_by_day"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PROGRAM_TEST(a_hundred_kills_lose_no_answered_request),
        PROGRAM_TEST(totals_outlive_the_rows_that_are_pruned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The BLAS drop-in, with servers that refuse, stall, restart or spoil their answers. */
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/wire/gemm_call.h"
#include "tests/clients/blas_rig.h"

static _Atomic time_t skipped_s;

/* The drop-in's clock too, so that its pauses need not be waited for. */
HG_EXPORT int clock_gettime(clockid_t clock_id, struct timespec *tp) {
    const int result = (int)syscall(SYS_clock_gettime, clock_id, tp);
    tp->tv_sec += skipped_s;
    return result;
}

typedef struct {
    int listener;
    hg_gemm_reply last_word; /* none if its magic is 0 */
    hg_gemm_call heard;
} saboteur;

/* Greets, and then spoils all of the call's memory. */
static void *spoil(void *context) {
    saboteur *self = context;
    const int peer = accept(self->listener, NULL, NULL);
    hg_gemm_call call;
    recv(peer, &call, sizeof call, 0);
    send(peer, &(hg_gemm_reply){.magic = HG_GEMM_REPLY_MAGIC, .status = 200}, sizeof(hg_gemm_reply), 0);
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    struct msghdr message = {NULL, 0, &(struct iovec){&call, sizeof call}, 1, control, sizeof control, 0};
    if (recvmsg(peer, &message, 0) != sizeof call) abort();
    self->heard = call;
    int file;
    memcpy(&file, control + CMSG_LEN(0), sizeof file);
    const size_t bytes = call.out.offset + call.m * call.n * call.element_bytes;
    void *memory = mmap(NULL, bytes, PROT_WRITE, MAP_SHARED, file, 0);
    memset(memory, 0x42, bytes);
    munmap(memory, bytes);
    if (self->last_word.magic) send(peer, &self->last_word, sizeof self->last_word, 0);
    close(file);
    close(peer);
    return NULL;
}

static saboteur listen_as_saboteur(void) {
    const saboteur server = {.listener = socket(AF_UNIX, SOCK_SEQPACKET, 0)};
    const struct sockaddr_un address = {AF_UNIX, "spoiler.sock"};
    unlink(address.sun_path);
    assert_int_equal(bind(server.listener, (struct sockaddr *)&address, sizeof address) | listen(server.listener, 1),
                     0);
    return server;
}

static void expect_spoilt_product(saboteur *server, const drop_in *blas, matrices *x, const char *words) {
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, spoil, server), 0);
    expect_product(blas, x, words);
    pthread_join(thread, NULL);
}

static void a_call_that_fails_halfway_leaves_no_trace_in_c(void **state) {
    matrices *x = create_matrices(*state);
    saboteur server = listen_as_saboteur();
    const struct {
        uint32_t magic, status;
        const char *words;
    } endings[] = {{0, 0, "local: it hung up"},
                   {HG_GEMM_REPLY_MAGIC, HG_GEMM_STILL_WORKING, "local: it hung up"},
                   {HG_GEMM_REPLY_MAGIC, 500, "status 500"},
                   {HG_GEMM_REPLY_MAGIC, 413, "status 413"},
                   {HG_GEMM_CALL_MAGIC, 200, "no GEMM reply"}};
    for (size_t i = 0; i < HG_COUNT(endings); i++) {
        server.last_word = (hg_gemm_reply){.magic = endings[i].magic, .status = endings[i].status};
        const drop_in blas = load_drop_in(*state, "unix:spoiler.sock", NULL);
        expect_spoilt_product(&server, &blas, x, endings[i].words);
    }
    close(server.listener);
}

/* What a real server makes of a budget depends on the machine, so this looks at the wire. */
static void a_call_carries_the_budget_that_was_last_set(void **state) {
    matrices *x = create_matrices(*state);
    saboteur server = listen_as_saboteur();
    const struct {
        const char *variable, *set;
        int result;
        const char *sent;
    } cases[] = {{"", NULL, -1, ""},
                 {"balanced", "0,5", -1, "balanced"},
                 {"0.01", "-1", -1, "0.01"},
                 {"", "1e-5", 0, "1e-5"},
                 {"economy", "exact", 0, "exact"}};
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        const drop_in blas = load_drop_in(*state, "unix:spoiler.sock", SETTINGS("HELMGEMM_BUDGET", cases[i].variable));
        assert_int_equal(blas.set_budget(cases[i].set), cases[i].result);
        expect_spoilt_product(&server, &blas, x, "local");
        assert_string_equal(server.heard.budget, cases[i].sent);
    }
    close(server.listener);
}

static bool says_later(const drop_in *blas, matrices *x, int seconds, const char *words) {
    skipped_s += seconds;
    return strstr(log_of_product(blas, x).text, words);
}

static bool is_served(const drop_in *blas, matrices *x) { return says_later(blas, x, 64, "request"); }

static void a_spent_quota_is_left_alone_until_its_retry_after(void **state) {
    matrices *x = create_matrices(*state);
    const test_text url = test_url(*state);
    for (int is_http = 0; is_http < 2; is_http++) {
        const drop_in blas = load_drop_in(*state, is_http ? url.text : SOCKET, SETTINGS("HELMGEMM_KEY", "scarce-key"));
        test_wait_until(says_later(&blas, x, 0, "status 429"));
        assert_true(says_later(&blas, x, 2, "not tried"));
        /* A server that answered gets the whole timeout, and not the 20 ms of one that stalled. */
        test_program_pause(*state);
        skipped_s += 64;
        test_shell(*state, 0, "(sleep 0.1; kill -CONT %d) >/dev/null 2>&1 &", ((test_program *)*state)->pid);
        expect_product(&blas, x, "status 429");
    }
}

/* Greets each caller, and then only listens. */
static void *ignore_calls(void *listener) {
    for (int peer; (peer = accept(*(int *)listener, NULL, NULL)) >= 0; close(peer)) {
        hg_gemm_hello heard;
        recv(peer, &heard, sizeof heard, 0);
        send(peer, &(hg_gemm_reply){.magic = HG_GEMM_REPLY_MAGIC, .status = 200}, sizeof(hg_gemm_reply), MSG_NOSIGNAL);
        while (recv(peer, &heard, sizeof heard, 0) > 0) continue;
    }
    return NULL;
}

static void a_server_that_greets_and_stalls_again_gets_a_long_pause(void **state) {
    matrices *x = create_matrices(*state);
    int listener = listen_as_saboteur().listener;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, ignore_calls, &listener), 0);
    const drop_in blas = load_drop_in(*state, "unix:spoiler.sock", SETTINGS("HELMGEMM_BLAS_TIMEOUT", "0.5"));
    for (int i = 0; i < 2; i++) test_wait_until(says_later(&blas, x, 64, "silent for 500 ms"));
    assert_true(says_later(&blas, x, 3, "not tried"));
    shutdown(listener, SHUT_RDWR);
    pthread_join(thread, NULL);
    close(listener);
}

/* However slow the machine, no later call may wait as long as the first. */
static void a_stalled_server_costs_one_wait_and_is_used_again(void **state) {
    matrices *x = create_matrices(*state);
    const test_text url = test_url(*state);
    const drop_in near = load_drop_in(*state, SOCKET, SETTINGS("HELMGEMM_BLAS_TIMEOUT", "0.5")), *blas = &near;
    test_wait_until(is_served(blas, x));
    const drop_in far = load_drop_in(*state, url.text, SETTINGS("HELMGEMM_BLAS_TIMEOUT", "0.5"));
    test_program_pause(*state);
    expect_product(blas, x, "silent for 500 ms");
    expect_product(&far, x, "silent for 500 ms");
    for (int i = 0; i < 20; i++) {
        const test_text log = log_of_product(i % 2 ? blas : &far, x);
        assert_true(strstr(log.text, "local") && !strstr(log.text, "500 ms"));
    }
    test_program_resume(*state);
    test_wait_until(is_served(blas, x));
    test_wait_until(is_served(&far, x));
}

static void a_restart_loses_the_residents_and_nothing_else(void **state) {
    test_program *program = *state;
    matrices *x = create_matrices(program);
    const drop_in blas = load_drop_in(program, SOCKET, NULL);
    test_wait_until(strstr(log_of_product(&blas, x).text, "named"));
    kill(program->pid, SIGTERM);
    assert_true(test_program_wait(program));
    program->port = 0;
    start_server(program);
    expect_product(&blas, x, "sent and sent");
    test_wait_until(strstr(log_of_product(&blas, x).text, "named"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_call_that_fails_halfway_leaves_no_trace_in_c),
        cmocka_unit_test(a_call_carries_the_budget_that_was_last_set),
        cmocka_unit_test(a_spent_quota_is_left_alone_until_its_retry_after),
        cmocka_unit_test(a_server_that_greets_and_stalls_again_gets_a_long_pause),
        cmocka_unit_test(a_stalled_server_costs_one_wait_and_is_used_again),
        cmocka_unit_test(a_restart_loses_the_residents_and_nothing_else),
    };
    return cmocka_run_group_tests(tests, start_for_drop_in, test_program_destroy);
}

/* The BLAS drop-in, against plain loops on small whole numbers, whose sums are exact. It reads its settings once, so
 * each case loads a copy of its own. The log says where a call was computed, and the ledger confirms it. */
#include <dlfcn.h>
#include <math.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/mix.h"
#include "base/wire/gemm_call.h"
#include "tests/clients/rig.h"

enum { ROW_MAJOR = 101, COLUMN_MAJOR, NO_TRANSPOSE = 111, TRANSPOSE, SIDE = 128, PADDING = 3 };
enum { ELEMENTS = SIDE * (SIDE + PADDING) };

typedef struct {
    void (*sgemm)(int, int, int, int, int, int, float, const float *, int, const float *, int, float, float *, int);
    void (*dgemm)(int, int, int, int, int, int, double, const double *, int, const double *, int, double, double *,
                  int);
    int (*set_budget)(const char *);
} drop_in;

/* Row-major f32, with padded rows. */
typedef struct {
    float a[ELEMENTS], b[ELEMENTS], c[ELEMENTS], c_before[ELEMENTS];
} matrices;

static _Atomic time_t skipped_s;

/* The drop-in's clock too, so that its pauses need not be waited for. */
HG_EXPORT int clock_gettime(clockid_t clock_id, struct timespec *tp) {
    const int result = (int)syscall(SYS_clock_gettime, clock_id, tp);
    tp->tv_sec += skipped_s;
    return result;
}

/* `settings` is names and values in turn, and ends with NULL. */
static drop_in load(const test_program *program, const char *server, const char *const *settings) {
    static int copy_count;
    const char *const usual[] = {"HELMGEMM_SERVER",
                                 server,
                                 "HELMGEMM_KEY",
                                 "tenant-key",
                                 "HELMGEMM_BUDGET",
                                 "",
                                 "HELMGEMM_BLAS_LOG",
                                 "1",
                                 "HELMGEMM_BLAS_THRESHOLD",
                                 "0",
                                 "HELMGEMM_BLAS_TIMEOUT",
                                 "60",
                                 NULL};
    for (const char *const *pair = usual; *pair; pair += 2) setenv(pair[0], pair[1], true);
    for (; settings && *settings; settings += 2) setenv(settings[0], settings[1], true);
    char name[32];
    snprintf(name, sizeof name, "./copy-%d.so", ++copy_count);
    test_shell(program, 0, "cp " BUILD "/libhelmgemm-blas.so %s", name);
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    assert_non_null(library);
    return (drop_in){dlsym(library, "cblas_sgemm"), dlsym(library, "cblas_dgemm"),
                     dlsym(library, "helmgemm_blas_set_budget")};
}

#define SETTINGS(...) ((const char *[]){__VA_ARGS__, NULL})
#define SOCKET "unix:gemm.sock"

static void fill(float *values, uint64_t seed) {
    for (int i = 0; i < ELEMENTS; i++) values[i] = (float)(hg_mix_bits(seed * ELEMENTS + i) % 17) - 8;
}

/* c = 2 a b + beta c. Returns the relative error; the padding must stay as it is. */
static double multiply(const drop_in *blas, matrices *x, int m, int n, int k, float beta) {
    enum { STRIDE = SIDE + PADDING };
    const float *before = memcpy(x->c_before, x->c, sizeof x->c);
    blas->sgemm(ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, m, n, k, 2, x->a, STRIDE, x->b, STRIDE, beta, x->c, STRIDE);
    double errors = 0, squares = 0;
    for (int i = 0; i < SIDE; i++)
        for (int j = 0; j < STRIDE; j++) {
            double wanted = i < m && j < n && beta == 0 ? 0 : (i < m && j < n ? beta : 1) * before[i * STRIDE + j];
            for (int p = 0; i < m && j < n && p < k; p++) wanted += 2 * x->a[i * STRIDE + p] * x->b[p * STRIDE + j];
            errors += (x->c[i * STRIDE + j] - wanted) * (x->c[i * STRIDE + j] - wanted);
            squares += i < m && j < n ? wanted * wanted : 0;
        }
    return sqrt(errors / squares);
}

static int begin_capture(void) {
    const int kept = dup(STDERR_FILENO), file = memfd_create("log", 0);
    dup2(file, STDERR_FILENO);
    close(file);
    return kept;
}

static test_text end_capture(int kept) {
    test_text log;
    log.text[hg_max(pread(STDERR_FILENO, log.text, sizeof log.text - 1, 0), 0)] = '\0';
    dup2(kept, STDERR_FILENO);
    close(kept);
    return log;
}

/* One exact product, with a b of 64 KiB. Gives what the drop-in said. */
static test_text log_of_product(const drop_in *blas, matrices *x) {
    fill(x->c, 3);
    const int kept = begin_capture();
    const double error = multiply(blas, x, 4, SIDE, SIDE, 1);
    const test_text log = end_capture(kept);
    if (error != 0) fail_msg("the error is %g: %s", error, log.text);
    return log;
}

static void expect_product(const drop_in *blas, matrices *x, const char *words) {
    const test_text log = log_of_product(blas, x);
    if (*words ? !strstr(log.text, words) : *log.text) fail_msg("expected '%s' in the log: %s", words, log.text);
}

static matrices *create_matrices(test_program *program) {
    hg_error err;
    matrices *x = hg_arena_array(&program->arena, 1, sizeof *x, &err);
    fill(x->a, 1);
    fill(x->b, 2);
    return x;
}

static int64_t count_rows(test_program *program) {
    return test_program_query(program, "SELECT count(*) FROM requests WHERE tenant = 'a' AND status = 200");
}

static void start_server(test_program *program) {
    test_program_start(program, (const char *[]){"--gemm-socket", "gemm.sock", "--config", "keys.ini", NULL});
}

static int start(void **state) {
    if (test_program_create(state) != 0 || chdir(((test_program *)*state)->folder) != 0) return -1;
    test_write_keys(*state);
    start_server(*state);
    return dlopen(BUILD "/libhelmgemm.so.0", RTLD_NOW) ? 0 : -1; /* the copies do not lie beside it */
}

static void what_blas_does_not_read_may_be_nan_or_null(void **state) {
    const test_text url = test_url(*state);
    const char *const servers[] = {SOCKET, url.text, ""};
    for (size_t i = 0; i < HG_COUNT(servers); i++) {
        const drop_in blas = load(*state, servers[i], SETTINGS("HELMGEMM_BLAS_LOG", "0"));
        const int64_t rows = count_rows(*state);
        const double a[] = {1, 2, NAN, 3, 4, NAN}, b[] = {5, 6, 7, 8};
        double c[] = {NAN, NAN, -1, NAN, NAN, -1};
        blas.dgemm(COLUMN_MAJOR, TRANSPOSE, NO_TRANSPOSE, 2, 2, 2, 1, a, 3, b, 2, 0, c, 3);
        assert_memory_equal(c, ((double[]){17, 39, -1, 23, 53, -1}), sizeof c);
        blas.dgemm(COLUMN_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, 2, 2, 2, 0, NULL, 2, NULL, 2, 2, c, 3);
        blas.dgemm(ROW_MAJOR, NO_TRANSPOSE, TRANSPOSE, 2, 2, 0, INFINITY, NULL, 1, NULL, 1, -1, c, 3);
        blas.dgemm(ROW_MAJOR, NO_TRANSPOSE, TRANSPOSE, 0, 2, 2, 1, NULL, 2, NULL, 2, 0, NULL, 3);
        assert_memory_equal(c, ((double[]){-34, -78, -1, -46, -106, -1}), sizeof c);
        blas.dgemm(ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, 1, 1, 3, 1, a, 3, b, 1, 0, c, 1);
        assert_true(isnan(c[0]));
        assert_int_equal(count_rows(*state) - rows, *servers[i] ? 5 : 0);

        const int kept = begin_capture();
        blas.dgemm(ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, 1, 2, 2, 1, a, 2, b, 1, 0, c + 1, 2);
        assert_string_equal(end_capture(kept).text, "helmgemm-blas: argument 11 of cblas_dgemm has an illegal value\n");
        assert_true(c[1] == -78);
    }
}

static void the_threshold_is_the_harmonic_mean_of_the_sizes(void **state) {
    matrices *x = create_matrices(*state);
    const drop_in blas = load(*state, SOCKET, SETTINGS("HELMGEMM_BLAS_THRESHOLD", "12", "HELMGEMM_BLAS_LOG", ""));
    const int64_t rows = count_rows(*state);
    assert_true(multiply(&blas, x, 11, 12, 12, 0) == 0 && multiply(&blas, x, 4, SIDE, SIDE, 0) == 0);
    assert_int_equal(count_rows(*state), rows);
    assert_true(multiply(&blas, x, 12, 12, 12, 0) == 0 && multiply(&blas, x, 5, SIDE, SIDE, 0) == 0);
    assert_int_equal(count_rows(*state), rows + 2);
}

static void operands_are_known_by_all_their_content_and_not_by_address(void **state) {
    const test_text url = test_url(*state);
    for (int is_http = 0; is_http < 2; is_http++) {
        matrices *x = create_matrices(*state), *moved = create_matrices(*state);
        const drop_in blas = load(*state, is_http ? url.text : SOCKET, NULL);
        for (int i = is_http; i < 2; i++) expect_product(&blas, x, "sent and sent");
        expect_product(&blas, x, "sent and kept");
        expect_product(&blas, x, "sent and named");
        moved->b[SIDE] = 99; /* in the padding */
        expect_product(&blas, moved, "sent and named");
        for (int i = 0; i < 3; i++) {
            x->b[(SIDE - 1) * (SIDE + PADDING) + SIDE - 1 - i]++;
            expect_product(&blas, x, "sent and sent");
        }
        expect_product(&blas, x, "sent and kept");
        expect_product(&blas, x, "sent and named");
    }
}

enum { THREADS = 4, CALLS = 20, CHILDREN = 3 };

typedef struct {
    const drop_in *blas;
    matrices *x;
    double error;
} worker;

static void *work(void *context) {
    worker *self = context;
    for (int i = 0; i < CALLS; i++) self->error += multiply(self->blas, self->x, 9 + i, 30, 20, 0);
    return NULL;
}

static void threads_and_children_each_get_their_own_answers(void **state) {
    const test_text url = test_url(*state);
    for (int is_http = 0; is_http < 2; is_http++) {
        const drop_in blas = load(*state, is_http ? url.text : SOCKET, SETTINGS("HELMGEMM_BLAS_LOG", ""));
        const int64_t rows = count_rows(*state);
        worker workers[THREADS + 1];
        pthread_t threads[THREADS];
        for (int i = 0; i <= THREADS; i++) {
            workers[i] = (worker){&blas, create_matrices(*state), 0};
            fill(workers[i].x->a, 10 + i);
        }
        work(&workers[THREADS]);
#ifdef HG_SANITIZE
        const bool forks_first = true; /* its allocator's locks do not survive a fork among threads */
#else
        const bool forks_first = is_http;
#endif
        for (int i = 0; i < THREADS && !forks_first; i++) pthread_create(&threads[i], NULL, work, &workers[i]);
        pid_t children[CHILDREN];
        for (int i = 0; i < CHILDREN; i++)
            if ((children[i] = fork()) == 0) _exit(work(&workers[THREADS]) || workers[THREADS].error != 0);
        for (int i = 0; i < THREADS && forks_first; i++) pthread_create(&threads[i], NULL, work, &workers[i]);
        for (int i = 0, ending; i < CHILDREN; i++) assert_true(waitpid(children[i], &ending, 0) > 0 && ending == 0);
        for (int i = 0; i < THREADS; i++) assert_true(pthread_join(threads[i], NULL) == 0 && workers[i].error == 0);
        assert_int_equal(count_rows(*state) - rows, (1 + THREADS + CHILDREN) * CALLS);
    }
}

typedef struct {
    drop_in blas;
    atomic_bool is_over;
} spinner;

static bool squares(const drop_in *blas) {
    double three = 3, nine = 0;
    blas->dgemm(ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, 1, 1, 1, 1, &three, 1, &three, 1, 0, &nine, 1);
    return nine == 9;
}

static void *spin(void *context) {
    spinner *self = context;
    while (!self->is_over) squares(&self->blas);
    return NULL;
}

/* In a program with no BLAS, each call asks the loader whether one has come. */
static void a_fork_never_lands_in_the_search_for_the_programs_blas(void **state) {
    spinner other = {load(*state, "", NULL), false};
    assert_true(squares(&other.blas));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, spin, &other), 0);
    int ending = 0;
    for (int i = 0; i < 100 && ending == 0; i++) {
        const pid_t child = fork();
        if (child == 0) alarm(60), _exit(!squares(&other.blas));
        waitpid(child, &ending, 0);
    }
    other.is_over = true;
    pthread_join(thread, NULL);
    assert_int_equal(ending, 0);
}

static void a_child_forked_during_an_http_call_keeps_out_of_libcurl(void **state) {
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    assert_true(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 && listen(listener, 1) == 0 &&
                getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0);
    const test_text url = test_url(&(test_program){.port = ntohs(address.sin_port)});
    const drop_in blas = load(*state, url.text, NULL);
    worker caller = {&blas, create_matrices(*state), 0};
    pthread_t thread;
    const int kept = begin_capture();
    pthread_create(&thread, NULL, work, &caller);
    const int peer = accept(listener, NULL, NULL);
    close(listener);
    const pid_t child = fork();
    if (child == 0) _exit(multiply(&blas, caller.x, 4, 4, 4, 0) != 0);
    int ending = -1;
    waitpid(child, &ending, 0);
    close(peer);
    pthread_join(thread, NULL);
    assert_non_null(strstr(end_capture(kept).text, "4x4x4: local: not tried, in a child"));
    assert_true(ending == 0 && caller.error == 0);
}

static void a_mistake_in_the_settings_is_said_once(void **state) {
    matrices *x = create_matrices(*state);
    const char *const mistakes[][3] = {
        {"HELMGEMM_KEY", "wrong", "(status 401). Calls stay in this program"},
        {"HELMGEMM_BUDGET", "lavish", "HELMGEMM_BUDGET is 'lavish'"},
        {"HELMGEMM_BLAS_THRESHOLD", "-1", "HELMGEMM_BLAS_THRESHOLD is '-1'"},
        {"HELMGEMM_SERVER", "unix:absent.sock", ""},
    };
    for (size_t i = 0; i < HG_COUNT(mistakes); i++) {
        const drop_in blas = load(*state, SOCKET, SETTINGS(mistakes[i][0], mistakes[i][1], "HELMGEMM_BLAS_LOG", ""));
        expect_product(&blas, x, mistakes[i][2]);
        expect_product(&blas, x, "");
    }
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
        const drop_in blas = load(*state, "unix:spoiler.sock", NULL);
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
        const drop_in blas = load(*state, "unix:spoiler.sock", SETTINGS("HELMGEMM_BUDGET", cases[i].variable));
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
        const drop_in blas = load(*state, is_http ? url.text : SOCKET, SETTINGS("HELMGEMM_KEY", "scarce-key"));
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
    const drop_in blas = load(*state, "unix:spoiler.sock", SETTINGS("HELMGEMM_BLAS_TIMEOUT", "0.5"));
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
    const drop_in near = load(*state, SOCKET, SETTINGS("HELMGEMM_BLAS_TIMEOUT", "0.5")), *blas = &near;
    test_wait_until(is_served(blas, x));
    const drop_in far = load(*state, url.text, SETTINGS("HELMGEMM_BLAS_TIMEOUT", "0.5"));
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
    const drop_in blas = load(program, SOCKET, NULL);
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
        cmocka_unit_test(what_blas_does_not_read_may_be_nan_or_null),
        cmocka_unit_test(the_threshold_is_the_harmonic_mean_of_the_sizes),
        cmocka_unit_test(operands_are_known_by_all_their_content_and_not_by_address),
        cmocka_unit_test(threads_and_children_each_get_their_own_answers),
        cmocka_unit_test(a_fork_never_lands_in_the_search_for_the_programs_blas),
        cmocka_unit_test(a_child_forked_during_an_http_call_keeps_out_of_libcurl),
        cmocka_unit_test(a_mistake_in_the_settings_is_said_once),
        cmocka_unit_test(a_call_that_fails_halfway_leaves_no_trace_in_c),
        cmocka_unit_test(a_call_carries_the_budget_that_was_last_set),
        cmocka_unit_test(a_spent_quota_is_left_alone_until_its_retry_after),
        cmocka_unit_test(a_server_that_greets_and_stalls_again_gets_a_long_pause),
        cmocka_unit_test(a_stalled_server_costs_one_wait_and_is_used_again),
        cmocka_unit_test(a_restart_loses_the_residents_and_nothing_else),
    };
    return cmocka_run_group_tests(tests, start, test_program_destroy);
}

/* The real program's GEMM socket and route: who may call, what the ledger says, and clients that misbehave. */
#include <dirent.h>
#include <fcntl.h>
#include <openssl/sha.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/server/end_to_end/program.h"
#include "tests/server/gemm/client.h"

#define PATH "gemm.sock"

static int create(void **state) { return test_program_create(state) || chdir(((test_program *)*state)->folder); }

static void start(test_program *program) {
    program->port = 0;
    test_program_start(program, (const char *[]){"--gemm-socket", PATH, "--max-memory", "64M", NULL});
}

/* Each tenant's key is its name. */
static void start_with_keys(test_program *program) {
    static const char *const tenants[][2] = {{"ann", "max_resident = 1M"},
                                             {"bob", "max_resident = 1M"},
                                             {"cy", "models = other"},
                                             {"dee", "requests = 1/month"}};
    FILE *file = fopen("keys.ini", "we");
    assert_non_null(file);
    for (size_t i = 0; i < HG_COUNT(tenants); i++) {
        uint8_t digest[SHA256_DIGEST_LENGTH];
        SHA256((const uint8_t *)tenants[i][0], strlen(tenants[i][0]), digest);
        fprintf(file, "\n[tenant %s]\n%s\nkey = sha256:", tenants[i][0], tenants[i][1]);
        for (size_t j = 0; j < sizeof digest; j++) fprintf(file, "%02x", digest[j]);
    }
    fputs("\n[end]\n", file);
    assert_int_equal(fclose(file), 0);
    test_program_start(program, (const char *[]){"--gemm-socket", PATH, "--config", "keys.ini", NULL});
}

/* Sends the first `bytes` of the problem's memory, and puts a result where the socket would. */
static test_reply post(test_program *program, const char *headers, problem *p, size_t bytes) {
    const int socket = test_connect(program->port);
    memcpy(p->data, &p->call, sizeof p->call);
    test_send(socket, "POST /api/gemm HTTP/1.1\r\nHost: x\r\n%sContent-Length: %zu\r\n\r\n", headers, bytes);
    test_send_bytes(socket, p->data, bytes);
    const test_reply reply = test_program_receive(program, socket);
    if (reply.status != 200) return reply;
    const size_t row_bytes = p->call.n * p->call.element_bytes;
    assert_int_equal(reply.body_bytes, sizeof(hg_gemm_reply) + p->call.m * row_bytes);
    for (uint64_t row = 0; row < p->call.m; row++)
        memcpy(p->data + p->call.out.offset + row * p->call.out.stride * p->call.element_bytes,
               reply.body + sizeof(hg_gemm_reply) + row * row_bytes, row_bytes);
    return reply;
}

static int count_descriptors(const test_program *program) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd", program->pid);
    DIR *folder = opendir(path);
    assert_non_null(folder);
    int count = 0;
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static bool is_measured(test_program *program, const char *line) {
    return strstr(test_program_ask(program, "GET /metrics", "", "").body, line);
}

static void each_call_has_its_row_before_its_reply(void **state) {
    test_program *program = *state;
    start(program);
    struct stat file;
    assert_true(stat(PATH, &file) == 0 && (file.st_mode & 0777) == 0666);
    const int socket = gemm_open(PATH, NULL);
    problem p = problem_of_size(100, 100, 100, 1);
    memcpy(p.call.caller_id, "step 7", sizeof "step 7");
    hg_gemm_reply reply = expect_exact(socket, &p);
    assert_true(reply.energy_uj > 0);
    assert_int_equal(
        test_program_query(program,
                           "SELECT count(*) FROM requests WHERE id = '%s' AND tenant = 'uid-%u' AND model = 'gemm' "
                           "AND route = 'gemm-socket' AND status = 200 AND plan = 'cpu-f32' AND caller_id = 'step 7' "
                           "AND compute_us > 0",
                           reply.id, geteuid()),
        1);
    memcpy(p.call.budget, "cheap", sizeof "cheap");
    reply = gemm_ask(socket, &p);
    expect_status(reply, 400, "a budget is exact, high");
    assert_int_equal(
        test_program_query(program, "SELECT status FROM requests WHERE id = '%s' AND plan = 'none'", reply.id), 400);
    assert_true(is_measured(program, "\nhelmgemm_gemm_operations_total 2000000\n"));
    assert_true(is_measured(program, "\nhelmgemm_gemm_connections 1\n"));
    problem_destroy(&p);
    close(socket);
}

static void over_http_an_operand_travels_once(void **state) {
    test_program *program = *state;
    start(program);
    problem p = problem_create(
        (hg_gemm_call){.element_bytes = 8, .m = 5, .n = 7, .k = 9, .alpha = 2, .b = {HG_GEMM_KEEP, .is_transposed = 1}},
        2, 1);
    test_reply reply = post(program, "", &p, p.call.c.offset);
    expect_reply(reply, 200, "HGR1");
    expect_row(program, &reply);
    assert_true(problem_error(&p) == 0);

    double rows[7][9];
    for (uint64_t i = 0; i < 7 * 9; i++) rows[i / 9][i % 9] = problem_get(&p, p.call.b.place, i / 9, i % 9);
    SHA256((const uint8_t *)rows, sizeof rows, p.call.b.name);
    assert_memory_equal(reply.body + offsetof(hg_gemm_reply, names[1]), p.call.b.name, HG_GEMM_NAME_BYTES);
    expect_reply(post(program, "", &p, p.call.b.place.offset), 400, "b, 7 x 9 with the stride 11 at the offset");
    p.call.b.source = HG_GEMM_NAMED;
    expect_reply(post(program, "", &p, p.call.b.place.offset), 200, "");
    assert_true(problem_error(&p) == 0);

    expect_reply(post(program, "Helmgemm-Budget: lots\r\n", &p, p.bytes), 400, "a budget is");
    expect_reply(post(program, "", &p, 100), 400, "has 240 bytes, and this has only 100");
    p.call.m = p.call.n = 1 << 20, p.call.k = 0;
    expect_reply(post(program, "", &p, sizeof p.call), 413, "the result has 8796093022208 bytes");
    p.call.m = 0;
    expect_reply(post(program, "", &p, sizeof p.call), 200, "");
    problem_destroy(&p);
}

static void keys_and_quotas_hold_on_the_socket(void **state) {
    test_program *program = *state;
    start_with_keys(program);
    static const char *const strangers[] = {NULL, "eve"};
    for (size_t i = 0; i < HG_COUNT(strangers); i++) {
        const int socket = gemm_connect(PATH);
        expect_status(gemm_greet(socket, strangers[i]), 401, "key");
        expect_closed(socket);
    }
    problem p = problem_of_size(4, 4, 4, 1), other = problem_of_size(4, 4, 4, 1);
    const int cy = gemm_open(PATH, "cy"), dee = gemm_open(PATH, "dee");
    expect_status(gemm_ask(cy, &other), 403, "do not include \"gemm\"");
    expect_reply(post(program, "Authorization: Bearer cy\r\n", &p, p.bytes), 403, "gemm");
    expect_reply(post(program, "", &p, sizeof p.call), 401, "");
    expect_exact(dee, &p);
    const hg_gemm_reply refused = gemm_ask(dee, &p);
    assert_true(refused.status == 429 && refused.retry_after_ms > 0);
    assert_int_equal(test_program_query(program, "SELECT count(*) FROM requests WHERE tenant = 'dee'"), 1);
    problem_destroy(&p), problem_destroy(&other);
    close(cy), close(dee);
}

static void a_tenant_cannot_find_or_push_out_anothers_operands(void **state) {
    test_program *program = *state;
    start_with_keys(program);
    const int ann = gemm_open(PATH, "ann"), bob = gemm_open(PATH, "bob");
    problem hers = problem_of_size(256, 2, 256, 1), his = problem_of_size(256, 2, 256, 1);
    his.call.a.source = HG_GEMM_NAMED;
    SHA256((const uint8_t *)his.data + his.call.a.place.offset, 256 * 256 * 4, his.call.a.name);
    hg_gemm_reply before = gemm_ask(bob, &his);
    expect_status(before, 404, "a is not resident");

    hers.call.a.source = HG_GEMM_KEEP;
    assert_memory_equal(expect_exact(ann, &hers).names[0], his.call.a.name, HG_GEMM_NAME_BYTES);
    hg_gemm_reply after = gemm_ask(bob, &his);
    memcpy(after.id, before.id, sizeof after.id);
    assert_memory_equal(&before, &after, sizeof after);
    expect_reply(post(program, "Authorization: Bearer bob\r\n", &his, his.bytes), 404, "a is not resident");
    his.call.m = 255; /* not even a wrong shape tells of it */
    expect_status(gemm_ask(bob, &his), 404, "a is not resident");

    hers.call.a = his.call.a;
    his.call.a.source = HG_GEMM_KEEP;
    for (int i = 0; i < 10; i++) {
        problem_set(&his, his.call.a.place, 0, 0, i);
        assert_int_equal(gemm_ask(bob, &his).resident, HG_GEMM_A_IS_RESIDENT);
    }
    expect_exact(ann, &hers);
    expect_reply(post(program, "Authorization: Bearer ann\r\n", &hers, hers.bytes), 200, "");
    problem_destroy(&hers), problem_destroy(&his);
    close(ann), close(bob);
}

static void lies_about_sizes_are_refused(void **state) {
    start(*state);
    const int socket = gemm_open(PATH, NULL);
    problem p = problem_create((hg_gemm_call){.element_bytes = 4, .m = 4, .n = 5, .k = 6, .alpha = 1, .beta = 1}, 0, 1);
    const struct {
        size_t at;
        uint64_t value;
        const char *words;
    } lies[] = {
        {offsetof(hg_gemm_call, magic), 0x400000000, "starts with \"HGC1\""},
        {offsetof(hg_gemm_call, magic), UINT64_C(2) << 32 | HG_GEMM_CALL_MAGIC, "element_bytes is 2"},
        {offsetof(hg_gemm_call, m), 5, "out, 5 x 5 with the stride 5"},
        {offsetof(hg_gemm_call, m), INT32_MAX, "ends past the call's 616 bytes"},
        {offsetof(hg_gemm_call, n), UINT64_MAX, "the limit is 2147483647"},
        {offsetof(hg_gemm_call, k), 7, "a has the stride 6: expected from its 7 columns"},
        {offsetof(hg_gemm_call, a.source), 3, "a has the source 3"},
        {offsetof(hg_gemm_call, b.source), UINT64_C(2) << 32, "b has is_transposed 2"},
        {offsetof(hg_gemm_call, a.place.offset), UINT64_MAX - 3, "ends past"},
        {offsetof(hg_gemm_call, b.place.offset), 242, "no multiple of 4"},
        {offsetof(hg_gemm_call, c.stride), UINT64_C(1) << 62, "c has the stride"},
        {offsetof(hg_gemm_call, out.offset), p.call.out.offset + 4, "ends past"},
        {offsetof(hg_gemm_call, out.offset), p.call.out.offset - 4, "out overlaps c"},
    };
    for (size_t i = 0; i < HG_COUNT(lies); i++) {
        problem liar = p;
        memcpy((char *)&liar.call + lies[i].at, &lies[i].value, sizeof lies[i].value);
        expect_status(gemm_ask(socket, &liar), 400, lies[i].words);
    }
    gemm_send(socket, p.data, p.bytes, NULL, 0);
    expect_status(gemm_receive(socket), 400, "has 240 bytes, and this has 616");
    gemm_send(socket, "", 0, NULL, 0);
    expect_status(gemm_receive(socket), 400, "and this has 0");
    expect_exact(socket, &p);

    const int rude = gemm_connect(PATH);
    gemm_send(rude, &p.call, sizeof p.call, NULL, 0);
    expect_status(gemm_receive(rude), 400, "expected a hello");
    expect_closed(rude);
    problem_destroy(&p);
    close(socket);
}

static int make_memory(unsigned flags, off_t bytes, int seals) {
    const int memory = memfd_create("odd", MFD_CLOEXEC | MFD_ALLOW_SEALING | flags);
    assert_true(memory >= 0 && ftruncate(memory, bytes) == 0 && fcntl(memory, F_ADD_SEALS, seals) == 0);
    return memory;
}

static void only_sealed_memory_is_mapped(void **state) {
    test_program *program = *state;
    start(program);
    const int socket = gemm_open(PATH, NULL), sealed = F_SEAL_SHRINK | F_SEAL_SEAL;
    problem p = problem_of_size(4, 4, 4, 1);
    const int descriptors = count_descriptors(program);
    const struct {
        int descriptor, status;
        const char *words;
    } cases[] = {
        {make_memory(0, 4096, F_SEAL_SEAL), 400, "F_SEAL_SHRINK"},
        {make_memory(0, 4096, F_SEAL_SHRINK), 400, "F_SEAL_SEAL"},
        {make_memory(0, 4096, sealed | F_SEAL_WRITE), 400, "no seal on writing"},
        {make_memory(0, 0, sealed), 400, "empty"},
        {make_memory(0, (off_t)1 << 40, sealed), 413, "a tenant may share 33554432 bytes"},
        {open("log", O_RDONLY | O_CLOEXEC), 400, "is a memfd"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        gemm_send(socket, &p.call, sizeof p.call, &cases[i].descriptor, 1);
        expect_status(gemm_receive(socket), cases[i].status, cases[i].words);
        close(cases[i].descriptor);
    }
    gemm_send(socket, &p.call, sizeof p.call, (int[]){p.memory, p.memory, p.memory}, 3);
    expect_status(gemm_receive(socket), 400, "more than one descriptor");
    gemm_send(socket, &p.call, sizeof p.call, NULL, 0);
    expect_status(gemm_receive(socket), 400, "past the call's 0 bytes");

    expect_exact(socket, &p);
    assert_int_not_equal(ftruncate(p.memory, 0), 0);
    gemm_send(socket, &p.call, sizeof p.call, NULL, 0); /* the mapping stays */
    expect_status(gemm_receive(socket), 200, "");
    assert_true(problem_error(&p) == 0);
    assert_int_equal(fallocate(p.memory, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096), 0);
    expect_status(gemm_ask(socket, &p), 200, "");
    assert_int_equal(count_descriptors(program), descriptors);
    problem_destroy(&p);
    close(socket);
}

static void clients_that_never_read_or_die_harm_nobody(void **state) {
    test_program *program = *state;
    start(program);
    problem p = problem_of_size(4, 4, 4, 1), large = problem_of_size(700, 700, 700, 1);
    const int deaf = gemm_open(PATH, NULL), mute = gemm_connect(PATH);
    while (send(deaf, "?", 1, MSG_NOSIGNAL) == 1) continue;

    const int doomed = gemm_open(PATH, NULL);
    test_program_pause(program);
    memcpy(large.call.caller_id, "doomed", sizeof "doomed");
    gemm_send(doomed, &large.call, sizeof large.call, &large.memory, 1);
    close(doomed);
    test_program_resume(program);

    const int socket = gemm_open(PATH, NULL);
    expect_exact(socket, &p);
    test_wait_until(is_measured(program, "\nhelmgemm_gemm_connections 2\n"));
    assert_int_equal(test_program_query(program, "SELECT count(*) FROM requests WHERE caller_id = 'doomed'"), 1);
    problem_destroy(&p), problem_destroy(&large);
    close(socket), close(deaf), close(mute);
}

/* It comes last, since the limit cannot be raised again. The server inherits it: of 128 descriptors a tenant gets 2
 * connections. */
static void a_tenant_has_a_share_of_the_connections(void **state) {
    test_program *program = *state;
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){128, 128}), 0);
    start_with_keys(program);
    const int first = gemm_open(PATH, "ann"), second = gemm_open(PATH, "ann"), third = gemm_connect(PATH);
    expect_status(gemm_greet(third, "ann"), 429, "ann has 2 connections");
    expect_closed(third);
    close(gemm_open(PATH, "bob"));
    close(first), close(second);
}

static void a_stop_spares_results_and_a_crash_leaves_no_obstacle(void **state) {
    test_program *program = *state;
    start(program);
    const int socket = gemm_open(PATH, NULL);
    problem p = problem_of_size(50, 50, 50, 1);
    expect_status(gemm_ask(socket, &p), 200, "");
    kill(program->pid, SIGTERM);
    assert_true(test_program_wait(program));
    expect_closed(socket);
    assert_true(problem_error(&p) == 0);
    assert_int_not_equal(access(PATH, F_OK), 0);

    start(program);
    kill(program->pid, SIGKILL);
    waitpid(program->pid, NULL, 0);
    assert_int_equal(access(PATH, F_OK), 0);
    start(program);
    close(gemm_open(PATH, NULL));
    problem_destroy(&p);
}

#define DOORS_TEST(test) cmocka_unit_test_setup_teardown(test, create, test_program_destroy)

int main(void) {
    const struct CMUnitTest tests[] = {
        DOORS_TEST(each_call_has_its_row_before_its_reply),
        DOORS_TEST(over_http_an_operand_travels_once),
        DOORS_TEST(keys_and_quotas_hold_on_the_socket),
        DOORS_TEST(a_tenant_cannot_find_or_push_out_anothers_operands),
        DOORS_TEST(lies_about_sizes_are_refused),
        DOORS_TEST(only_sealed_memory_is_mapped),
        DOORS_TEST(clients_that_never_read_or_die_harm_nobody),
        DOORS_TEST(a_stop_spares_results_and_a_crash_leaves_no_obstacle),
        DOORS_TEST(a_tenant_has_a_share_of_the_connections),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

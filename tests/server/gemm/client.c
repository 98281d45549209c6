#include "tests/server/gemm/client.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/mix.h"
#include "tests/check.h"
#include "tests/server/http/client.h"

enum { PATIENCE_MS = 60000, MOST_DESCRIPTORS = 4 };

static char *address_of(const problem *p, hg_gemm_place place, uint64_t row, uint64_t column) {
    return p->data + place.offset + (row * place.stride + column) * p->call.element_bytes;
}

double problem_get(const problem *p, hg_gemm_place place, uint64_t row, uint64_t column) {
    const void *at = address_of(p, place, row, column);
    return p->call.element_bytes == 8 ? *(const double *)at : *(const float *)at;
}

void problem_set(problem *p, hg_gemm_place place, uint64_t row, uint64_t column, double value) {
    void *at = address_of(p, place, row, column);
    if (p->call.element_bytes == 8)
        *(double *)at = value;
    else
        *(float *)at = (float)value;
}

static hg_gemm_place place_next(problem *p, hg_gemm_shape shape, uint64_t gap) {
    const hg_gemm_place place = {p->bytes, shape.columns + gap};
    p->bytes += (shape.rows * place.stride + gap) * p->call.element_bytes;
    return place;
}

/* With no size, whole numbers. */
static void fill(problem *p, hg_gemm_place place, hg_gemm_shape shape, double size, uint64_t seed) {
    for (uint64_t i = 0; i < shape.rows * shape.columns; i++) {
        const uint64_t bits = hg_mix_bits(seed << 32 | i);
        const double bell = (double)((bits & 0xfffff) + (bits >> 20 & 0xfffff) + (bits >> 44)) / 0x1p19 - 3;
        problem_set(p, place, i / shape.columns, i % shape.columns, size ? size * bell / 1.1 : (double)(bits % 9) - 4);
    }
}

problem problem_create(hg_gemm_call call, uint64_t gap, uint64_t seed) {
    problem p = {call, memfd_create("problem", MFD_CLOEXEC | MFD_ALLOW_SEALING), NULL, sizeof call};
    const hg_gemm_shape a = hg_gemm_shape_of_a(&call), b = hg_gemm_shape_of_b(&call), result = {call.m, call.n};
    p.call.magic = HG_GEMM_CALL_MAGIC;
    p.call.a.place = place_next(&p, a, gap), p.call.b.place = place_next(&p, b, gap);
    p.call.c = place_next(&p, result, gap), p.call.out = place_next(&p, result, gap);
    assert_int_equal(ftruncate(p.memory, (off_t)p.bytes), 0);
    assert_int_equal(fcntl(p.memory, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL), 0);
    p.data = mmap(NULL, p.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, p.memory, 0);
    assert_true(p.data != MAP_FAILED);
    memset(p.data, 0xff, p.bytes);
    if (call.alpha != 0) fill(&p, p.call.a.place, a, 0, 3 * seed), fill(&p, p.call.b.place, b, 0, 3 * seed + 1);
    if (call.beta != 0) fill(&p, p.call.c, result, 0, 3 * seed + 2);
    return p;
}

problem problem_of_size(uint64_t m, uint64_t n, uint64_t k, uint64_t seed) {
    return problem_create((hg_gemm_call){.element_bytes = 4, .m = m, .n = n, .k = k, .alpha = 1}, 0, seed);
}

void problem_destroy(problem *p) {
    munmap(p->data, p->bytes);
    close(p->memory);
}

void problem_fill_reals(problem *p, double size, uint64_t seed) {
    fill(p, p->call.a.place, hg_gemm_shape_of_a(&p->call), size, 3 * seed);
    fill(p, p->call.b.place, hg_gemm_shape_of_b(&p->call), size, 3 * seed + 1);
}

/* As `count` dense lines of k. */
static double *read_lines(const problem *p, hg_gemm_place place, uint64_t count, bool is_k_down) {
    const uint64_t k = p->call.k;
    double *lines = calloc(count * k + 1, sizeof *lines);
    assert_non_null(lines);
    for (uint64_t line = 0; line < count && p->call.alpha != 0; line++)
        for (uint64_t i = 0; i < k; i++)
            lines[line * k + i] = is_k_down ? problem_get(p, place, i, line) : problem_get(p, place, line, i);
    return lines;
}

double problem_error(problem *p) {
    const hg_gemm_call *call = &p->call;
    double *a = read_lines(p, call->a.place, call->m, call->a.is_transposed);
    double *b = read_lines(p, call->b.place, call->n, !call->b.is_transposed);
    long double misses = 0, sizes = 0;
    for (uint64_t row = 0; row < call->m; row++) {
        for (uint64_t column = 0; column < call->n; column++) {
            double sum = 0;
            for (uint64_t i = 0; i < call->k; i++) sum += a[row * call->k + i] * b[column * call->k + i];
            const long double product = call->alpha * sum;
            const double addend = call->beta != 0 ? call->beta * problem_get(p, call->c, row, column) : 0;
            const long double miss = problem_get(p, call->out, row, column) - (product + addend);
            misses += miss * miss, sizes += product * product;
        }
        memset(address_of(p, call->out, row, 0), 0xff, call->n * call->element_bytes);
    }
    free(a), free(b);
    for (size_t at = call->out.offset; at < p->bytes; at++)
        if (p->data[at] != -1) fail_msg("byte %zu, which is no part of the result, was written", at);
    return misses == 0 ? 0 : (double)sqrtl(misses / sizes);
}

int gemm_connect(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    const int made = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    assert_int_equal(connect(made, (struct sockaddr *)&address, sizeof address), 0);
    return made;
}

hg_gemm_reply gemm_greet(int socket, const char *key) {
    hg_gemm_hello hello = {HG_GEMM_HELLO_MAGIC, ""};
    snprintf(hello.key, sizeof hello.key, "%s", key ? key : "");
    gemm_send(socket, &hello, sizeof hello, NULL, 0);
    return gemm_receive(socket);
}

int gemm_open(const char *path, const char *key) {
    const int socket = gemm_connect(path);
    expect_status(gemm_greet(socket, key), 200, "");
    return socket;
}

void gemm_send(int socket, const void *data, size_t bytes, const int *descriptors, size_t count) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(MOST_DESCRIPTORS * sizeof(int))] = {0};
    struct msghdr header = {.msg_iov = &(struct iovec){(void *)data, bytes}, .msg_iovlen = 1};
    if (count) {
        header.msg_control = control, header.msg_controllen = CMSG_SPACE(count * sizeof(int));
        *(struct cmsghdr *)control = (struct cmsghdr){CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA((struct cmsghdr *)control), descriptors, count * sizeof(int));
    }
    assert_int_equal(sendmsg(socket, &header, MSG_NOSIGNAL), bytes);
}

hg_gemm_reply gemm_receive_any(int socket) {
    char data[2 * sizeof(hg_gemm_reply)];
    assert_true(test_has_input(socket, PATIENCE_MS));
    assert_int_equal(recv(socket, data, sizeof data, 0), sizeof(hg_gemm_reply));
    hg_gemm_reply reply;
    hg_error err;
    expect_ok(hg_gemm_reply_read(data, sizeof reply, &reply, &err), &err);
    return reply;
}

hg_gemm_reply gemm_receive(int socket) {
    for (int beats = 0;; beats++) {
        const hg_gemm_reply reply = gemm_receive_any(socket);
        if (reply.status != HG_GEMM_STILL_WORKING || beats > PATIENCE_MS / HG_GEMM_HEARTBEAT_MS) return reply;
    }
}

hg_gemm_reply gemm_ask(int socket, const problem *p) {
    gemm_send(socket, &p->call, sizeof p->call, &p->memory, 1);
    return gemm_receive(socket);
}

void expect_status(hg_gemm_reply reply, int status, const char *words) {
    if ((int)reply.status != status || !strstr(reply.message, words))
        fail_msg("expected %d \"%s\", but got %u \"%s\"", status, words, reply.status, reply.message);
}

hg_gemm_reply expect_exact(int socket, problem *p) {
    const hg_gemm_reply reply = gemm_ask(socket, p);
    expect_status(reply, 200, "");
    const hg_gemm_call *call = &p->call;
    const double error = problem_error(p);
    if (error != 0)
        fail_msg("%s, %d x %d x %d, transposed %u %u, alpha %g, beta %g: the error is %g", reply.plan, (int)call->m,
                 (int)call->n, (int)call->k, call->a.is_transposed, call->b.is_transposed, call->alpha, call->beta,
                 error);
    return reply;
}

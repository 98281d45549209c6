/* A client of the GEMM socket, written from docs/gemm-service.md, and problems whose answers plain loops give.
 * Whatever goes wrong, a minute's silence included, fails the test. */
#pragma once

#include "base/wire/gemm_call.h"

/* A call and its sealed memory. Every byte outside the matrices is 0xff, which is NaN. */
typedef struct {
    hg_gemm_call call;
    int memory;
    char *data;
    size_t bytes;
} problem;

/* Places the matrices, with `gap` elements after each row, and fills a, b and c with small whole numbers, so that all
 * sums are exact. A c that is not to be read stays NaN. `element_bytes` and `alpha` are the caller's. */
problem problem_create(hg_gemm_call call, uint64_t gap, uint64_t seed);
/* f32, with alpha 1. */
problem problem_of_size(uint64_t m, uint64_t n, uint64_t k, uint64_t seed);
void problem_destroy(problem *p);

double problem_get(const problem *p, hg_gemm_place place, uint64_t row, uint64_t column);
void problem_set(problem *p, hg_gemm_place place, uint64_t row, uint64_t column, double value);
/* Fills a and b with bell-shaped numbers of about that size. */
void problem_fill_reals(problem *p, double size, uint64_t seed);
/* The norm of what is wrong with `out`, over the norm of alpha a b. It is 0 only if all is exact. The gaps are checked,
 * and then `out` is made NaN again. */
double problem_error(problem *p);

int gemm_connect(const char *path);
hg_gemm_reply gemm_greet(int socket, const char *key);
/* Connects, and expects a welcome. `key` may be NULL. */
int gemm_open(const char *path, const char *key);
void gemm_send(int socket, const void *data, size_t bytes, const int *descriptors, size_t count);
/* The next reply, which may be a heartbeat. */
hg_gemm_reply gemm_receive_any(int socket);
hg_gemm_reply gemm_receive(int socket);
/* Sends the call with its memory. */
hg_gemm_reply gemm_ask(int socket, const problem *p);

void expect_status(hg_gemm_reply reply, int status, const char *words);
/* Asks, and expects the exact answer. */
hg_gemm_reply expect_exact(int socket, problem *p);

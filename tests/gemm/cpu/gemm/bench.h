/* What each test of one kernel is given. */
#pragma once

#include "tests/gemm/cpu/gemm/trial.h"

typedef struct {
    const hg_kernel *kernel;
    hg_cpu cpu;     /* one thread */
    hg_cpu cramped; /* three threads, and a cache so small that panels are cut into chunks */
    bool is_emulated;
    unsigned short seed[3];
} bench;

int64_t pick(bench *b, int64_t low, int64_t high);
trial_shape with_random_options(bench *b, trial_shape shape);
void fill_random(bench *b, trial *t);
double tolerance(const hg_kernel *kernel);
void expect_error_below(trial *t, double limit);
/* One row or image alone on one thread, and then among others that are hostile, cut up in another way. */
void expect_same_in_company(bench *b, trial_shape shape, int64_t copies);

/* Each returns its number of failures. */
int test_tiles(bench *b);
int test_plain_layers(bench *b);
int test_packing(bench *b);
int test_blocks(bench *b);
int test_calibrated(const bench *shared);
int test_checked(const bench *shared);

/* The yardstick: a bare cuBLASLt product of two square matrices that are already in the precision's own format. */
#pragma once

#include "gemm/device.h"

typedef struct bench_direct bench_direct;

/* The queue is that of the first card, and is used only to fill the operands. */
bench_direct *bench_direct_create(hg_queue *queue, hg_precision precision, int64_t side);
void bench_direct_destroy(bench_direct *direct);
/* The mean of BENCH_REPEATS calls. */
double bench_direct_ns(bench_direct *direct);

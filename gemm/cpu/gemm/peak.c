#include "gemm/cpu/gemm/peak.h"

#include <math.h>

#include "base/clock.h"
#include "gemm/cpu/gemm/blocks/format.h"

/* A trial lasts about 2 ms on a Zen 4, which is short enough for some to escape other processes. */
enum { ITEMS_PER_THREAD = 64, ROUNDS_PER_DEPTH = 64, BLOCK_ROUNDS = 1024, MEASURE_NS = 100000000 };

static int64_t spin_once(const hg_kernel *kernel) {
    return kernel->blocks ? kernel->blocks->spin(BLOCK_ROUNDS) : kernel->spin(ROUNDS_PER_DEPTH * kernel->depth);
}

static void spin(void *context, int64_t item, int thread) {
    (void)item, (void)thread;
    spin_once(context);
}

double hg_kernel_measure_peak(const hg_kernel *kernel, hg_pool *pool) {
    const int64_t items = ITEMS_PER_THREAD * hg_pool_threads(pool);
    const double operations = 2.0 * (double)(items * spin_once(kernel));
    double best = 0;
    for (uint64_t start_ns = hg_now_ns(), end_ns = start_ns + MEASURE_NS; start_ns < end_ns;) {
        hg_pool_run(pool, items, spin, (void *)kernel);
        uint64_t now_ns = hg_now_ns();
        best = fmax(best, operations * 1e9 / (double)(now_ns - start_ns));
        start_ns = now_ns;
    }
    return best;
}

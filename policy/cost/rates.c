#include "policy/cost/rates.h"

#include <math.h>

enum { N = HG_AMOUNT_COUNT, REFITS = 24, PLAIN_REFITS = 6, SWEEPS = 400 };

/* A timing that is off by this share counts half. */
static const double tolerated_error = 0.15;

/* How much the time grows with each rate. The time is also the sum of the rates by these. */
static void find_slopes(const double ns[N], const double amounts[N], double slopes[N]) {
    double computing = 0, fetching = ns[HG_AMOUNT_FETCHED] * amounts[HG_AMOUNT_FETCHED];
    for (int i = HG_AMOUNT_OPERATIONS; i < HG_AMOUNT_FETCHED; i++) computing += ns[i] * amounts[i];
    const double both = hypot(computing, fetching);
    for (int i = 0; i < N; i++) {
        const double side = i == HG_AMOUNT_FETCHED ? fetching : computing;
        slopes[i] = i < HG_AMOUNT_OPERATIONS || both == 0 ? amounts[i] : amounts[i] * side / both;
    }
}

double hg_rates_time(const double ns[N], const double amounts[N]) {
    double slopes[N], time = 0;
    find_slopes(ns, amounts, slopes);
    for (int i = 0; i < N; i++) time += ns[i] * slopes[i];
    return time;
}

/* Least squares from the normal equations, one rate at a time, so that none falls below zero. */
static void descend(double products[N][N], const double sums[N], double ns[N]) {
    for (int sweep = 0; sweep < SWEEPS; sweep++) {
        for (int i = 0; i < N; i++) {
            double rest = sums[i];
            for (int j = 0; j < N; j++) rest -= j == i ? 0 : products[i][j] * ns[j];
            ns[i] = rest > 0 && products[i][i] > 0 ? rest / products[i][i] : 0;
        }
    }
}

static void refit(const hg_timing *timings, size_t count, bool doubts_outliers, double ns[N]) {
    double products[N][N] = {{0}}, sums[N] = {0}, better[N];
    for (const hg_timing *timing = timings; timing < timings + count; timing++) {
        double slopes[N];
        find_slopes(ns, timing->work.amounts, slopes);
        const double miss = log(hg_rates_time(ns, timing->work.amounts) / timing->ns) / tolerated_error;
        const double weight = doubts_outliers ? 1 / (1 + miss * miss) : 1;
        for (int i = 0; i < N; i++) {
            sums[i] += weight * slopes[i] / timing->ns;
            for (int j = 0; j < N; j++) products[i][j] += weight * slopes[i] * slopes[j] / (timing->ns * timing->ns);
        }
    }
    for (int i = 0; i < N; i++) better[i] = ns[i];
    descend(products, sums, better);
    /* Going only part of the way keeps either side of the right angle from vanishing, after which it has no slope. */
    for (int i = 0; i < N; i++) ns[i] += 0.7 * (better[i] - ns[i]);
}

void hg_rates_fit(const hg_timing *timings, size_t count, double ns[N]) {
    for (int i = 0; i < N; i++) {
        double most_per_ns = 0;
        for (size_t t = 0; t < count; t++) most_per_ns = fmax(most_per_ns, timings[t].work.amounts[i] / timings[t].ns);
        ns[i] = most_per_ns > 0 ? 0.5 / most_per_ns : 0;
    }
    for (int i = 0; i < REFITS; i++) refit(timings, count, i >= PLAIN_REFITS, ns);
}

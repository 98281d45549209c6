#include "models/split/shares.h"

#include <math.h>

enum { CPU = 0, HALVINGS = 40 };

/* Predictions are no better than this, and a device that is spared can do other work. */
static const double least_saving = 0.1;
/* To start a thread, and to be woken by its end. */
static const double joining_ns = 100e3;

double hg_shares_time_ns(const hg_pace paces[HG_MAX_DEVICES], const double shares[HG_MAX_DEVICES]) {
    double cpu_ns = paces[CPU].start_ns + paces[CPU].row_ns * shares[CPU], last_ns = 0;
    int busy_count = shares[CPU] > 0;
    for (size_t i = CPU + 1; i < HG_MAX_DEVICES; i++) {
        if (shares[i] == 0) continue;
        busy_count++;
        cpu_ns += paces[i].host_row_ns * shares[i];
        last_ns = fmax(last_ns, paces[i].start_ns + paces[i].row_ns * shares[i]);
    }
    return fmax(last_ns, shares[CPU] > 0 ? cpu_ns : 0) + (busy_count > 1 ? joining_ns : 0);
}

/* Not if its rows cost the CPU more than the CPU's own would. */
static bool can_help(const hg_pace *paces, size_t device) {
    return paces[device].row_ns > 0 && paces[device].host_row_ns < paces[CPU].row_ns;
}

/* The most rows that can be done in that time. */
static double fill_time(const hg_pace *paces, double ns, double *shares) {
    double rows = 0, cpu_ns = ns - paces[CPU].start_ns;
    for (size_t i = CPU + 1; i < HG_MAX_DEVICES; i++) {
        rows += shares[i] = can_help(paces, i) ? fmax(ns - paces[i].start_ns, 0) / paces[i].row_ns : 0;
        cpu_ns -= paces[i].host_row_ns * shares[i];
    }
    shares[CPU] = fmax(cpu_ns, 0) / paces[CPU].row_ns;
    return rows + shares[CPU];
}

double hg_share_rows(const hg_pace paces[HG_MAX_DEVICES], double rows, double shares[HG_MAX_DEVICES]) {
    size_t fastest = CPU;
    double alone_ns = paces[CPU].start_ns + paces[CPU].row_ns * rows;
    for (size_t i = CPU + 1; i < HG_MAX_DEVICES; i++) {
        const double ns = paces[i].start_ns + paces[i].row_ns * rows;
        if (can_help(paces, i) && ns < (fastest == CPU ? 1 - least_saving : 1) * alone_ns) fastest = i, alone_ns = ns;
    }
    double short_ns = 0, enough_ns = alone_ns;
    for (int i = 0; i < HALVINGS; i++) {
        const double ns = (short_ns + enough_ns) / 2;
        *(fill_time(paces, ns, shares) < rows ? &short_ns : &enough_ns) = ns;
    }
    const bool is_enough = fill_time(paces, enough_ns, shares) >= rows;
    const double shared_ns = hg_shares_time_ns(paces, shares);
    if (is_enough && shared_ns < (1 - least_saving) * alone_ns) return shared_ns;
    for (size_t i = 0; i < HG_MAX_DEVICES; i++) shares[i] = i == fastest ? rows : 0;
    return alone_ns;
}

/* What one loaded version of a model has done, as Triton's statistics extension counts it. Safe from any thread. */
#pragma once

#include <pthread.h>

#include "base/arena.h"

typedef struct {
    uint64_t count, ns;
} hg_duration;

typedef struct {
    hg_duration success, fail;
    uint64_t queue_ns, input_ns, infer_ns, output_ns; /* of the successes */
    uint64_t row_count;
    double run_count; /* each request adds its share of a run */
    int64_t last_us;  /* when the newest request came, since the Unix epoch */
} hg_counts;

/* Clients divide one count by another, so all move together. */
typedef struct {
    pthread_mutex_t mutex;
    hg_counts counts;
} hg_statistics;

/* NULL for want of memory. */
hg_statistics *hg_statistics_create(hg_arena *arena, hg_error *err);
void hg_statistics_add(hg_statistics *statistics, const hg_counts *more);
hg_counts hg_statistics_read(hg_statistics *statistics);

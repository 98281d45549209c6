#include "server/repository/statistics.h"

hg_statistics *hg_statistics_create(hg_arena *arena, hg_error *err) {
    hg_statistics *statistics = hg_arena_array(arena, 1, sizeof *statistics, err);
    if (statistics) pthread_mutex_init(&statistics->mutex, NULL);
    return statistics;
}

static void add_duration(hg_duration *sum, hg_duration more) {
    sum->count += more.count;
    sum->ns += more.ns;
}

void hg_statistics_add(hg_statistics *statistics, const hg_counts *more) {
    hg_counts *sum = &statistics->counts;
    pthread_mutex_lock(&statistics->mutex);
    add_duration(&sum->success, more->success);
    add_duration(&sum->fail, more->fail);
    sum->queue_ns += more->queue_ns;
    sum->input_ns += more->input_ns;
    sum->infer_ns += more->infer_ns;
    sum->output_ns += more->output_ns;
    sum->row_count += more->row_count;
    sum->run_count += more->run_count;
    sum->last_us = hg_max(sum->last_us, more->last_us);
    pthread_mutex_unlock(&statistics->mutex);
}

hg_counts hg_statistics_read(hg_statistics *statistics) {
    pthread_mutex_lock(&statistics->mutex);
    const hg_counts counts = statistics->counts;
    pthread_mutex_unlock(&statistics->mutex);
    return counts;
}

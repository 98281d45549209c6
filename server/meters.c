#include "server/meters.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/log.h"
#include "store/tariff.h"

enum { WINDOW_NS = 1000 * 1000 * 1000 };

typedef struct {
    uint64_t time_ns, energy_uj, own_busy_ns, host_busy_ns;
} reading;

typedef struct {
    hg_device *device;
    hg_tariff tariff; /* under the mutex, as is the next */
    uint64_t own_busy_ns;
    atomic_int run_count;
    reading window_start; /* the sampler's, as are the rest */
    bool has_window, is_failing;
} account;

struct hg_meters {
    pthread_mutex_t mutex;
    size_t count;
    account accounts[HG_MAX_DEVICES];
    char stat_path[PATH_MAX];
    pthread_t sampler;
    bool has_sampler;
    sem_t stop;
};

static bool has_counter(const account *each) { return strcmp(each->device->meter->source, HG_MODELLED_SOURCE) != 0; }

/* RAPL counts the whole host, so its joules are spread over every process's CPU time, not ours alone. */
static uint64_t read_host_busy_ns(const char *stat_path) {
    enum { IDLE = 3, WAITING_FOR_IO = 4, FIELDS = 7 }; /* of "cpu user nice system idle iowait irq softirq" */
    char line[256];
    FILE *file = fopen(stat_path, "re");
    if (!file) return 0;
    char *at = fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
    fclose(file);
    uint64_t ticks = 0;
    for (int field = 0; at && field < FIELDS; field++) {
        uint64_t number = strtoull(at, &at, 10);
        if (field != IDLE && field != WAITING_FOR_IO) ticks += number;
    }
    return ticks * (1000000000 / sysconf(_SC_CLK_TCK));
}

static void note_gap(hg_meters *meters, account *each, const hg_error *cause) {
    if (!each->is_failing)
        hg_log(HG_LOG_WARNING, "%s: %s; its energy is modelled until the meter reads again", each->device->name,
               cause->text);
    each->is_failing = true;
    each->has_window = false;
    pthread_mutex_lock(&meters->mutex);
    each->tariff.is_metered = false;
    pthread_mutex_unlock(&meters->mutex);
}

static void sample_account(hg_meters *meters, account *each, uint64_t now_ns) {
    reading now = {.time_ns = now_ns}, start = each->window_start;
    hg_error err;
    if (each->device->meter->read(each->device->meter, &now.energy_uj, &err) != HG_OK) {
        note_gap(meters, each, &err);
        return;
    }
    each->is_failing = false;
    if (each->device->is_host) now.host_busy_ns = read_host_busy_ns(meters->stat_path);

    pthread_mutex_lock(&meters->mutex);
    now.own_busy_ns = each->own_busy_ns;
    hg_meter_window window = {
        .duration_ns = now.time_ns - start.time_ns,
        .energy_uj = now.energy_uj - start.energy_uj,
        .busy_ns = hg_max(now.own_busy_ns - start.own_busy_ns, now.host_busy_ns - start.host_busy_ns),
    };
    bool awaits_run = each->has_window && each->run_count > 0 && hg_window_is_quiet(&window);
    if (each->has_window && !awaits_run) hg_tariff_learn(&each->tariff, &window);
    pthread_mutex_unlock(&meters->mutex);

    if (!awaits_run) each->window_start = now;
    each->has_window = true;
}

void hg_meters_sample(hg_meters *meters, uint64_t now_ns) {
    for (size_t i = 0; i < meters->count; i++)
        if (has_counter(&meters->accounts[i])) sample_account(meters, &meters->accounts[i], now_ns);
}

static void *keep_sampling(void *context) {
    hg_meters *meters = context;
    pthread_setname_np(pthread_self(), "hg-meters");
    for (;;) {
        uint64_t now_ns = hg_now_ns();
        hg_meters_sample(meters, now_ns);
        struct timespec next = hg_timespec(now_ns + WINDOW_NS);
        int result;
        do result = sem_clockwait(&meters->stop, CLOCK_MONOTONIC, &next);
        while (result != 0 && errno == EINTR);
        if (result == 0) return NULL;
    }
}

hg_status hg_meters_start(hg_meters *meters, hg_error *err) {
    bool needs_sampler = false;
    for (size_t i = 0; i < meters->count; i++) needs_sampler |= has_counter(&meters->accounts[i]);
    if (needs_sampler && pthread_create(&meters->sampler, NULL, keep_sampling, meters) != 0)
        return hg_fail(err, HG_NO_MEMORY, "the meters' thread cannot be started");
    meters->has_sampler = needs_sampler;
    return HG_OK;
}

hg_status hg_meters_create(const hg_device_list *devices, const char *root, hg_meters **out, hg_error *err) {
    hg_meters *meters = *out = malloc(sizeof *meters);
    if (!meters) return hg_fail(err, HG_NO_MEMORY, "no memory for the meters");
    *meters = (hg_meters){.mutex = PTHREAD_MUTEX_INITIALIZER, .count = devices->count};
    sem_init(&meters->stop, 0, 0);
    snprintf(meters->stat_path, sizeof meters->stat_path, "%s/proc/stat", root);
    for (size_t i = 0; i < devices->count; i++) {
        const hg_meter *meter = devices->devices[i]->meter;
        meters->accounts[i].device = devices->devices[i];
        meters->accounts[i].tariff = (hg_tariff){.idle_watts = meter->idle_watts, .busy_watts = meter->busy_watts};
    }
    return HG_OK;
}

void hg_meters_destroy(hg_meters *meters) {
    if (!meters) return;
    sem_post(&meters->stop);
    if (meters->has_sampler) pthread_join(meters->sampler, NULL);
    sem_destroy(&meters->stop);
    free(meters);
}

void hg_meters_count_runs(hg_meters *meters, uint32_t devices, int change) {
    for (size_t i = 0; i < meters->count; i++)
        if (devices >> i & 1) meters->accounts[i].run_count += change;
}

static void add_source(hg_ledger_row *row, const char *source) {
    if (strstr(row->energy_source, source)) return;
    size_t used = strlen(row->energy_source);
    snprintf(row->energy_source + used, sizeof row->energy_source - used, "%s%s", used ? "+" : "", source);
}

void hg_meters_charge(hg_meters *meters, const uint64_t busy_ns[HG_MAX_DEVICES], hg_ledger_row *row) {
    pthread_mutex_lock(&meters->mutex);
    for (size_t i = 0; i < meters->count; i++) {
        account *each = &meters->accounts[i];
        if (!busy_ns[i]) continue;
        if (!row->energy_uj) row->energy_source[0] = '\0';
        each->own_busy_ns += busy_ns[i];
        row->energy_uj += (int64_t)ceil(each->tariff.busy_watts * (double)busy_ns[i] / 1000);
        add_source(row, each->tariff.is_metered ? each->device->meter->source : HG_MODELLED_SOURCE);
    }
    pthread_mutex_unlock(&meters->mutex);
}

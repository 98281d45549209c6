#include "server/meters.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "gemm/cpu/device.h"
#include "policy/pins.h"
#include "server/events.h"
#include "server/host.h"

_Static_assert((int)HG_ROW_MAX_SHARES == (int)HG_MAX_DEVICES, "each device has one meter");

enum {
    WINDOW_NS = 1000 * 1000 * 1000,
    /* NVML's counter steps every 100 ms, and a window that ended between steps would miss its last work. */
    STEP_POLL_US = 10000,
    STEP_POLLS = 25,
    MAX_WORKERS = 4 * HG_MAX_DEVICES,
};

/* Each counts from some moment of its own. */
typedef struct {
    bool has_energy;
    uint64_t energy_uj, process_ns, compute_ns, host_ns;
} totals;

typedef struct {
    hg_device *device;
    char name[sizeof(hg_meter){0}.name];
    totals last;
    bool is_away; /* of a remote device */
} gauge;

struct hg_meters {
    const char *root;
    hg_host host;
    size_t count;
    gauge gauges[HG_MAX_DEVICES];
    hg_meter_identity identities[HG_MAX_DEVICES];
    hg_tariff tariffs[HG_MAX_DEVICES];
    hg_ledger *ledger;
    hg_accounts *accounts;

    pthread_t sampler;
    bool has_sampler;
    sem_t wake;
    atomic_bool is_stopping;

    pthread_mutex_t mutex; /* guards the rest */
    size_t worker_count;
    clockid_t worker_clocks[MAX_WORKERS];
    uint64_t past_workers_ns;
};

void hg_meters_add_worker(hg_meters *meters) {
    pthread_mutex_lock(&meters->mutex);
    assert(meters->worker_count < MAX_WORKERS);
    pthread_getcpuclockid(pthread_self(), &meters->worker_clocks[meters->worker_count++]);
    pthread_mutex_unlock(&meters->mutex);
}

void hg_meters_remove_worker(hg_meters *meters) {
    clockid_t own, *each = meters->worker_clocks;
    pthread_getcpuclockid(pthread_self(), &own);
    pthread_mutex_lock(&meters->mutex);
    while (*each != own) each++;
    *each = meters->worker_clocks[--meters->worker_count];
    meters->past_workers_ns += hg_clock_ns(own);
    pthread_mutex_unlock(&meters->mutex);
}

static uint64_t read_compute_ns(hg_meters *meters, const hg_device *cpu) {
    pthread_mutex_lock(&meters->mutex);
    uint64_t total_ns = meters->past_workers_ns;
    for (size_t i = 0; i < meters->worker_count; i++) total_ns += hg_clock_ns(meters->worker_clocks[i]);
    pthread_mutex_unlock(&meters->mutex);
    return total_ns + hg_cpu_worker_time_ns(cpu);
}

static hg_status read_counter(hg_meter *meter, bool awaits_step, uint64_t *total_uj, hg_error *err) {
    HG_TRY(meter->read(meter, total_uj, err));
    if (!awaits_step || !meter->is_stepped) return HG_OK;
    uint64_t first_uj = *total_uj;
    for (int poll = 0; poll < STEP_POLLS && *total_uj == first_uj; poll++) {
        usleep(STEP_POLL_US);
        HG_TRY(meter->read(meter, total_uj, err));
    }
    return *total_uj == first_uj ? hg_fail(err, HG_DEVICE, "its energy counter has stopped") : HG_OK;
}

static totals read_totals(hg_meters *meters, size_t index, bool ends_window, hg_error *failure) {
    hg_device *device = meters->gauges[index].device;
    totals now = {0};
    bool has_counter = hg_meter_has_counter(&meters->identities[index]);
    now.has_energy = has_counter && read_counter(device->meter, ends_window, &now.energy_uj, failure) == HG_OK;
    if (!device->is_host) return now;
    now.compute_ns = read_compute_ns(meters, device);
    now.process_ns = hg_clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    /* RAPL covers the whole host, while the model covers only this process. */
    if (has_counter) now.host_ns = hg_host_busy_ns(meters->root);
    return now;
}

static void announce_change(hg_meters *meters, const char *device, bool has_energy, const hg_error *failure) {
    if (has_energy)
        hg_announce(meters->ledger, HG_LOG_INFO, (hg_event){.kind = "meter_back", .device = device},
                    "%s: its meter reads again", device);
    else
        hg_announce(meters->ledger, HG_LOG_WARNING, (hg_event){.kind = "meter_gap", .device = device},
                    "%s: %s; its energy is modelled until the meter reads again", device, failure->text);
}

/* The device has logged it. */
static void note_presence(hg_meters *meters, gauge *each) {
    hg_error news = {"it is back"};
    const bool is_away = each->device->meter->read(each->device->meter, &(uint64_t){0}, &news) != HG_OK;
    if (is_away != each->is_away && meters->ledger)
        hg_ledger_note(meters->ledger, &(hg_event){.at_us = hg_wall_us(),
                                                   .kind = is_away ? "remote_away" : "remote_back",
                                                   .device = each->device->name,
                                                   .detail = news.text});
    each->is_away = is_away;
}

static void sample(hg_meters *meters, size_t index) {
    gauge *each = &meters->gauges[index];
    if (each->device->is_remote) note_presence(meters, each);
    hg_error failure;
    totals now = read_totals(meters, index, true, &failure), last = each->last;
    hg_meter_reading reading = {
        .time_ns = hg_now_ns(),
        .time_us = hg_wall_us(),
        .has_energy = last.has_energy && now.has_energy && now.energy_uj > last.energy_uj,
        .energy_uj = (int64_t)(now.energy_uj - last.energy_uj),
        .has_cpu_times = each->device->is_host,
        .process_ns = now.process_ns - last.process_ns,
        .compute_ns = now.compute_ns - last.compute_ns,
    };
    if (last.host_ns && now.host_ns > last.host_ns + reading.process_ns)
        reading.others_ns = now.host_ns - last.host_ns - reading.process_ns;
    if (!hg_accounts_read(meters->accounts, index, &reading)) return;
    each->last = now;
    if (now.has_energy != last.has_energy) announce_change(meters, each->device->name, now.has_energy, &failure);
}

void hg_meters_sample(hg_meters *meters) {
    for (size_t i = 0; i < meters->count; i++) sample(meters, i);
}

static void *keep_sampling(void *context) {
    hg_meters *meters = context;
    pthread_setname_np(pthread_self(), "hg-meters");
    for (;;) {
        struct timespec next = hg_timespec(hg_now_ns() + WINDOW_NS);
        int result;
        do result = sem_clockwait(&meters->wake, CLOCK_MONOTONIC, &next);
        while (result != 0 && errno == EINTR);
        if (meters->is_stopping) return NULL;
        hg_meters_sample(meters);
    }
}

hg_status hg_meters_start(hg_meters *meters, hg_error *err) {
    meters->has_sampler = pthread_create(&meters->sampler, NULL, keep_sampling, meters) == 0;
    return meters->has_sampler ? HG_OK : hg_fail(err, HG_NO_MEMORY, "the meters' thread cannot be started");
}

hg_status hg_meters_open(hg_meters *meters, hg_ledger *ledger,
                         void (*on_closing)(void *context, const hg_closing *closing), void *context, hg_error *err) {
    meters->ledger = ledger;
    for (size_t i = 0; i < meters->count; i++) {
        gauge *each = &meters->gauges[i];
        hg_error failure;
        each->last = read_totals(meters, i, false, &failure);
        if (hg_meter_has_counter(&meters->identities[i]) && !each->last.has_energy)
            announce_change(meters, each->device->name, false, &failure);
    }
    hg_accounts_options options = {meters->identities, meters->tariffs, meters->count, hg_now_ns(),
                                   hg_wall_us(),       on_closing,      context,       &meters->wake};
    return hg_accounts_create(&options, &meters->accounts, err);
}

static void describe_meter(hg_meters *meters, size_t index, hg_device *device) {
    const hg_meter *meter = device->meter;
    gauge *each = &meters->gauges[index];
    each->device = device;
    if (meter->name[0])
        memcpy(each->name, meter->name, sizeof each->name);
    else
        snprintf(each->name, sizeof each->name, "%s:%s", meter->source, device->name);
    meters->identities[index] =
        (hg_meter_identity){meters->host.id, meters->host.name, each->name, device->name, meter->source};
    meters->tariffs[index] =
        (hg_tariff){meter->idle_watts, meter->busy_watts, .max_busy_watts = device->is_host ? 0 : meter->busy_watts};
    if (device->is_remote) meters->tariffs[index] = (hg_tariff){.remote_watts = meter->remote_watts};
}

static void describe_meters(hg_meters *meters, const hg_device_list *devices, const hg_meter_options *options) {
    hg_host_identify(meters->root, &meters->host);
    for (size_t i = 0; i < devices->count; i++) describe_meter(meters, i, devices->devices[i]);
    for (const hg_idle_watts *idle = options->idle; idle < options->idle + options->idle_count; idle++) {
        size_t index = hg_device_index(devices, idle->device);
        if (index == devices->count || devices->devices[index]->is_remote) {
            hg_log(HG_LOG_WARNING, "--idle-watts names %s, which is not open on this machine", idle->device);
            continue;
        }
        meters->tariffs[index].idle_watts = idle->watts;
        meters->tariffs[index].is_rest_given = true;
    }
}

hg_status hg_meters_create(const hg_device_list *devices, const hg_meter_options *options, hg_meters **out,
                           hg_error *err) {
    hg_meters *meters = *out = malloc(sizeof *meters);
    if (!meters) return hg_fail(err, HG_NO_MEMORY, "no memory for the meters");
    *meters = (hg_meters){
        .root = options->root ? options->root : "", .count = devices->count, .mutex = PTHREAD_MUTEX_INITIALIZER};
    sem_init(&meters->wake, 0, 0);
    describe_meters(meters, devices, options);
    return HG_OK;
}

const hg_meter_identity *hg_meters_identities(const hg_meters *meters) { return meters->identities; }

hg_accounts *hg_meters_accounts(const hg_meters *meters) { return meters->accounts; }

void hg_meters_stop(hg_meters *meters) {
    if (!meters || !meters->accounts) return;
    meters->is_stopping = true;
    sem_post(&meters->wake);
    if (meters->has_sampler) pthread_join(meters->sampler, NULL);
    hg_meters_sample(meters);
    hg_accounts_destroy(meters->accounts);
    meters->accounts = NULL;
}

void hg_meters_destroy(hg_meters *meters) {
    if (!meters) return;
    hg_meters_stop(meters);
    sem_destroy(&meters->wake);
    free(meters);
}

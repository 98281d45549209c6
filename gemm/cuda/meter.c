/* NVML comes with the driver and not with the toolkit, so it is loaded at run time and declared here. */
#include "gemm/cuda/meter.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"

/* The model is rough: a card at rest draws about a sixth of its power limit, and a busy one all of it. */
enum { TYPICAL_LIMIT_WATTS = 300, LIMIT_OVER_IDLE = 6 };

typedef struct nvml_card nvml_card;

/* Each function gives 0 for success. */
typedef struct {
    void *library;
    bool is_started;
    int (*init)(void);
    int (*shut_down)(void);
    const char *(*describe)(int result);
    int (*find_card)(const char *pci_bus_id, nvml_card **out);
    int (*get_limit_mw)(nvml_card *card, unsigned *out);
    int (*get_energy_mj)(nvml_card *card, unsigned long long *out);
} nvml_api;

typedef struct {
    hg_meter base;
    nvml_api nvml;
    nvml_card *card;
    unsigned long long last_mj;
    uint64_t total_uj;
    double limit_watts;
    uint64_t opened_ns;
    _Atomic uint64_t busy_ns;
} cuda_meter;

static hg_status start_nvml(nvml_api *nvml, hg_error *err) {
    nvml->library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!nvml->library) return hg_fail(err, HG_NOT_FOUND, "%s", dlerror());
    nvml->init = dlsym(nvml->library, "nvmlInit_v2");
    nvml->shut_down = dlsym(nvml->library, "nvmlShutdown");
    nvml->describe = dlsym(nvml->library, "nvmlErrorString");
    nvml->find_card = dlsym(nvml->library, "nvmlDeviceGetHandleByPciBusId_v2");
    nvml->get_limit_mw = dlsym(nvml->library, "nvmlDeviceGetEnforcedPowerLimit");
    nvml->get_energy_mj = dlsym(nvml->library, "nvmlDeviceGetTotalEnergyConsumption");
    if (!(nvml->init && nvml->shut_down && nvml->describe && nvml->find_card && nvml->get_limit_mw &&
          nvml->get_energy_mj))
        return hg_fail(err, HG_UNSUPPORTED, "NVML is too old");
    int result = nvml->init();
    nvml->is_started = result == 0;
    return result ? hg_fail(err, HG_DEVICE, "NVML does not start: %s", nvml->describe(result)) : HG_OK;
}

static hg_status open_counter(cuda_meter *meter, const char *pci_bus_id, hg_error *err) {
    nvml_api *nvml = &meter->nvml;
    HG_TRY(start_nvml(nvml, err));
    int result = nvml->find_card(pci_bus_id, &meter->card);
    if (result) return hg_fail(err, HG_NOT_FOUND, "NVML has no card at %s: %s", pci_bus_id, nvml->describe(result));
    unsigned limit_mw;
    if (nvml->get_limit_mw(meter->card, &limit_mw) == 0 && limit_mw > 0) meter->limit_watts = limit_mw / 1000.0;
    result = nvml->get_energy_mj(meter->card, &meter->last_mj);
    return result ? hg_fail(err, HG_UNSUPPORTED, "NVML has no energy counter: %s", nvml->describe(result)) : HG_OK;
}

static hg_status read_counter(hg_meter *base, uint64_t *total_uj, hg_error *err) {
    cuda_meter *meter = (cuda_meter *)base;
    unsigned long long before_mj = meter->last_mj, now_mj;
    int result = meter->nvml.get_energy_mj(meter->card, &now_mj);
    if (result) return hg_fail(err, HG_DEVICE, "reading NVML's energy counter: %s", meter->nvml.describe(result));
    meter->last_mj = now_mj;
    if (now_mj < before_mj) return hg_fail(err, HG_DEVICE, "NVML's energy counter was reset");
    meter->total_uj += (now_mj - before_mj) * 1000;
    *total_uj = meter->total_uj;
    return HG_OK;
}

static hg_status read_model(hg_meter *base, uint64_t *total_uj, hg_error *err) {
    (void)err;
    cuda_meter *meter = (cuda_meter *)base;
    /* Queues overlap, but the card is never busy for longer than has passed. */
    double wall_ns = (double)(hg_now_ns() - meter->opened_ns), busy_ns = (double)atomic_load(&meter->busy_ns);
    if (busy_ns > wall_ns) busy_ns = wall_ns;
    double idle_watts = meter->limit_watts / LIMIT_OVER_IDLE;
    *total_uj = (uint64_t)((idle_watts * wall_ns + (meter->limit_watts - idle_watts) * busy_ns) / 1000);
    return HG_OK;
}

hg_status hg_cuda_meter_create(const char *pci_bus_id, hg_meter **out, hg_error *err) {
    *out = NULL;
    cuda_meter *meter = calloc(1, sizeof *meter);
    if (!meter) return hg_fail(err, HG_NO_MEMORY, "no memory for a card's meter");
    meter->limit_watts = TYPICAL_LIMIT_WATTS;
    hg_error why;
    bool has_counter = open_counter(meter, pci_bus_id, &why) == HG_OK;
    meter->opened_ns = hg_now_ns();

    hg_meter *base = &meter->base;
    base->read = has_counter ? read_counter : read_model;
    base->source = has_counter ? "nvml" : "model";
    base->is_stepped = has_counter;
    base->idle_watts = meter->limit_watts / LIMIT_OVER_IDLE;
    base->busy_watts = meter->limit_watts - base->idle_watts;
    snprintf(base->name, sizeof base->name, "%s:%s", base->source, pci_bus_id);
    if (has_counter)
        snprintf(base->note, sizeof base->note, "NVML's energy counter, for the whole board at %s", pci_bus_id);
    else
        snprintf(base->note, sizeof base->note, "busy time at %u to %u W: %.110s", (unsigned)base->idle_watts,
                 (unsigned)meter->limit_watts, why.text);
    *out = base;
    return HG_OK;
}

void hg_cuda_meter_add_busy(hg_meter *meter, uint64_t busy_ns) {
    atomic_fetch_add(&((cuda_meter *)meter)->busy_ns, busy_ns);
}

void hg_cuda_meter_destroy(hg_meter *base) {
    cuda_meter *meter = (cuda_meter *)base;
    if (!meter) return;
    if (meter->nvml.is_started) meter->nvml.shut_down();
    if (meter->nvml.library) dlclose(meter->nvml.library);
    free(meter);
}

/* NVML. The toolkit has no header for it, so these declarations follow its manual. */
#include <cstdio>

#include "base/clock.h"
#include "tests/gemm/cuda/standin/state.h"

using namespace standin;

namespace {

enum result {
    SUCCESS = 0,
    UNINITIALIZED = 1,
    NOT_SUPPORTED = 3,
    NOT_FOUND = 6,
    DRIVER_NOT_LOADED = 9,
    GPU_IS_LOST = 15
};
constexpr uint64_t IDLE_WATTS = 70, LIMIT_WATTS = 700, STEP_NS = 100'000'000;

int starts;

int nvml_call(const char *name, const std::function<result()> &body) {
    std::lock_guard guard(driver().lock);
    if (starts == 0) return refuse(UNINITIALIZED, "calling NVML when it is not started");
    return is_injected(name) ? GPU_IS_LOST : body();
}

} // namespace

extern "C" {

int nvmlInit_v2(void) {
    std::lock_guard guard(driver().lock);
    if (is_missing("driver") || is_injected(__func__)) return DRIVER_NOT_LOADED;
    starts++;
    driver().counts.live_objects++;
    return SUCCESS;
}

int nvmlShutdown(void) {
    return nvml_call(__func__, [] {
        starts--;
        driver().counts.live_objects--;
        return SUCCESS;
    });
}

const char *nvmlErrorString(int code) {
    switch (code) {
    case NOT_SUPPORTED: return "Not Supported";
    case NOT_FOUND: return "Not Found";
    case DRIVER_NOT_LOADED: return "Driver Not Loaded";
    case GPU_IS_LOST: return "GPU is lost";
    default: return "Unknown Error";
    }
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, card_state **out) {
    return nvml_call(__func__, [&] {
        unsigned bus;
        if (sscanf(bus_id, "%*x:%x:", &bus) != 1 || bus < 1 || int(bus) > driver().card_count) return NOT_FOUND;
        *out = &driver().cards[bus - 1];
        return SUCCESS;
    });
}

int nvmlDeviceGetEnforcedPowerLimit(card_state *, unsigned *milliwatts) {
    return nvml_call(__func__, [&] {
        *milliwatts = LIMIT_WATTS * 1000;
        return SUCCESS;
    });
}

int nvmlDeviceGetTotalEnergyConsumption(card_state *card, unsigned long long *millijoules) {
    return nvml_call(__func__, [&] {
        if (is_missing("counter")) return NOT_SUPPORTED;
        uint64_t step = (hg_now_ns() - driver().reset_ns) / STEP_NS;
        if (step != card->energy_step)
            card->energy_mj = (IDLE_WATTS * step * STEP_NS + (LIMIT_WATTS - IDLE_WATTS) * card->busy_ns) / 1'000'000;
        card->energy_step = step;
        *millijoules = card->energy_mj;
        return SUCCESS;
    });
}
}

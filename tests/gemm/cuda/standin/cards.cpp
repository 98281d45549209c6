/* The cards, their settings and their errors. */
#include <dlfcn.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "base/clock.h"
#include "tests/gemm/cuda/standin/state.h"

using namespace standin;

namespace {

thread_local int chosen_card;
thread_local cudaError_t last_error;

const char *setting(const char *name, const char *otherwise) {
    const char *text = getenv(name);
    return text && *text ? text : otherwise;
}

long number_setting(const char *name, const char *otherwise, long most) {
    char *end;
    long number = strtol(setting(name, otherwise), &end, 10);
    if (*end || number < 0 || number > most) die("%s must be a number from 0 to %ld", name, most);
    return number;
}

driver_state *set_up(driver_state *state) {
    state->card_count = number_setting("HELMGEMM_STANDIN_CARDS", "1", MAX_CARDS);
    state->memory_bytes = number_setting("HELMGEMM_STANDIN_MEMORY_MIB", "4096", 1 << 20) << 20;
    state->capability = number_setting("HELMGEMM_STANDIN_CAPABILITY", "90", 90);
    state->missing = setting("HELMGEMM_STANDIN_MISSING", "");
    state->fault_file = setting("HELMGEMM_STANDIN_FAULT_FILE", "");
    const char *failure = setting("HELMGEMM_STANDIN_FAIL", ":0"), *colon = strchr(failure, ':');
    if (!colon) die("HELMGEMM_STANDIN_FAIL must be CALL:N or CALL:N+");
    char *end;
    state->failing_call.assign(failure, colon);
    state->calls_until_failure = strtol(colon + 1, &end, 10);
    state->keeps_failing = *end == '+';
    state->reset_ns = hg_now_ns();
    for (card_state &card : state->cards) card = {cudaSuccess, card.used_bytes, 0, 0, 0};
    standin_counts kept = state->counts;
    state->counts = {};
    state->counts.live_objects = kept.live_objects;
    state->counts.device_bytes = kept.device_bytes;
    return state;
}

cudaError_t run_call(const char *name, call_kind kind, const std::function<cudaError_t()> &body) {
    if (is_missing("driver")) return cudaErrorInsufficientDriver;
    if (driver().card_count == 0) return cudaErrorNoDevice;
    cudaError_t &fault = driver().cards[chosen_card].fault;
    if (kind != RELEASES && !fault && is_injected(name)) {
        if (kind == CREATES) return cudaErrorMemoryAllocation;
        fault = cudaErrorLaunchFailure;
    }
    if (fault && kind != RELEASES) return fault;
    cudaError_t error = body();
    return fault ? fault : error;
}

/* Naming and describing cards needs no context, so it works after a fault. */
cudaError_t about_card(int card, const std::function<void()> &body) {
    std::lock_guard guard(driver().lock);
    if (is_missing("driver")) return last_error = cudaErrorInsufficientDriver;
    if (driver().card_count == 0) return last_error = cudaErrorNoDevice;
    if (card < 0 || card >= driver().card_count) return last_error = cudaErrorInvalidDevice;
    body();
    return cudaSuccess;
}

} // namespace

namespace standin {

driver_state &driver() {
    static driver_state *const state = set_up(new driver_state()); /* never destroyed: threads may outlive main */
    return *state;
}

int current_card() { return chosen_card; }

bool is_missing(const char *part) { return driver().missing.find(part) != std::string::npos; }

/* The programming guide's table of limits by compute capability. */
int max_shared_bytes() {
    int capability = driver().capability;
    return (capability == 90 ? 227 : capability == 80 ? 163 : capability > 80 ? 99 : 64) << 10;
}

bool is_injected(const char *name) {
    driver_state &state = driver();
    if (state.failing_call != name && (state.failing_call != "any" || strncmp(name, "nvml", 4) == 0)) return false;
    long left = --state.calls_until_failure;
    bool fails = left == 0 || (left < 0 && state.keeps_failing);
    state.counts.injected_failures += fails;
    return fails;
}

void explain_refusal(const char *why) {
    driver().counts.refusals++;
    fprintf(stderr, "CUDA stand-in refuses: %s\n", why);
}

void die(const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "CUDA stand-in: %s\n", text);
    abort();
}

cudaError_t call(const char *name, call_kind kind, const std::function<cudaError_t()> &body) {
    std::lock_guard guard(driver().lock);
    cudaError_t error = run_call(name, kind, body);
    if (error != cudaSuccess && error != cudaErrorNotReady) last_error = error;
    return error;
}

} // namespace standin

standin_counts standin_count(void) {
    std::lock_guard guard(driver().lock);
    return driver().counts;
}

void standin_reset(void) {
    std::lock_guard guard(driver().lock);
    set_up(&driver());
    chosen_card = 0;
    last_error = cudaSuccess;
}

/* Whatever links the stand-in has its `dlopen` sent here, and finds NVIDIA's libraries in this one. */
extern "C" void *__wrap_dlopen(const char *path, int flags) { // NOLINT(clang-diagnostic-reserved-*): the linker's name
    const char *part = !path                          ? nullptr
                       : strstr(path, "libcublasLt")  ? "cublaslt"
                       : strstr(path, "libnvidia-ml") ? "nvml"
                                                      : nullptr;
    if (!part) return dlopen(path, flags);
    if (is_missing(part)) return dlopen(("/missing/" + std::string(path)).c_str(), flags);
    Dl_info self;
    dladdr(reinterpret_cast<void *>(is_missing), &self);
    return dlopen(self.dli_fname, flags);
}

cudaError_t cudaGetDeviceCount(int *count) {
    return about_card(0, [&] { *count = driver().card_count; });
}

cudaError_t cudaSetDevice(int device) {
    return about_card(device, [&] { chosen_card = device; });
}

cudaError_t cudaDriverGetVersion(int *driverVersion) {
    std::lock_guard guard(driver().lock);
    *driverVersion = is_missing("driver") ? 0 : CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device) {
    return about_card(device, [&] { snprintf(pciBusId, len, "0000:%02X:00.0", device + 1); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *prop, int device) {
    return about_card(device, [&] {
        *prop = {};
        snprintf(prop->name, sizeof prop->name, "Simulated card");
        prop->major = driver().capability / 10;
        prop->minor = driver().capability % 10;
        prop->multiProcessorCount = MULTIPROCESSORS;
        prop->totalGlobalMem = driver().memory_bytes;
        prop->sharedMemPerBlock = DEFAULT_SHARED_BYTES;
        prop->sharedMemPerBlockOptin = max_shared_bytes();
    });
}

cudaError_t cudaGetLastError(void) {
    std::lock_guard guard(driver().lock);
    cudaError_t fault = driver().cards[chosen_card].fault, error = last_error;
    last_error = cudaSuccess;
    return fault ? fault : error;
}

const char *cudaGetErrorString(cudaError_t error) {
    switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInsufficientDriver: return "CUDA driver version is insufficient for CUDA runtime version";
    case cudaErrorNoDevice: return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorLaunchFailure: return "unspecified launch failure";
    default: return "refused by the stand-in";
    }
}

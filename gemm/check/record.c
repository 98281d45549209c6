#include "gemm/check/record.h"

#include <string.h>

#include "base/clock.h"

/* Errors pass through many layers as text alone, so this is what tells a refused result from a broken device. */
static const char mismatch[] = "a row's sum does not match its checksum";
static const char overwritten[] = "its residual is lost to a sum that did not match";

void hg_checks_note_fault(hg_checks *checks, const char *what, uint64_t now_ns) {
    const uint64_t now_seconds = now_ns / 1000000000, earlier = checks->faults++;
    checks->fault_seconds[earlier % HG_OFFENCE_FAULTS] = now_seconds;
    const uint64_t oldest_seconds = checks->fault_seconds[(earlier + 1) % HG_OFFENCE_FAULTS];
    const bool repeats = earlier + 1 >= HG_OFFENCE_FAULTS && now_seconds < oldest_seconds + HG_OFFENCE_SECONDS;
    const bool puts_out = repeats && !atomic_exchange(&checks->is_out, true);
    if (checks->listener) checks->listener(checks->listener_context, checks, what, puts_out);
}

hg_status hg_checks_refuse(hg_checks *checks, const char *step_name, bool is_fault, hg_error *err) {
    hg_error_set(err, "%.200s: %s", step_name, mismatch);
    if (is_fault)
        hg_checks_note_fault(checks, err->text, hg_now_ns());
    else
        checks->doubts++;
    return HG_DEVICE;
}

hg_status hg_checks_admit(const hg_checks *checks, hg_error *err) {
    return checks && checks->is_out ? hg_fail(err, HG_DEVICE, "it has given too many wrong results") : HG_OK;
}

bool hg_checks_excuse(const hg_device *device, const hg_error *err) {
    return device->checks && !device->checks->is_out && strstr(err->text, mismatch);
}

hg_status hg_checks_ask_again(const char *step_name, hg_error *err) {
    return hg_fail(err, HG_DEVICE, "%.200s: %s", step_name, overwritten);
}

bool hg_checks_asks_again(hg_status status, const hg_error *err) {
    return status == HG_DEVICE && strstr(err->text, overwritten);
}

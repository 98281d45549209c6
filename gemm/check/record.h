/* What the checks of one device have found. All of it is safe from any thread, and it starts as zeros.
 *
 * A fault is a result that no rounding explains, and counts against the device. A doubt is a sum beyond the threshold
 * that the operands' own rounding may explain: it is computed again too, but no input can turn it into a fault. */
#pragma once

#include <stdatomic.h>

#include "gemm/device.h"

/* A device is out of service once it has had so many faults within so long. */
enum { HG_OFFENCE_FAULTS = 3, HG_OFFENCE_SECONDS = 3600 };

/* Is called on the thread that ran the step. `puts_out` is true for one fault at most. */
typedef void hg_fault_listener(void *context, const hg_checks *checks, const char *what, bool puts_out);

struct hg_checks {
    _Atomic uint64_t steps, doubts, faults;
    _Atomic uint64_t fault_seconds[HG_OFFENCE_FAULTS]; /* a ring of the latest faults' times */
    atomic_bool is_out;
    /* These change only while no step runs. */
    hg_fault_listener *listener;
    void *listener_context;
};

/* `now_ns` is hg_now_ns. */
void hg_checks_note_fault(hg_checks *checks, const char *what, uint64_t now_ns);

/* For a device that leaves the recomputing to its caller: counts a fault or a doubt, and returns HG_DEVICE. */
HG_MUST_CHECK hg_status hg_checks_refuse(hg_checks *checks, const char *step_name, bool is_fault, hg_error *err);

/* HG_DEVICE once such a device is out of service. `checks` may be NULL. */
HG_MUST_CHECK hg_status hg_checks_admit(const hg_checks *checks, hg_error *err);

/* Whether a device that has failed with HG_DEVICE and this error only refused a result, and stays in service. */
bool hg_checks_excuse(const hg_device *device, const hg_error *err);

/* For a step that has dealt with a mismatch, but had written over its residual: returns HG_DEVICE. Whoever let it do so
 * must run all again, with the two apart. */
HG_MUST_CHECK hg_status hg_checks_ask_again(const char *step_name, hg_error *err);
bool hg_checks_asks_again(hg_status status, const hg_error *err);

static inline bool hg_device_is_out(const hg_device *device) { return device->checks && device->checks->is_out; }

#include "server/verification.h"

#include "gemm/check/record.h"
#include "server/events.h"
#include "server/metrics/exposition.h"

/* A device that is out is only counted, since it may go wrong in every step. */
static void announce_fault(void *context, const hg_checks *checks, const char *what, bool puts_out) {
    const hg_verification *self = context;
    if (checks->is_out && !puts_out) return;
    hg_device *const *device = self->devices->devices;
    while ((*device)->checks != checks) device++;
    const char *name = (*device)->name;
    hg_announce(self->ledger, HG_LOG_WARNING, (hg_event){.kind = "wrong_result", .device = name},
                "%s gave a wrong result: %s", name, what);
    /* The scheduler tells of a card, as it does when one fails in any other way. */
    if (puts_out && ((*device)->is_host || (*device)->is_remote))
        hg_announce(self->ledger, HG_LOG_ERROR, (hg_event){.kind = "device_fault", .device = name},
                    "%s is out of service after %d wrong results within an hour", name, HG_OFFENCE_FAULTS);
}

static void set_listeners(hg_verification *self, hg_fault_listener *listener) {
    for (size_t i = 0; self->devices && i < self->devices->count; i++) {
        hg_checks *checks = self->devices->devices[i]->checks;
        if (checks) checks->listener = listener, checks->listener_context = self;
    }
}

void hg_verification_start(hg_verification *verification, const hg_device_list *devices, hg_ledger *ledger) {
    *verification = (hg_verification){devices, ledger};
    set_listeners(verification, announce_fault);
}

void hg_verification_stop(hg_verification *verification) { set_listeners(verification, NULL); }

hg_status hg_verification_check_ready(const hg_verification *verification, hg_error *err) {
    if (!hg_device_is_out(verification->devices->devices[0])) return HG_OK;
    return hg_fail(err, HG_BUSY, "the CPU is out of service after %d wrong results within an hour", HG_OFFENCE_FAULTS);
}

enum { STEPS, DOUBTS, FAULTS, IS_OUT, FIGURES };

static const struct {
    const char *name, *type, *help;
} families[FIGURES] = {
    [STEPS] = {"helmgemm_verify_steps_total", "counter", "GEMM steps whose sums were checked."},
    [DOUBTS] = {"helmgemm_verify_doubts_total", "counter", "Mismatches that the operands' rounding may explain."},
    [FAULTS] = {"helmgemm_verify_faults_total", "counter", "Wrong results, which count against the device."},
    [IS_OUT] = {"helmgemm_verify_out_of_service", "gauge", "Whether the device has given too many wrong results."},
};

void hg_verification_print_metrics(const hg_verification *verification, hg_text *text) {
    const hg_device_list *list = verification->devices;
    for (int figure = 0; figure < FIGURES && list->devices[0]->checks; figure++) {
        hg_expose_family(text, families[figure].name, families[figure].type, families[figure].help);
        for (size_t i = 0; i < list->count; i++) {
            const hg_checks *checks = list->devices[i]->checks;
            if (!checks) continue;
            const uint64_t values[FIGURES] = {checks->steps, checks->doubts, checks->faults, checks->is_out};
            hg_text_print(text, "%s", families[figure].name);
            hg_expose_label(text, "{device=", list->devices[i]->name);
            hg_text_print(text, "} %llu\n", (unsigned long long)values[figure]);
        }
    }
}

#include "policy/fit.h"

/* What weights must leave free on a card, or else every request would be run again on the CPU. */
enum { HEADROOM_SHARE = 8, MAX_HEADROOM_BYTES = 256 << 20 };

static size_t headroom_bytes(const hg_device *card) {
    if (card->only_layers) return 1; /* its operands are in host memory */
    return hg_min((int64_t)card->memory_bytes / HEADROOM_SHARE + 1, MAX_HEADROOM_BYTES);
}

size_t hg_fit_weight_room(const hg_machine *machine, size_t device) {
    const size_t free_bytes = hg_machine_free_bytes(machine, device);
    if (device == HG_CPU_DEVICE) return free_bytes - free_bytes / (HEADROOM_SHARE + 1);
    return hg_max((int64_t)free_bytes - (int64_t)headroom_bytes(machine->devices->devices[device]), 0);
}

static uint32_t cards_used(const hg_draft *draft) { return hg_draft_devices(draft) & ~(1u << HG_CPU_DEVICE); }

hg_status hg_fit_engine_whole(const hg_model *model, const hg_draft *draft, hg_engine **out, hg_error *err) {
    *out = NULL;
    hg_device *const *devices = draft->devices->devices;
    void *headroom[HG_MAX_DEVICES] = {0};
    hg_queue *queues[HG_MAX_DEVICES] = {0}; /* a runner will need one, and it takes memory too */
    hg_status status = HG_OK;
    for (size_t i = 0; i < draft->devices->count && status == HG_OK; i++) {
        if (!(cards_used(draft) >> i & 1)) continue;
        status = devices[i]->ops->allocate(devices[i], headroom_bytes(devices[i]), &headroom[i], err);
        if (status == HG_OK) status = devices[i]->ops->queue_create(devices[i], &queues[i], err);
    }
    if (status == HG_OK) status = hg_engine_create(model, &draft->plan, draft->devices, out, err);
    for (size_t i = 0; i < draft->devices->count; i++) {
        if (queues[i]) devices[i]->ops->queue_destroy(queues[i]);
        if (headroom[i]) devices[i]->ops->release(devices[i], headroom[i], headroom_bytes(devices[i]));
    }
    return status;
}

/* Saves reading gigabytes of weights only to learn what their count already says. */
static void spill_what_cannot_fit(hg_draft *draft, const hg_machine *machine, hg_fit_report *report) {
    const double mib = 1 << 20;
    for (size_t card = HG_CPU_DEVICE + 1; card < draft->devices->count; card++) {
        const hg_device *device = draft->devices->devices[card];
        size_t free_bytes = hg_fit_weight_room(machine, card);
        size_t weight_bytes = hg_draft_weight_bytes(draft, card);
        if (weight_bytes <= free_bytes) continue;
        hg_error_set(&report->cause, "%s has memory for %.1f MiB of weights, not %.1f MiB", device->name,
                     free_bytes / mib, weight_bytes / mib);
        hg_draft_spill(draft, card, free_bytes);
    }
}

static void spill_after(hg_draft *draft, hg_status failure) {
    for (size_t card = HG_CPU_DEVICE + 1; card < draft->devices->count; card++) {
        if (!(cards_used(draft) >> card & 1)) continue;
        hg_draft_spill(draft, card, hg_draft_weight_bytes(draft, card) / 4 * 3);
        while (failure == HG_DEVICE && cards_used(draft) >> card & 1) hg_draft_spill(draft, card, 0);
    }
}

/* Beside its weights, a model needs some memory to run in. */
static bool leaves_room(hg_engine_size size, size_t free_bytes) {
    return size.peak_host_bytes <= free_bytes && size.host_bytes + size.host_bytes / HEADROOM_SHARE <= free_bytes;
}

static void advise_precision(const hg_model *model, const hg_draft *draft, size_t free_bytes, hg_error *err) {
    static const hg_precision widest_first[] = {HG_PRECISION_BF16, HG_PRECISION_W8, HG_PRECISION_W4};
    const double mib = 1 << 20;
    hg_error cause = *err, unused;
    hg_draft tried;
    if (hg_draft_init_moved(&tried, draft, HG_CPU_DEVICE, &unused) != HG_OK) return;
    size_t failed_bytes = hg_engine_estimate(model, &draft->plan).host_bytes;
    for (size_t i = 0; i < HG_COUNT(widest_first); i++) {
        for (size_t layer = 0; layer < draft->layer_count; layer++)
            tried.plan.layers[layer] = (hg_placement){draft->plan.layers[layer].device, widest_first[i]};
        hg_engine_size size = hg_engine_estimate(model, &tried.plan);
        bool fits = size.host_bytes < failed_bytes && leaves_room(size, free_bytes);
        if (fits)
            hg_error_set(err, "%s; it would fit with --precision %s, in about %.0f MiB", cause.text,
                         hg_precision_name(widest_first[i]), size.host_bytes / mib);
        else
            hg_error_set(err, "%s; no --precision would make it fit", cause.text);
        if (fits) break;
    }
    hg_draft_fini(&tried);
}

/* Refuses at once what is plainly too large for the host. */
static hg_status try_plan(const hg_model *model, const hg_draft *draft, const hg_machine *machine, hg_engine **out,
                          hg_error *err) {
    const double mib = 1 << 20;
    size_t free_bytes = hg_machine_free_bytes(machine, HG_CPU_DEVICE);
    hg_engine_size size = hg_engine_estimate(model, &draft->plan);
    hg_status status =
        size.peak_host_bytes <= free_bytes
            ? hg_fit_engine_whole(model, draft, out, err)
            : hg_fail(err, HG_NO_MEMORY, "its weights take %.1f MiB, and %.1f MiB as they load, but %.1f MiB are left",
                      size.host_bytes / mib, size.peak_host_bytes / mib, free_bytes / mib);
    if (status == HG_NO_MEMORY && !cards_used(draft)) advise_precision(model, draft, free_bytes, err);
    return status;
}

hg_status hg_fit_engine(const hg_model *model, hg_draft *draft, hg_machine *machine, hg_engine **out,
                        hg_fit_report *report, hg_error *err) {
    *out = NULL;
    *report = (hg_fit_report){0};
    size_t cpu_layers = hg_draft_layers_on(draft, HG_CPU_DEVICE);
    spill_what_cannot_fit(draft, machine, report);
    for (hg_status status; (status = try_plan(model, draft, machine, out, err)) != HG_OK;) {
        if (!cards_used(draft) || (status != HG_NO_MEMORY && status != HG_DEVICE)) return status;
        report->cause = *err;
        spill_after(draft, status);
    }
    report->moved_layers = hg_draft_layers_on(draft, HG_CPU_DEVICE) - cpu_layers;
    for (size_t i = 0; i < draft->devices->count; i++) machine->taken_bytes[i] += hg_engine_resident_bytes(*out, i);
    return HG_OK;
}

#include "policy/planner.h"

#include <stdio.h>
#include <stdlib.h>

static uint32_t hash_text(uint32_t hash, const char *text) { /* FNV-1a, with the terminator */
    do hash = (hash ^ (unsigned char)*text) * 16777619u;
    while (*text++);
    return hash;
}

void hg_plan_name(hg_plan *plan, size_t layer_count, const hg_device_list *devices) {
    hg_placement first = layer_count ? plan->layers[0] : (hg_placement){plan->home_device, HG_PRECISION_F32};
    bool is_uniform = true;
    uint32_t hash = 2166136261u;
    for (hg_phase phase = 0; phase < (plan->decode_layers ? HG_PHASE_COUNT : 1); phase++) {
        for (size_t i = 0; i < layer_count; i++) {
            hg_placement each = hg_plan_placement(plan, phase, i);
            is_uniform &= each.device == first.device && each.precision == first.precision;
            hash = hash_text(hash_text(hash, devices->devices[each.device]->name), hg_precision_name(each.precision));
            const uint32_t helpers = hg_plan_helpers(plan, phase, i);
            if (helpers) hash = hash_text(hash, hg_team_format(devices, helpers).text);
            is_uniform &= !helpers;
        }
    }
    plan->home_device = first.device;
    char suffix[10] = "";
    if (plan->calibration) hash ^= (uint32_t)(plan->calibration->id ^ plan->calibration->id >> 32);
    if (plan->calibration || !is_uniform) snprintf(suffix, sizeof suffix, "-%08x", hash);
    if (is_uniform)
        snprintf(plan->id, sizeof plan->id, "%s-%s%s", devices->devices[first.device]->name,
                 hg_precision_name(first.precision), suffix);
    else
        snprintf(plan->id, sizeof plan->id, "mixed%s", suffix);
}

static void name_plan(hg_draft *draft) { hg_plan_name(&draft->plan, draft->layer_count, draft->devices); }

size_t hg_machine_free_bytes(const hg_machine *machine, size_t device) {
    const hg_memory_budget *budget = machine->host_budget;
    if (device == HG_CPU_DEVICE) return budget ? budget->limit_bytes - hg_memory_used_bytes(budget) : SIZE_MAX;
    return hg_max((int64_t)machine->devices->devices[device]->memory_bytes - (int64_t)machine->taken_bytes[device], 0);
}

static hg_placement place_on(const hg_device_list *devices, size_t device, hg_precision precision) {
    return (hg_placement){device, hg_device_has(devices->devices[device], precision) ? precision : HG_PRECISION_F32};
}

static size_t roomiest_card(const hg_machine *machine, hg_precision precision) {
    size_t best = HG_CPU_DEVICE;
    int64_t best_bytes = INT64_MIN;
    for (size_t card = HG_CPU_DEVICE + 1; card < machine->devices->count; card++) {
        const hg_device *device = machine->devices->devices[card];
        int64_t free_bytes = (int64_t)hg_machine_free_bytes(machine, card);
        if (device->only_layers || !hg_device_has(device, precision) || free_bytes <= best_bytes) continue;
        best = card;
        best_bytes = free_bytes;
    }
    return best;
}

static hg_status allocate_layers(hg_draft *draft, hg_error *err) {
    draft->plan.layers = calloc(draft->layer_count + 1, sizeof *draft->plan.layers);
    return draft->plan.layers ? HG_OK : hg_fail(err, HG_NO_MEMORY, "no memory for a plan");
}

hg_status hg_draft_init(hg_draft *draft, const hg_layer *layers, size_t layer_count, const hg_pins *pins,
                        const hg_machine *machine, hg_error *err) {
    *draft = (hg_draft){.layers = layers, .layer_count = layer_count, .devices = machine->devices};
    HG_TRY(allocate_layers(draft, err));
    draft->plan.helpers = calloc(layer_count + 1, sizeof *draft->plan.helpers);
    if (!draft->plan.helpers) return hg_fail(err, HG_NO_MEMORY, "no memory for a plan");
    size_t home =
        pins->device ? hg_device_index(machine->devices, pins->device) : roomiest_card(machine, pins->precision);
    draft->plan.home_device = home;
    for (size_t i = 0; i < layer_count; i++) {
        draft->plan.layers[i] = place_on(machine->devices, home, pins->precision);
        for (size_t p = 0; p < pins->pin_count; p++) {
            const hg_pin *pin = &pins->pins[p];
            if (!hg_pin_matches(pin, layers[i].name)) continue;
            size_t device;
            uint32_t helpers;
            HG_TRY(hg_team_parse(machine->devices, pin->device, &device, &helpers, err));
            draft->plan.layers[i] =
                place_on(machine->devices, device, pin->has_precision ? pin->precision : pins->precision);
            draft->plan.helpers[i] = layers[i].weight_count ? helpers : 0;
        }
    }
    name_plan(draft);
    return HG_OK;
}

hg_status hg_draft_init_moved(hg_draft *draft, const hg_draft *original, size_t device, hg_error *err) {
    *draft = *original;
    draft->plan.helpers = NULL;
    HG_TRY(allocate_layers(draft, err));
    draft->plan.home_device = device;
    for (size_t i = 0; i < draft->layer_count; i++)
        draft->plan.layers[i] = place_on(draft->devices, device, original->plan.layers[i].precision);
    name_plan(draft);
    return HG_OK;
}

void hg_draft_fini(hg_draft *draft) {
    free(draft->plan.layers);
    free(draft->plan.helpers);
    draft->plan.layers = NULL;
    draft->plan.helpers = NULL;
}

static uint32_t devices_of(const hg_draft *draft, size_t layer) {
    return 1u << draft->plan.layers[layer].device | hg_plan_helpers(&draft->plan, HG_PHASE_PREFILL, layer);
}

uint32_t hg_draft_devices(const hg_draft *draft) {
    uint32_t devices = 1u << draft->plan.home_device;
    for (size_t i = 0; i < draft->layer_count; i++) devices |= devices_of(draft, i);
    return devices;
}

size_t hg_draft_layers_on(const hg_draft *draft, size_t device) {
    size_t count = 0;
    for (size_t i = 0; i < draft->layer_count; i++) count += devices_of(draft, i) >> device & 1;
    return count;
}

static size_t layer_bytes(const hg_draft *draft, size_t layer) {
    static const size_t bits[HG_PRECISION_COUNT] = {
        [HG_PRECISION_F32] = 32, [HG_PRECISION_TF32] = 32, [HG_PRECISION_F16] = 16, [HG_PRECISION_BF16] = 16,
        [HG_PRECISION_FP8] = 8,  [HG_PRECISION_INT8] = 8,  [HG_PRECISION_W8] = 8,   [HG_PRECISION_W4] = 4};
    return draft->layers[layer].weight_count * bits[draft->plan.layers[layer].precision] / 8;
}

size_t hg_draft_weight_bytes(const hg_draft *draft, size_t device) {
    size_t bytes = 0;
    for (size_t i = 0; i < draft->layer_count; i++)
        if (devices_of(draft, i) >> device & 1) bytes += layer_bytes(draft, i);
    return bytes;
}

void hg_draft_spill(hg_draft *draft, size_t card, size_t bytes) {
    size_t left_bytes = hg_draft_weight_bytes(draft, card);
    for (size_t i = draft->layer_count; i-- > 0;) {
        hg_placement *layer = &draft->plan.layers[i];
        if (!(devices_of(draft, i) >> card & 1)) continue;
        left_bytes -= layer_bytes(draft, i);
        if (draft->plan.helpers) draft->plan.helpers[i] &= ~(1u << card);
        *layer = place_on(draft->devices, HG_CPU_DEVICE, layer->precision);
        if (left_bytes <= bytes) break;
    }
    if (draft->plan.home_device == card) draft->plan.home_device = HG_CPU_DEVICE;
    name_plan(draft);
}

#include "policy/cost/table.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "models/plan.h"
#include "policy/cost/rates.h"

/* Raise it when kernels change their speed, or work.c its amounts: tables of another version are not found. */
enum { KERNEL_VERSION = 2 };

/* Shapes whose amounts differ by this much, as a sum of squared logarithms, share a third of a correction. */
static const double spot_reach = 0.25, same_spot = 0.01;
/* The most that one timing is believed to be off by, and the parts of that which go to its kind and to its shape. */
static const double widest_miss = 2, kind_gain = 0.05, spot_gain = 0.25;

hg_hardware_key hg_hardware_key_of(const hg_device *device) {
    hg_hardware_key key;
    snprintf(key.text, sizeof key.text, "%s; kernels %s-%d-%d", device->description, HG_VERSION, HG_NUMERICS_VERSION,
             KERNEL_VERSION);
    return key;
}

const char *hg_cost_source_name(hg_cost_source source) {
    static const char *const names[] = {"measured", "modelled", "simulated"};
    return names[source];
}

bool hg_device_is_simulated(const hg_device *device) {
    return device->meter && strcmp(device->meter->source, "simulated") == 0;
}

void hg_cost_table_init(hg_cost_table *table, const hg_device *device) {
    memset(table, 0, sizeof *table);
    table->key = hg_hardware_key_of(device);
    table->source = hg_device_is_simulated(device) ? HG_COST_SIMULATED : HG_COST_MEASURED;
    table->threads = 1;
}

const hg_rates *hg_cost_table_rates(const hg_cost_table *table, hg_work_kind kind, hg_precision precision) {
    const hg_rates *asked = &table->rates[kind][kind > HG_WORK_LAST_LAYER ? HG_PRECISION_F32 : precision];
    return asked->is_known ? &table->rates[kind][asked->runs_in] : NULL;
}

static double distance(const hg_cost_spot *spot, const hg_work *work) {
    double sum = 0;
    for (size_t i = 0; i < HG_COUNT(spot->amounts); i++) {
        const double apart = i == HG_AMOUNT_PADDING ? 0 : log((spot->amounts[i] + 1) / (work->amounts[i] + 1));
        sum += apart * apart;
    }
    return sum;
}

static double spot_factor(const hg_rates *rates, const hg_work *work) {
    double sum = 0, weights = 0;
    for (const hg_cost_spot *spot = rates->spots; spot < rates->spots + rates->spot_count; spot++) {
        const double weight = exp(-distance(spot, work) / spot_reach);
        sum += weight * log((double)spot->factor);
        weights += weight;
    }
    return exp(sum / fmax(weights, 1));
}

hg_cost hg_cost_table_predict(const hg_cost_table *table, const hg_work *work, hg_precision precision) {
    const hg_rates *rates = hg_cost_table_rates(table, work->kind, precision);
    assert(rates);
    const double factor = spot_factor(rates, work), ns = factor * hg_rates_time(rates->ns, work->amounts);
    const double starting_ns = factor * rates->ns[HG_AMOUNT_STEPS] * work->amounts[HG_AMOUNT_STEPS];
    const double working_watts = rates->watts > 0 ? rates->watts : table->watts;
    return (hg_cost){ns, (starting_ns * table->watts + (ns - starting_ns) * working_watts) / 1e9};
}

bool hg_cost_table_is_memory_bound(const hg_cost_table *table, const hg_work *work, hg_precision precision) {
    const hg_rates *rates = hg_cost_table_rates(table, work->kind, precision);
    assert(rates);
    double computing = 0, moving = 0;
    for (hg_amount i = HG_AMOUNT_INPUTS; i < HG_AMOUNT_COUNT; i++) {
        const bool computes = i == HG_AMOUNT_FUNCTIONS || i == HG_AMOUNT_OPERATIONS || i == HG_AMOUNT_PADDING;
        *(computes ? &computing : &moving) += rates->ns[i] * work->amounts[i];
    }
    return moving > computing;
}

/* Moves the spot of this shape to the front. A new one takes the place of the one longest unseen. */
static hg_cost_spot *recall_spot(hg_rates *rates, const hg_work *work) {
    hg_cost_spot spot = {.factor = (float)spot_factor(rates, work)};
    for (size_t i = 0; i < HG_COUNT(spot.amounts); i++) spot.amounts[i] = (float)work->amounts[i];
    size_t at = 0;
    while (at < rates->spot_count && distance(&rates->spots[at], work) > same_spot) at++;
    if (at < rates->spot_count)
        spot = rates->spots[at];
    else if (at < HG_COST_SPOTS)
        rates->spot_count++;
    memmove(rates->spots + 1, rates->spots, hg_min(at, HG_COST_SPOTS - 1) * sizeof spot);
    rates->spots[0] = spot;
    return rates->spots;
}

void hg_cost_table_correct(hg_cost_table *table, const hg_work *work, hg_precision precision, double elapsed_ns) {
    const hg_rates *known = hg_cost_table_rates(table, work->kind, precision);
    if (!known || !(elapsed_ns > 0)) return;
    const double ratio = elapsed_ns / hg_cost_table_predict(table, work, precision).ns;
    const double miss = fmin(fmax(ratio, 1 / widest_miss), widest_miss);
    hg_rates *rates = &table->rates[work->kind][known->runs_in];
    for (int i = 0; i < HG_AMOUNT_COUNT; i++) rates->ns[i] *= pow(miss, kind_gain);
    recall_spot(rates, work)->factor *= (float)pow(miss, spot_gain);
}

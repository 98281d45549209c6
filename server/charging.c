#include "server/charging.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"

/* So that a request that ran is not rounded down to no energy. */
enum { LEAST_BUSY_NS = 1000 };

void hg_charger_init(hg_charger *charger, hg_accounts *accounts, const char *model_name, const hg_model *model,
                     const hg_engine *engine, uint32_t devices) {
    size_t layer_count;
    *charger = (hg_charger){
        .accounts = accounts,
        .deployment = hg_accounts_add_deployment(accounts, model_name, hg_engine_plan(engine)->id),
        .engine = engine,
        .layers = hg_model_layers(model, &layer_count),
        .devices = devices | 1, /* the CPU has a part in every run */
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .least_run_ns = INFINITY,
        .least_ns_for_work = INFINITY,
    };
}

/* The part of a run that is fixed: the cheapest run so far, less its work at the best rate so far. Until runs of
 * different sizes have been seen, that is nothing. With no `run_ns`, it learns nothing, and goes by that rate. */
static double find_fixed_share(hg_charger *charger, double run_ns, double work) {
    pthread_mutex_lock(&charger->mutex);
    if (run_ns > 0 && run_ns < charger->least_run_ns) {
        charger->least_run_ns = run_ns;
        charger->least_run_work = work;
    }
    if (run_ns > 0) charger->least_ns_for_work = fmin(charger->least_ns_for_work, run_ns / work);
    const double rate = charger->least_ns_for_work, fixed_ns = charger->least_run_ns - charger->least_run_work * rate;
    pthread_mutex_unlock(&charger->mutex);
    if (isinf(rate) || fixed_ns <= 0) return 0;
    return fixed_ns / (run_ns > 0 ? run_ns : fixed_ns + work * rate);
}

static double total_of(hg_run_work work) { return (double)(work.prefill + work.decode); }

static void charge_member(const hg_bill *bill, const uint64_t busy_ns[HG_MAX_DEVICES], size_t index, double share) {
    const hg_run *slice = &bill->slice;
    const hg_run_work work = bill->works[index];
    hg_request *request = bill->members.items[index];
    hg_ledger_row *row = &request->row;
    hg_charge charge = {&request->tab, row, .decode_share = (double)work.decode / total_of(work)};
    for (size_t i = 0; i < HG_MAX_DEVICES; i++)
        if (busy_ns[i]) charge.busy_ns[i] = hg_max((uint64_t)((double)busy_ns[i] * share), LEAST_BUSY_NS);
    const int64_t before_uj = row->energy_uj, elapsed_ns = (int64_t)(slice->end_ns - slice->start_ns);
    hg_accounts_charge(bill->charger->accounts, slice, &charge);
    if (request->on_charged && row->energy_uj > before_uj) request->on_charged(request, row->energy_uj - before_uj);

    /* Binding new shapes keeps others from the device too, though it is not busy. */
    request->cost_ns += share * (double)hg_max(busy_ns[bill->device], elapsed_ns);
    row->batch_size = hg_max(row->batch_size, (int64_t)bill->members.count);
    row->compute_us += hg_divide_up(elapsed_ns, 1000);
    row->queue_us += (int64_t)(slice->start_ns - request->queued_ns) / 1000;
    request->queued_ns = slice->end_ns;
    if (bill->charger->engine) memcpy(row->plan, hg_engine_plan(bill->charger->engine)->id, sizeof row->plan);
}

static void charge_members(const hg_bill *bill, const uint64_t busy_ns[HG_MAX_DEVICES], double whole_run_ns) {
    const size_t count = bill->members.count;
    double work = 0;
    for (size_t i = 0; i < count; i++) work += total_of(bill->works[i]);
    const double fixed_share = bill->charger->engine ? find_fixed_share(bill->charger, whole_run_ns, work) : 0;
    for (size_t i = 0; i < count; i++)
        charge_member(bill, busy_ns, i,
                      fixed_share / (double)count + (1 - fixed_share) * total_of(bill->works[i]) / work);
}

static void weigh_layers(const hg_charger *charger) {
    hg_layer_weight weights[64];
    size_t count = 0;
    for (hg_tally_line *line = hg_tally_newest(hg_engine_tally(charger->engine)); line; line = line->older) {
        uint64_t work = atomic_exchange(&line->work, 0);
        if (work)
            weights[count++] =
                (hg_layer_weight){line->number, line->device, line->layer < 0 ? "" : charger->layers[line->layer].name,
                                  hg_precision_name(line->precision), work};
        if (count < HG_COUNT(weights) && line->older) continue;
        hg_accounts_weigh_layers(charger->accounts, charger->deployment, weights, count);
        count = 0;
    }
}

/* `whole_run_ns` is 0 unless the run has ended well. */
static void end_slice(hg_bill *bill, const uint64_t busy_ns[HG_MAX_DEVICES], double whole_run_ns) {
    hg_charger *charger = bill->charger;
    bill->slice.end_ns = hg_now_ns();
    bill->charged_ns += busy_ns[0];
    if (bill->members.count) {
        charge_members(bill, busy_ns, whole_run_ns);
    } else {
        hg_charge charge = {0};
        memcpy(charge.busy_ns, busy_ns, sizeof charge.busy_ns);
        hg_accounts_charge(charger->accounts, &bill->slice, &charge);
    }
    if (charger->deployment && charger->engine) weigh_layers(charger);
    hg_accounts_end_run(charger->accounts, &bill->slice);
}

void hg_bill_open(hg_bill *bill, hg_charger *charger, size_t device) {
    bill->charger = charger;
    bill->device = device;
    bill->charged_ns = bill->members.count = 0;
    hg_bill_resume(bill);
}

void hg_bill_add(hg_bill *bill, hg_request *request, hg_run_work work) {
    bill->works[bill->members.count] = work;
    bill->members.items[bill->members.count++] = request;
}

void hg_bill_pause(hg_bill *bill, uint64_t cpu_busy_ns) {
    end_slice(bill, (uint64_t[HG_MAX_DEVICES]){cpu_busy_ns - bill->charged_ns}, 0);
}

void hg_bill_resume(hg_bill *bill) {
    const hg_charger *charger = bill->charger;
    bill->slice = (hg_run){.deployment = charger->deployment, .meters = charger->devices, .start_ns = hg_now_ns()};
    hg_accounts_begin_run(charger->accounts, &bill->slice);
}

void hg_bill_close(hg_bill *bill, const uint64_t busy_ns[HG_MAX_DEVICES], bool has_succeeded) {
    uint64_t left_ns[HG_MAX_DEVICES], run_ns = 0;
    for (size_t i = 0; i < HG_MAX_DEVICES; i++) run_ns += left_ns[i] = busy_ns[i];
    left_ns[0] -= hg_min(left_ns[0], bill->charged_ns);
    end_slice(bill, left_ns, has_succeeded ? (double)run_ns : 0);
}

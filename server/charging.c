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

void hg_charger_begin(hg_charger *charger, hg_run *run) {
    *run = (hg_run){.deployment = charger->deployment, .meters = charger->devices, .start_ns = hg_now_ns()};
    hg_accounts_begin_run(charger->accounts, run);
}

/* The cheapest run so far, less its work at the best rate so far. Until runs of different sizes have been seen, that
 * is nothing. */
static double learn_fixed_ns(hg_charger *charger, double run_ns, double work) {
    pthread_mutex_lock(&charger->mutex);
    if (run_ns < charger->least_run_ns) {
        charger->least_run_ns = run_ns;
        charger->least_run_work = work;
    }
    charger->least_ns_for_work = fmin(charger->least_ns_for_work, run_ns / work);
    double fixed_ns = charger->least_run_ns - charger->least_run_work * charger->least_ns_for_work;
    pthread_mutex_unlock(&charger->mutex);
    return fmax(fixed_ns, 0);
}

static double work_of(const hg_run_member *member) { return (double)(member->prefill_work + member->decode_work); }

static void charge_member(const hg_charger *charger, const hg_run *run, const uint64_t busy_ns[HG_MAX_DEVICES],
                          const hg_run_member *member, double share) {
    hg_request *request = member->request;
    hg_charge charge = {&request->tab, &request->row, .decode_share = (double)member->decode_work / work_of(member)};
    for (size_t i = 0; i < HG_MAX_DEVICES; i++)
        if (busy_ns[i]) charge.busy_ns[i] = hg_max((uint64_t)((double)busy_ns[i] * share), LEAST_BUSY_NS);
    const int64_t before_uj = request->row.energy_uj;
    hg_accounts_charge(charger->accounts, run, &charge);
    if (request->on_charged) request->on_charged(request, request->row.energy_uj - before_uj);
}

void hg_charger_charge(hg_charger *charger, const hg_run *run, const uint64_t busy_ns[HG_MAX_DEVICES],
                       const hg_run_member *members, size_t count) {
    double run_ns = 0, work = 0;
    for (size_t i = 0; i < HG_MAX_DEVICES; i++) run_ns += (double)busy_ns[i];
    if (run_ns == 0) return;
    if (!count) {
        hg_charge charge = {0};
        memcpy(charge.busy_ns, busy_ns, sizeof charge.busy_ns);
        hg_accounts_charge(charger->accounts, run, &charge);
        return;
    }
    for (size_t i = 0; i < count; i++) work += work_of(&members[i]);
    bool is_whole = members[0].request->job.status == HG_OK;
    double fixed_share = is_whole ? learn_fixed_ns(charger, run_ns, work) / run_ns : 0;
    for (const hg_run_member *each = members; each < members + count; each++)
        charge_member(charger, run, busy_ns, each,
                      fixed_share / (double)count + (1 - fixed_share) * work_of(each) / work);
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

void hg_charger_end(hg_charger *charger, hg_run *run) {
    if (charger->deployment) weigh_layers(charger);
    hg_accounts_end_run(charger->accounts, run);
}

/* Ties the registry, the scheduler, the meters and the ledger together. */
#include "server/service_setup.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/mix.h"
#include "base/random.h"
#include "server/gemm/office.h"
#include "server/log.h"
#include "server/registry/registry.h"
#include "server/tenants/setup.h"
#include "server/verification.h"
#include "store/ledger.h"

enum { LEDGER_LOCK_WAIT_MS = 2000, LEDGER_STALL_MS = 3000, LEDGER_MAX_HELD_ENTRIES = 20000 };
enum { MAX_WAITING_REPORTS = 32 };

struct hg_service {
    hg_memory_budget *budget;
    hg_ledger *ledger;
    hg_registry *registry;
    hg_meters *meters;
    hg_scheduler *scheduler;
    hg_planning *_Atomic planning; /* the meters' thread looks for it while the models load */
    hg_metrics *metrics;
    hg_verification verification;
    hg_tenants *tenants;
    hg_gemm_office gemm;
    hg_service_reports reports;
    _Atomic uint64_t id_state;
};

static void log_ledger_news(void *context, const char *text) {
    (void)context;
    hg_log(HG_LOG_WARNING, "%s", text);
}

static void take_closing(void *context, const hg_closing *closing) {
    hg_service *service = context;
    hg_metrics_count_closing(service->metrics, &hg_meters_identities(service->meters)[closing->window.meter], closing);
    hg_tenants_settle(service->tenants, closing);
    hg_ledger_close_window(service->ledger, closing);
    hg_gemm_office_tidy(&service->gemm);
    if (service->planning) hg_planning_note_window(service->planning, &closing->window);
}

/* Before any model loads, so that loading is on the books. */
static hg_status open_books(hg_service *service, const hg_service_options *options, const hg_device_list *devices,
                            hg_error *err) {
    HG_TRY(hg_meters_create(devices, &options->meters, &service->meters, err));
    hg_ledger_options ledger = {.path = options->ledger_path,
                                .meters = hg_meters_identities(service->meters),
                                .meter_count = devices->count,
                                .lock_wait_ms = LEDGER_LOCK_WAIT_MS,
                                .stall_ms = LEDGER_STALL_MS,
                                .max_held_entries = LEDGER_MAX_HELD_ENTRIES,
                                .syncs_commits = options->survives_power_loss,
                                .keep_rows_us = options->keep_rows_us,
                                .keep_totals_us = options->keep_totals_us,
                                .on_news = log_ledger_news};
    HG_TRY(hg_ledger_open(&ledger, &service->ledger, err));
    service->tenants = options->tenants;
    HG_TRY(hg_tenants_open_books(service->tenants, service->ledger, options->ledger_path, service->metrics, err));
    hg_verification_start(&service->verification, devices, service->ledger);
    HG_TRY(hg_meters_open(service->meters, service->ledger, take_closing, service, err));
    return hg_meters_start(service->meters, err);
}

static hg_status start_planning(hg_service *service, const hg_service_options *options, const hg_device_list *devices,
                                hg_error *err) {
    const hg_planning_setting setting = {
        options->planning, options->ledger_path, options->registry.pins.device,      service->ledger, devices,
        service->budget,   service->scheduler,   hg_meters_accounts(service->meters)};
    hg_planning *planning;
    HG_TRY(hg_planning_create(&setting, &planning, err));
    service->planning = planning;
    return HG_OK;
}

static hg_status start(hg_service *service, const hg_service_options *options, const hg_device_list *devices,
                       hg_error *err) {
    uint64_t seed;
    HG_TRY(hg_random_bytes(&seed, sizeof seed, err));
    service->id_state = seed;
    service->reports = (hg_service_reports){.ledger_path = options->ledger_path, .factors = options->factors};
    HG_TRY(hg_desk_create(MAX_WAITING_REPORTS, &service->reports.desk, err));
    HG_TRY(hg_metrics_create(&service->metrics, err));
    HG_TRY(hg_gemm_office_init(&service->gemm, options, devices, service->budget, err));
    hg_metrics_add_model(service->metrics, HG_GEMM_MODEL);
    HG_TRY(open_books(service, options, devices, err));
    HG_TRY(hg_scheduler_create(service->ledger, devices, service->meters, service->budget, options->limits,
                               &service->scheduler, err));
    service->gemm.scheduler = service->scheduler;
    HG_TRY(start_planning(service, options, devices, err));
    const hg_registry_setting registry = {
        options->registry, &options->planning, options->limits,   devices,
        service->budget,   service->scheduler, service->planning, hg_meters_accounts(service->meters),
        service->ledger,   service->metrics};
    return hg_registry_create(&registry, &service->registry, err);
}

hg_status hg_service_create(const hg_service_options *options, const hg_device_list *devices, hg_memory_budget *budget,
                            hg_service **out, hg_error *err) {
    *out = NULL;
    hg_service *service = calloc(1, sizeof *service);
    if (!service) return hg_fail(err, HG_NO_MEMORY, "no memory for the service");
    service->budget = budget;
    hg_status status = start(service, options, devices, err);
    if (status == HG_OK)
        *out = service;
    else
        hg_service_destroy(service);
    return status;
}

void hg_service_destroy(hg_service *service) {
    if (!service) return;
    hg_desk_destroy(service->reports.desk);
    hg_planning_stop(service->planning);
    hg_registry_destroy(service->registry);
    hg_scheduler_destroy(service->scheduler);
    hg_meters_stop(service->meters);
    hg_verification_stop(&service->verification);
    hg_ledger_close(service->ledger);
    hg_meters_destroy(service->meters);
    hg_planning_destroy(service->planning);
    hg_berths_clear(&service->gemm.berths);
    hg_residents_destroy(service->gemm.residents);
    hg_metrics_destroy(service->metrics);
    free(service);
}

const hg_served_model *hg_service_hold(hg_service *service, const char *name, const char *version) {
    return hg_registry_hold(service->registry, name, version);
}

void hg_service_release(hg_service *service, const hg_served_model *model) {
    hg_registry_release(service->registry, model);
}

hg_status hg_service_hold_all(hg_service *service, hg_version_choice versions, hg_arena *arena, hg_model_list *out,
                              hg_error *err) {
    return hg_registry_hold_all(service->registry, versions, arena, out, err);
}

void hg_service_release_all(hg_service *service, hg_model_list list) {
    for (size_t i = 0; i < list.count; i++) hg_service_release(service, list.items[i]);
}

hg_load_news hg_service_load_news(hg_service *service, const char *name) {
    return hg_registry_load_news(service->registry, name);
}

void hg_service_order(hg_service *service, hg_model_order *order) { hg_registry_order(service->registry, order); }

void hg_service_withdraw(hg_service *service, hg_model_order *demand) {
    hg_registry_withdraw(service->registry, demand);
}

bool hg_service_may_demand(hg_service *service, const char *name) {
    return hg_registry_may_demand(service->registry, name);
}

hg_status hg_service_check_ready(hg_service *service, hg_error *err) { return hg_ledger_check(service->ledger, err); }

const hg_verification *hg_service_verification(const hg_service *service) { return &service->verification; }

static hg_status check_loaded(const hg_served_model *model, hg_error *err) {
    if (model->model) return HG_OK;
    return hg_fail(err, HG_BUSY, "%s %s: %s", model->name,
                   model->state == HG_MODEL_FAILED ? "did not load" : "is not loaded", model->failure);
}

hg_status hg_service_check_model_ready(hg_service *service, const hg_served_model *model, hg_error *err) {
    if (model->state != HG_MODEL_ON_DEMAND) HG_TRY(check_loaded(model, err));
    if (model->model) HG_TRY(hg_scheduler_check_ready(service->scheduler, hg_registry_lane(model), err));
    HG_TRY(hg_verification_check_ready(&service->verification, err));
    return hg_service_check_ready(service, err);
}

hg_backlog hg_service_backlog(hg_service *service, const hg_served_model *model) {
    if (model->model) return hg_scheduler_backlog(service->scheduler, hg_registry_lane(model));
    return (hg_backlog){.waiting_count = hg_service_load_news(service, model->name).waiting_count};
}

hg_gemm_office *hg_service_gemm_office(hg_service *service) { return &service->gemm; }

hg_metrics *hg_service_metrics(hg_service *service) { return service->metrics; }

hg_tenants *hg_service_tenants(hg_service *service) { return service->tenants; }

const hg_service_reports *hg_service_get_reports(const hg_service *service) { return &service->reports; }

hg_memory_budget *hg_service_budget(hg_service *service) { return service->budget; }

void hg_service_reclaim_memory(hg_service *service) { hg_scheduler_reclaim_memory(service->scheduler); }

/* From a random seed. An id must be unique, but is no secret. */
static uint64_t next_id_bits(hg_service *service) {
    return hg_mix_bits(atomic_fetch_add(&service->id_state, HG_MIX_STEP));
}

/* RFC 9562: milliseconds, the version, a 12-bit fraction of a millisecond, the variant and 62 random bits. */
static void format_id(char id[HG_ROW_ID_BYTES], uint64_t time_us, uint64_t bits) {
    const uint64_t halves[] = {time_us / 1000 << 16 | 0x7000 | time_us % 1000 * 4096 / 1000, bits >> 2 | UINT64_C(1)
                                                                                                             << 63};
    for (int digit = 0; digit < 32; digit++) {
        if (digit >= 8 && digit <= 20 && digit % 4 == 0) *id++ = '-';
        *id++ = "0123456789abcdef"[halves[digit / 16] >> (60 - digit % 16 * 4) & 15];
    }
    *id = '\0';
}

void hg_request_init(hg_request *request, hg_service *service) {
    *request = (hg_request){
        .arena.budget = service->budget,
        .row = {.tenant = HG_DEFAULT_TENANT,
                .started_us = hg_wall_us(),
                .plan = "none",
                .energy_source = HG_SOURCE_MODEL},
        .job.arena = &request->arena,
        .service = service,
        .started_ns = hg_now_ns(),
    };
    format_id(request->row.id, request->row.started_us, next_id_bits(service));
}

void hg_request_fini(hg_request *request) { hg_arena_fini(&request->arena); }

void hg_service_view_plans(hg_service *service, const hg_served_model *model, const hg_budget *budget,
                           hg_plan_view *out) {
    if (model->model)
        hg_planning_view(service->planning, hg_registry_lane(model), budget, out);
    else
        *out = (hg_plan_view){.plan = &model->draft->plan};
}

hg_status hg_service_choose_plan(hg_service *service, const hg_served_model *model, hg_request *request,
                                 const char **plan, hg_error *err) {
    HG_TRY(check_loaded(model, err));
    hg_registry_note_use(model);
    hg_lane *lane = hg_registry_lane(model);
    if (!request->track) HG_TRY(hg_planning_choose(service->planning, lane, request, err));
    *plan = request->track == &lane->first ? lane->draft.plan.id
                                           : hg_engine_plan(hg_track_home(request->track)->engine)->id;
    return HG_OK;
}

hg_status hg_service_submit(hg_service *service, const hg_served_model *model, hg_request *request, hg_error *err) {
    HG_TRY(hg_service_check_ready(service, err));
    const char *plan;
    HG_TRY(hg_service_choose_plan(service, model, request, &plan, err));
    return hg_scheduler_submit(service->scheduler, request, err);
}

hg_status hg_service_submit_errand(hg_service *service, hg_request *request, hg_error *err) {
    HG_TRY(hg_service_check_ready(service, err));
    return hg_scheduler_submit(service->scheduler, request, err);
}

void hg_service_start_deferred(hg_service *service) { hg_scheduler_start_deferred(service->scheduler); }

bool hg_service_cancel(hg_service *service, hg_request *request) {
    return hg_scheduler_cancel(service->scheduler, request);
}

static void count_request(const hg_request *request) {
    int64_t duration_us = (int64_t)(hg_now_ns() - request->started_ns) / 1000;
    int64_t first_token_us =
        request->first_token_ns ? (int64_t)(request->first_token_ns - request->started_ns) / 1000 : -1;
    hg_metrics_count_request(request->service->metrics, &request->row, duration_us, first_token_us);
}

static void tell_recorded(void *context, const hg_error *failure) {
    hg_request *request = context;
    request->is_recorded = !failure;
    if (failure) request->job.error = *failure;
    if (failure) request->row.status = HG_ROW_STATUS_UNAVAILABLE;
    count_request(request);
    request->on_recorded(request);
}

void hg_service_record(hg_service *service, hg_request *request, int http_status) {
    request->row.status = http_status;
    if (request->job.status == HG_NO_MEMORY) hg_registry_note_shortage(service->registry);
    hg_tab *tab = request->tab; /* the request may be gone by the time the append returns */
    hg_ledger_append(service->ledger, &request->row, tell_recorded, request);
    hg_accounts_release(hg_meters_accounts(service->meters), tab);
}

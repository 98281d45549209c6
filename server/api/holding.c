#include "server/api/holding.h"

typedef struct {
    const hg_served_model *served;
    hg_model_list lists[HG_VERSION_CHOICES];
    hg_model_order demand;             /* it has a name once it is given */
    uint64_t deadline_ns;              /* for that; or 0 */
    hg_http_task *resume, *on_hang_up; /* the route's */
} holdings;

static void release_holdings(hg_http_exchange *exchange) {
    holdings *held = exchange->holdings;
    hg_service_release(exchange->context, held->served);
    for (size_t i = 0; i < HG_COUNT(held->lists); i++) hg_service_release_all(exchange->context, held->lists[i]);
}

static holdings *holdings_of(hg_http_exchange *exchange, hg_error *err) {
    if (!exchange->holdings) exchange->holdings = hg_arena_array(&exchange->arena, 1, sizeof(holdings), err);
    if (exchange->holdings) exchange->release_holdings = release_holdings;
    return exchange->holdings;
}

bool hg_api_must_await_model(hg_http_exchange *exchange, const char *name, const char *version) {
    hg_error ignored;
    holdings *held = holdings_of(exchange, &ignored);
    if (!held || held->demand.name || !hg_caller_may_use(exchange->caller, name)) return false;
    if (!held->served) held->served = hg_service_hold(exchange->context, name, version);
    if (held->served && held->served->model) return false;
    /* If its load has ended just now, the demand finds the version that took this one's place. */
    return (held->served && held->served->state == HG_MODEL_ON_DEMAND) ||
           hg_service_may_demand(exchange->context, name);
}

static void give_up(hg_http_exchange *exchange) {
    hg_service_withdraw(exchange->context, &((holdings *)exchange->holdings)->demand);
}

static void hang_up(hg_http_exchange *exchange) {
    const holdings *held = exchange->holdings;
    if (held->on_hang_up) held->on_hang_up(exchange);
    give_up(exchange);
}

static void end_wait(hg_http_exchange *exchange) {
    holdings *held = exchange->holdings;
    held->served = held->demand.served;
    exchange->on_hang_up = held->on_hang_up;
    hg_http_set_alarm(exchange, 0, NULL);
    held->resume(exchange);
}

static void on_done(hg_model_order *demand) { hg_http_run_on_loop(demand->context, end_wait); }

static void give_order(hg_http_exchange *exchange) {
    hg_service_order(exchange->context, &((holdings *)exchange->holdings)->demand);
}

static void begin_wait(hg_http_exchange *exchange) {
    holdings *held = exchange->holdings;
    held->on_hang_up = exchange->on_hang_up;
    exchange->on_hang_up = hang_up;
    if (hg_http_has_hung_up(exchange)) give_up(exchange);
    if (held->deadline_ns) hg_http_set_alarm(exchange, held->deadline_ns, give_up);
    hg_http_run_on_worker(exchange, give_order);
}

void hg_api_await_model(hg_http_exchange *exchange, const char *name, const char *version, hg_request *request,
                        hg_http_task *resume) {
    holdings *held = exchange->holdings;
    hg_error ignored; /* submitting meets the same fault */
    if (request && hg_request_read_timeout(request, &ignored) == HG_OK) held->deadline_ns = request->deadline_ns;
    hg_service_release(exchange->context, held->served);
    held->served = NULL;
    held->demand = (hg_model_order){HG_ORDER_DEMAND, name, version, .on_done = on_done, .context = exchange};
    held->resume = resume;
    hg_http_run_on_loop(exchange, begin_wait);
}

hg_status hg_api_hold_model(hg_http_exchange *exchange, const char *name, const char *version,
                            const hg_served_model **out, hg_error *err) {
    *out = NULL;
    holdings *held = holdings_of(exchange, err);
    if (!held) return HG_NO_MEMORY;
    if (!held->served && hg_caller_may_use(exchange->caller, name))
        held->served = hg_service_hold(exchange->context, name, version);
    const hg_served_model *served = *out = held->served;
    if (!served) return hg_fail(err, HG_NOT_FOUND, "there is no model \"%.200s\"", name);
    if (served->model) return HG_OK;
    if (held->demand.is_withdrawn)
        return hg_fail(err, HG_BUSY, "the request's timeout has expired, and model \"%s\" is not loaded yet", name);
    if (held->demand.status == HG_BUSY)
        return hg_fail(err, HG_BUSY, "model \"%s\" cannot be loaded now: %s", name, held->demand.error.text);
    if (served->state == HG_MODEL_FAILED)
        return hg_fail(err, HG_INVALID, "model \"%s\" did not load: %s", name, served->failure);
    return hg_fail(err, served->state == HG_MODEL_UNLOADED ? HG_NOT_FOUND : HG_BUSY, "model \"%s\" is not loaded: %s",
                   name, served->failure);
}

hg_status hg_api_hold_models(hg_http_exchange *exchange, hg_version_choice versions, hg_model_list *out,
                             hg_error *err) {
    *out = (hg_model_list){0};
    holdings *held = holdings_of(exchange, err);
    if (!held) return HG_NO_MEMORY;
    hg_model_list *list = &held->lists[versions];
    if (!list->items) HG_TRY(hg_service_hold_all(exchange->context, versions, &exchange->arena, list, err));
    const hg_served_model **shown = hg_arena_array(&exchange->arena, list->count, sizeof(hg_served_model *), err);
    if (!shown) return HG_NO_MEMORY;
    out->items = shown;
    for (size_t i = 0; i < list->count; i++)
        if (hg_caller_may_use(exchange->caller, list->items[i]->name)) shown[out->count++] = list->items[i];
    return HG_OK;
}

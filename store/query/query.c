#include "store/query/query.h"

#include "store/query/reports.h"

static hg_status (*const makers[])(hg_fleet *fleet) = {
    [HG_REPORT_TOTALS] = hg_make_totals,     [HG_REPORT_BILL] = hg_make_bill,       [HG_REPORT_METERS] = hg_make_meters,
    [HG_REPORT_POWER] = hg_make_power,       [HG_REPORT_EVENTS] = hg_make_events,   [HG_REPORT_LAYERS] = hg_make_layers,
    [HG_REPORT_REQUESTS] = hg_make_requests, [HG_REPORT_REQUEST] = hg_make_request,
};

hg_status hg_query_answer(const hg_query_scope *scope, const hg_question *question, hg_arena *arena, hg_report *out,
                          hg_error *err) {
    *out = (hg_report){question,
                       arena,
                       err,
                       .range = question->range,
                       .time_unit_us = question->unit_us,
                       .notes = {.arena = arena, .err = err}};
    hg_fleet fleet;
    hg_status status = hg_fleet_open(&fleet, scope, out);
    if (status == HG_OK) status = makers[question->kind](&fleet);
    status = hg_fleet_close(&fleet, status);
    return status == HG_OK ? hg_text_status(&out->notes) : status;
}

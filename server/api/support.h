/* What the routes share. */
#pragma once

#include "base/wire/text.h"
#include "server/api/holding.h"

int hg_api_http_status(hg_status status);

/* Replies with text that is in the exchange's arena, or with 503 if it failed to grow. */
void hg_api_send_text(hg_http_exchange *exchange, const char *content_type, const hg_text *text);

/* On the event loop. Readies the request, which is the first member of `exchange->state` from now on. If the caller
 * hangs up, this sets `has_hung_up` and cancels the request; `on_computed` is still called. */
void hg_api_begin_request(hg_http_exchange *exchange, hg_request *request, const char *route, const char *model);
/* On the event loop, so that a request is never cancelled while it is being queued. `on_computed` follows, with a
 * refusal as the job's failure. `served` is NULL for an errand. */
void hg_api_submit(hg_http_exchange *exchange, const hg_served_model *served);
/* For a request that names a model. `served` is NULL if it ended before that was found. */
void hg_api_record(hg_http_exchange *exchange, const hg_served_model *served, int status);

/* What every inference reply carries, though a stream gives its energy in its last event. */
void hg_api_add_identity_headers(hg_http_exchange *exchange, const char *id, const char *plan);
void hg_api_add_energy_headers(hg_http_exchange *exchange, const hg_ledger_row *row);

/* Holds the model that the path names, with its version if it gives one, as hg_api_hold_model does. For an unknown one
 * the message lists those that are served. It is in the exchange's arena or `err`. */
HG_MUST_CHECK hg_status hg_api_find_model(hg_http_exchange *exchange, const hg_served_model **out, const char **message,
                                          hg_error *err);
/* The same, but NULL once it has sent the error, or has handed the exchange on to wait for a load. The route's handler
 * is then called again. */
const hg_served_model *hg_api_find_model_or_refuse(hg_http_exchange *exchange);
/* "PROBLEM; the models served are ...". The list may be too long for an hg_error, so it is in the exchange's arena. */
const char *hg_api_list_models(hg_http_exchange *exchange, const char *problem);

/* The models that an exchange uses. Each is held until the exchange is released, so it may be replaced, unloaded or
 * evicted meanwhile. One that the caller may not use is not there. For the thread that has the exchange. */
#pragma once

#include "server/http/exchange.h"
#include "server/service.h"

/* Whether the model may yet be loaded for this exchange, which has not waited before. `version` may be NULL. */
bool hg_api_must_await_model(hg_http_exchange *exchange, const char *name, const char *version);
/* After that: hands the exchange on. `resume` is called on the event loop once the load has ended, the caller has left,
 * or the deadline of `request`, which may be NULL, has passed. The names live until then. */
void hg_api_await_model(hg_http_exchange *exchange, const char *name, const char *version, hg_request *request,
                        hg_http_task *resume);

/* An exchange has one such model, and never waits here. HG_OK if it is loaded. Otherwise `err` says why not, and
 * `*out` is NULL unless the name and the version are known. */
HG_MUST_CHECK hg_status hg_api_hold_model(hg_http_exchange *exchange, const char *name, const char *version,
                                          const hg_served_model **out, hg_error *err);

/* As hg_service_hold_all, but empty on failure. */
HG_MUST_CHECK hg_status hg_api_hold_models(hg_http_exchange *exchange, hg_version_choice versions, hg_model_list *out,
                                           hg_error *err);

/* From a request's method and target to its route. */
#pragma once

#include "server/http/exchange.h"

/* Sets the exchange's `route` and `arguments`, and returns zero; or else a status, with the cause in its `refusal`.
 * With a 405, `*allowed` is a method that the path does take. */
HG_MUST_CHECK int hg_http_find_route(const hg_http_route *routes, hg_http_exchange *exchange, const char **allowed);

/* GET /api/energy, and the reports under it. */
#pragma once

#include "server/http/exchange.h"

/* The route's first argument, if it has one, is the report, and its second a request's id. */
void hg_api_energy(hg_http_exchange *exchange);
/* GET /api/tenants: quotas, and how much of them is used. */
void hg_api_tenants(hg_http_exchange *exchange);

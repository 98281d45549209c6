/* GET /openapi.json. A new route needs its entry in one of the files here, which a test holds against the routes. */
#pragma once

#include "server/http/exchange.h"

void hg_api_openapi(hg_http_exchange *exchange);

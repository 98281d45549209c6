/* GET /metrics. It is answered on the event loop, since the workers may all be busy. */
#pragma once

#include "server/http/exchange.h"

void hg_metrics_scrape(hg_http_exchange *exchange);

/* GET /api/models and /api/models/{model}/plan: what is served, and where each layer runs. */
#pragma once

#include "server/http/exchange.h"

void hg_api_models(hg_http_exchange *exchange);
void hg_api_model_plan(hg_http_exchange *exchange);

/* The /v2 routes that describe the server and its models. They answer at once, on the event loop. */
#pragma once

#include "server/http/exchange.h"

void hg_api_live(hg_http_exchange *exchange);
void hg_api_ready(hg_http_exchange *exchange);
void hg_api_server_metadata(hg_http_exchange *exchange);
void hg_api_model_ready(hg_http_exchange *exchange);
void hg_api_model_metadata(hg_http_exchange *exchange);
void hg_api_unknown_model_route(hg_http_exchange *exchange);

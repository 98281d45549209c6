/* POST /v2/models/{model}/infer. */
#pragma once

#include "server/http/exchange.h"

/* Answers a request that was read, or one that was refused. Both get the energy headers and a row in the ledger. */
void hg_api_infer(hg_http_exchange *exchange);

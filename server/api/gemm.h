/* POST /api/gemm */
#pragma once

#include "server/http/exchange.h"

void hg_api_gemm(hg_http_exchange *exchange);

/* GET / and /dashboard/{file}. The page names everything by a relative address, so a gateway may add a prefix. */
#pragma once

#include "server/http/exchange.h"

void hg_dashboard_send_file(hg_http_exchange *exchange);

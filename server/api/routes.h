/* Every route that the server answers. */
#pragma once

#include "server/http/server.h"

/* For hg_http_start, with the hg_service as its context. */
const hg_http_route *hg_api_routes(void);

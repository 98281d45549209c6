/* HTTP's side of the tenants: it finds a request's key, and words a refusal. A route's `access` is an hg_access. */
#pragma once

#include "server/http/exchange.h"

/* For a server whose context is the service. */
const hg_http_gate *hg_api_gate(void);

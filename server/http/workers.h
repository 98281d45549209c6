/* The threads for what takes too long on the event loop. Tenants take turns, and none has them all, so one's large or
 * compressed bodies do not hold up another's small ones. */
#pragma once

#include "base/status.h"

typedef struct hg_http_workers hg_http_workers;
struct hg_http_call;

HG_MUST_CHECK hg_status hg_http_workers_create(size_t count, hg_http_workers **out, hg_error *err);
/* First runs what was posted. */
void hg_http_workers_destroy(hg_http_workers *workers);
/* Has one run the call's task. Safe from any thread. */
void hg_http_workers_post(hg_http_workers *workers, struct hg_http_call *call);

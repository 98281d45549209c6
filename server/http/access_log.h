/* The access log: a line of JSON for each exchange. A thread of its own writes them, so a slow disk or a full pipe
 * never holds up the event loop. Past a bounded backlog lines are dropped, and a line says how many. */
#pragma once

#include "base/status.h"

typedef struct hg_access_log hg_access_log;
struct hg_http_call;

/* It appends to the file, or with "-" writes to standard output. The path outlives it. */
HG_MUST_CHECK hg_status hg_access_log_create(const char *path, hg_access_log **out, hg_error *err);
/* First writes what it holds, for a few seconds at most. */
void hg_access_log_destroy(hg_access_log *log);
/* For a file that has been moved away. On failure it keeps the old one. Safe from any thread. */
HG_MUST_CHECK hg_status hg_access_log_reopen(hg_access_log *log, hg_error *err);

/* On the event loop, for a call that is about to be released. */
void hg_access_log_add(hg_access_log *log, struct hg_http_call *call);

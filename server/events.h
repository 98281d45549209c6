/* News of the server that goes both to the log and to the ledger's `events`. Safe from any thread. */
#pragma once

#include "server/log.h"
#include "store/ledger.h"

/* Fills in the event's time and detail. `ledger` may be NULL. */
void hg_announce(hg_ledger *ledger, hg_log_level level, hg_event event, const char *format, ...) HG_PRINTF(4, 5);

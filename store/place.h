/* Where the ledger is kept unless the operator says otherwise. */
#pragma once

#include <limits.h>

#include "base/status.h"

typedef struct {
    char text[PATH_MAX];
} hg_ledger_path;

/* helmgemm/ledger.db under $XDG_STATE_HOME, or else under ~/.local/state. Touches no file. */
HG_MUST_CHECK hg_status hg_ledger_default_path(hg_ledger_path *out, hg_error *err);

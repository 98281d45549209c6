#include "store/place.h"

#include <stdio.h>
#include <stdlib.h>

hg_status hg_ledger_default_path(hg_ledger_path *out, hg_error *err) {
    const char *folder = getenv("XDG_STATE_HOME"), *below = "";
    if (!folder || folder[0] != '/') { /* the XDG specification has a relative path ignored */
        folder = getenv("HOME");
        below = "/.local/state";
    }
    if (!folder || !folder[0])
        return hg_fail(err, HG_NOT_FOUND, "neither XDG_STATE_HOME nor HOME is set, so name the ledger with --db FILE");
    if (snprintf(out->text, sizeof out->text, "%s%s/helmgemm/ledger.db", folder, below) >= (int)sizeof out->text)
        return hg_fail(err, HG_INVALID, "the state folder's path is too long, so name the ledger with --db FILE");
    return HG_OK;
}

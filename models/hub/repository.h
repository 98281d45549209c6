/* A model on the hub: from its name and revision to one commit's files in the cache. */
#pragma once

#include "models/hub/blob.h"

/* `source` is OWNER/NAME[@REVISION][:FILE]. */
HG_MUST_CHECK hg_status hg_hub_fetch_model(const char *source, hg_hub_observer observer, hg_model_location *out,
                                           hg_error *err);

/* Triton's classification extension: an output as its largest values, "VALUE:INDEX:LABEL". */
#pragma once

#include "base/wire/infer_request.h"
#include "server/service.h"

/* Turns each output that asks for it into strings in `arena`. After a failure it may be called again. */
HG_MUST_CHECK hg_status hg_api_classify(const hg_served_model *served, hg_wire_tensor *outputs, hg_arena *arena,
                                        hg_error *err);

/* A BYTES input of encoded pictures, in place of the tensor that the model takes. */
#pragma once

#include "base/wire/infer_request.h"
#include "server/service.h"

enum { HG_API_MAX_PICTURES = 256 };

/* Turns each such input into floats in `arena`, or says why the model cannot take it. It can take seconds. */
HG_MUST_CHECK hg_status hg_api_decode_pictures(const hg_served_model *served, hg_infer_request *request,
                                               hg_arena *arena, hg_error *err);

/* Matches the tensors that a request names with a model's ports, as its signature shows them. */
#pragma once

#include "base/wire/infer_request.h"
#include "server/service.h"

/* Sets the job's `inputs`, checked, reshaped and in the model's order, and its `wanted`. A request that lists no
 * outputs is given them all. */
HG_MUST_CHECK hg_status hg_api_fill_job(const hg_served_model *served, hg_infer_request *request, hg_job *job,
                                        hg_error *err);
/* For a failure that names a node, which the caller may never have heard of. */
void hg_api_add_input_shapes(const hg_signature *signature, const hg_job *job, hg_error *err);
/* Points the request's outputs at the job's results, reshaped. */
HG_MUST_CHECK hg_status hg_api_take_outputs(const hg_signature *signature, const hg_job *job, hg_infer_request *request,
                                            hg_error *err);

/* Triton's raw form: the body is the bytes of a model's only input, whose one free dimension follows from its length.
 */
HG_MUST_CHECK hg_status hg_api_read_raw_body(const hg_signature *signature, char *body, size_t bytes, hg_arena *arena,
                                             hg_infer_request *out, hg_error *err);

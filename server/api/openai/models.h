/* The models as /v1 names them. */
#pragma once

#include "server/api/openai/fault.h"
#include "server/service.h"

/* A speech model's kind, since its input is no sequence of tokens. */
#define HG_OPENAI_SPEECH HG_SEQUENCES_NONE

/* By its name, or its repository's OWNER/NAME. It has `text` or `speech`. NULL, with the fault, if there is none such.
 */
const hg_served_model *hg_openai_find_model(hg_http_exchange *exchange, const char *name, hg_openai_fault *fault);
/* Refuses a model of another kind, saying which route serves it. */
HG_MUST_CHECK hg_status hg_openai_check_kind(const hg_served_model *served, hg_sequence_kind kind,
                                             hg_openai_fault *fault);

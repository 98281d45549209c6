/* What /v1/embeddings and /v1/rerank share: texts on their way through an encoder. */
#pragma once

#include "server/api/openai/prompts.h"

enum { HG_OPENAI_MAX_PASSAGES = 2048 };

/* Reads `truncate`, `truncate_prompt_tokens` and `truncation_direction`. */
hg_prompt_rules hg_openai_read_truncation(const hg_openai_call *call, hg_fields *body);

/* Gives the request a passage for each prompt. `name` is their field. */
HG_MUST_CHECK hg_status hg_openai_set_passages(hg_openai_call *call, const char *name, const hg_prompt *prompts,
                                               size_t count);

/* "model":"...","usage":{...} */
void hg_openai_print_passage_usage(hg_text *reply, const hg_openai_call *call);

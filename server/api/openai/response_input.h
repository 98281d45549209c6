/* A /v1/responses request, said again in the shapes of a chat completion. */
#pragma once

#include "server/api/openai/fields.h"

/* Reads `instructions`, `input`, `tools`, `tool_choice` and `text`, and adds `messages`, `tools`, `tool_choice` and
 * `response_format` to `chat`, which shares its strings with the body. A failure goes into the body's fault. */
void hg_response_translate(hg_fields *body, json_t *chat);

/* OpenAI's routes. Each that takes a body also answers for one that could not be read. */
#pragma once

#include "server/http/exchange.h"

hg_http_task hg_openai_completions, hg_openai_chat_completions, hg_openai_responses;
hg_http_task hg_openai_embeddings, hg_openai_rerank;
hg_http_task hg_openai_transcriptions, hg_openai_translations;
hg_http_task hg_openai_models, hg_openai_model, hg_openai_unknown_route;

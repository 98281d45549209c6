/* The routes of Triton's extensions: a model's config, its statistics, and the repository. */
#pragma once

#include "server/http/exchange.h"

void hg_api_model_config(hg_http_exchange *exchange);
/* Of the model that the path names, or of all. */
void hg_api_statistics(hg_http_exchange *exchange);
void hg_api_repository_index(hg_http_exchange *exchange);
void hg_api_repository_load(hg_http_exchange *exchange);
void hg_api_repository_unload(hg_http_exchange *exchange);
/* For shared memory, tracing and logging. */
void hg_api_absent_extension(hg_http_exchange *exchange);

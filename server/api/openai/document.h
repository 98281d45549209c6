/* A request's body as a JSON tree, which is measured, and charged to the budget, before it is built. */
#pragma once

#include <jansson.h>

#include "server/api/openai/fault.h"

enum { HG_OPENAI_MAX_BODY_BYTES = 16 << 20, HG_OPENAI_MAX_VALUES = 1 << 20 };

typedef struct {
    json_t *root; /* an object, whose strings are UTF-8 and may hold NUL */
    hg_memory_budget *budget;
    size_t charged_bytes;
} hg_openai_document;

/* It is to be finalised after a failure too. */
HG_MUST_CHECK hg_status hg_openai_document_init(hg_openai_document *document, const char *text, size_t bytes,
                                                hg_memory_budget *budget, hg_openai_fault *fault);
void hg_openai_document_fini(hg_openai_document *document);

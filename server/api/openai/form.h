/* A form's fields as a JSON object, to be read as any other body is. */
#pragma once

#include "server/api/openai/document.h"

/* The part named `file` is left where it is, and is `true` in the object. A name that ends with [] makes an array,
 * an empty value is absent, and what spells a number or a truth value is one, unless its field is free text. */
HG_MUST_CHECK hg_status hg_openai_form_init(hg_openai_document *document, const hg_http_exchange *exchange,
                                            hg_memory_budget *budget, hg_byte_source *file, hg_openai_fault *fault);

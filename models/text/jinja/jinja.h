/* Jinja templates, rendered as `transformers` renders chat templates: with trim_blocks, lstrip_blocks and loop
 * controls, in a sandbox where no list or dict changes, and with its tojson, raise_exception and strftime_now. */
#pragma once

#include <jansson.h>

#include "models/text/tokenizer/tokenizer.h"

enum { HG_JINJA_MOST_BYTES = 1 << 20 };

/* Read-only: any number of threads may render it at once. */
typedef struct hg_jinja hg_jinja;

/* The result lives in `arena`. A tag, filter, test, method or function that we lack is HG_UNSUPPORTED. Each failure
 * gives its line. */
HG_MUST_CHECK hg_status hg_jinja_parse(hg_span source, hg_arena *arena, const hg_jinja **out, hg_error *err);

/* `variables` is an object. The text is terminated and in `arena`, and working memory is charged to its budget until
 * the call returns. What Python would raise is HG_INVALID, and so is passing the limits on steps, depth and memory. */
HG_MUST_CHECK hg_status hg_jinja_render(const hg_jinja *jinja, const json_t *variables, hg_arena *arena, hg_span *out,
                                        hg_error *err);

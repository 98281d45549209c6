/* An Einsum's equation. */
#pragma once

#include <string.h>

#include "base/status.h"
#include "base/tensor.h"

enum { HG_ELLIPSIS = '.', HG_LABELS = 128 };

/* Letters, and at most one HG_ELLIPSIS. */
typedef struct {
    char labels[HG_MAX_RANK + 2];
} hg_term;

static inline bool hg_term_has(const hg_term *term, char label) { return strchr(term->labels, label); }
HG_MUST_CHECK hg_status hg_term_add(hg_term *term, char label, hg_error *err);

/* Gives a term for each of `count` inputs, and then the output's, even if the text leaves that out. */
HG_MUST_CHECK hg_status hg_equation_read(const char *text, size_t count, hg_term *terms, hg_error *err);

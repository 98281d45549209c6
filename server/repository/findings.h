/* All that is wrong with a model of a repository, so that its owner need not mend one fault to learn of the next. */
#pragma once

#include "base/wire/text.h"

typedef struct hg_finding {
    struct hg_finding *next;
    char text[];
} hg_finding;

/* Ready once `arena` is set and the rest is zero. */
typedef struct {
    hg_arena *arena;
    hg_finding *first, *last;
    size_t count; /* also of those that there was no room for */
} hg_findings;

enum { HG_MAX_FINDINGS = 256 };

/* One that is there already is not added again. */
void hg_findings_add(hg_findings *findings, const char *format, ...) HG_PRINTF(2, 3);
void hg_findings_add_all(hg_findings *findings, const hg_findings *more);
/* As many as fit, in one line. */
hg_error hg_findings_join(const hg_findings *findings);

/* The error that a caller accepts against the model's own f32 output, and how that error is measured. */
#pragma once

#include <stdbool.h>

#include "base/status.h"

typedef enum {
    HG_MEASURE_KL,     /* of class or token scores: the mean KL divergence, in nats */
    HG_MEASURE_COSINE, /* of embeddings: the mean of 1 - cosine */
    HG_MEASURE_L2,     /* of any other tensors: the worst output's relative L2 error */
    HG_MEASURE_COUNT
} hg_measure;

/* The names that users type: "kl", "cosine", "l2". */
const char *hg_measure_name(hg_measure measure);
/* For a sentence: "mean KL". */
const char *hg_measure_words(hg_measure measure);
HG_MUST_CHECK hg_status hg_measure_parse(const char *name, hg_measure *out, hg_error *err);

typedef enum {
    HG_BUDGET_EXACT,
    HG_BUDGET_HIGH,
    HG_BUDGET_BALANCED,
    HG_BUDGET_ECONOMY,
    HG_BUDGET_NUMBER
} hg_budget_level;

/* Zeroed, it is exact. Budgets compare by their limits for one model. */
typedef struct {
    hg_budget_level level;
    double number; /* above zero, in the model's own measure */
} hg_budget;

/* "exact", "high", "balanced" or "economy" in any case, or a decimal number, of which 0 is exact. */
HG_MUST_CHECK hg_status hg_budget_parse(const char *text, hg_budget *out, hg_error *err);
/* The most error that it allows: 0 for exact. */
double hg_budget_limit(hg_budget budget, hg_measure measure);

typedef struct {
    char text[32];
} hg_budget_text;

hg_budget_text hg_budget_format(hg_budget budget);

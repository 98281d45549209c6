/* What a language model's graph computes from lengths and positions alone, such as masks. That is learnt by running it,
 * not from how it is spelt. Such arithmetic can change its ways only at a length that one of its constants or tables
 * names, so probes at a few short lengths and one past all of those speak for every length. */
#pragma once

#include "models/passes/sequences/probe.h"

enum { HG_MAX_PROBES = 4 };

/* What a value's elements depend on. Each includes those before it. */
typedef enum {
    HG_FROM_LENGTHS, /* and positions, and constants */
    HG_FROM_PADDING, /* on which tokens have one certain id */
    HG_FROM_TOKENS,
} hg_origin;

typedef struct {
    const hg_graph *graph;
    const hg_token_ports *ports;
    /* The first starts a sequence, and the second has fewer tokens but another total. Later ones reach further. */
    hg_probe probes[HG_MAX_PROBES];
    size_t probe_count;
    int64_t max_positions; /* that its tables have, or 0 */

    /* For each value: */
    hg_origin *origins;
    int64_t *reaches;  /* the largest number among the constants and tables behind it */
    int64_t *largests; /* the elements of the largest tensor on the way to it, in the last probe */
    hg_arena arena;
} hg_survey;

/* Makes the short probes. Finish it on failure too. */
HG_MUST_CHECK hg_status hg_survey_init(hg_survey *survey, const hg_graph *graph, const hg_token_ports *ports,
                                       hg_error *err);
/* Adds the long ones. */
HG_MUST_CHECK hg_status hg_survey_extend(hg_survey *survey, hg_error *err);
void hg_survey_fini(hg_survey *survey);

/* In the first probe. */
const hg_shape *hg_survey_shape(const hg_survey *survey, hg_value_id id);

/* The axis whose size changes with the number of tokens. */
enum { HG_NO_AXIS = -1, HG_SEVERAL_AXES = -2 };
int hg_survey_token_axis(const hg_survey *survey, hg_value_id id);

/* How many of the probes, from the first, it takes to know a value that depends on no tokens, if each has to touch
 * `elements` more in the last one. HG_UNSUPPORTED if that is too much work. */
HG_MUST_CHECK hg_status hg_survey_probes_for(const hg_survey *survey, hg_value_id id, int64_t elements, size_t *out,
                                             hg_error *err);

/* The next three fail with HG_UNSUPPORTED if the value is not what they ask for, but for this one, which gives NaN
 * unless it is one real number, the same at any length. */
HG_MUST_CHECK hg_status hg_survey_scalar(hg_survey *survey, hg_value_id id, double *out, hg_error *err);

/* An integer for each token: its position times `slope`, which is 0 or 1, plus `offset`. */
HG_MUST_CHECK hg_status hg_survey_positions(hg_survey *survey, hg_value_id id, int64_t *slope, int64_t *offset,
                                            hg_error *err);

/* Which keys a query sees. */
typedef struct {
    bool is_causal;
    int64_t window; /* 0, or it sees none that is this far behind it */
} hg_sight;

typedef enum { HG_MASK_ADDED, HG_MASK_KEEPS, HG_MASK_HIDES } hg_mask_form;

/* A score that low is as good as hidden. Older models use just this. */
#define HG_HIDDEN_SCORE (-1e4)

/* Narrows `sight` by a mask that broadcasts against [queries, keys]. */
HG_MUST_CHECK hg_status hg_survey_mask(hg_survey *survey, hg_value_id id, hg_mask_form form, hg_sight *sight,
                                       hg_error *err);

/* What a search leaves: a model's verified plans, and how it came to them. Plain data in one arena, for one model on
 * one list of devices. Errors are in the book's measure, and costs are predicted for one typical request. */
#pragma once

#include "policy/samples/sample.h"
#include "policy/solve/frontier.h"

enum { HG_MAX_BUDGETS = 16 };

typedef struct {
    hg_plan plan;
    hg_cost cost;
    double error;        /* the mean on held-out samples */
    double bound;        /* on the mean for inputs like them. INFINITY until it is verified on this hardware */
    size_t sample_count; /* that were held out */
} hg_verified_plan;

/* A budget that was searched for. */
typedef struct {
    hg_budget budget;
    hg_error reason; /* why it stays exact, or empty */
} hg_verdict;

/* A whole plan that the search ran, with its mean error on the held-out samples if it came to those. */
typedef struct {
    char id[64];
    hg_cost cost;
    double error;
    double bound; /* INFINITY unless it came to the held-out samples */
} hg_curve_point;

/* One way to place a layer in a phase. */
typedef struct {
    size_t layer;
    hg_phase phase;
    hg_placement placement;
    hg_cost cost;
    bool is_memory_bound;
    double error; /* at the output, with this layer alone so placed in all its phases. NAN if it was not measured */
    size_t group_size; /* if above 1, the error is an even share of that of so many layers together */
} hg_alternative;

typedef struct {
    char text[HG_MAX_DEVICES * (sizeof(hg_hardware_key) + 4)];
} hg_hardware_text;

/* What a book holds for. */
typedef struct {
    hg_fingerprint model;
    hg_hardware_text hardware; /* with the numerics' version, but not the release's: plans outlive an upgrade */
    hg_fingerprint samples;    /* zeroed for those of hg_samples_invent */
    hg_measure measure;
    hg_objective objective;
    double max_ns; /* or 0 */
    size_t batch;  /* the costs are of so many requests at once; 0 for one */
} hg_book_key;

/* Empty when zeroed. */
typedef struct {
    hg_arena arena;
    hg_book_key key;
    hg_cost exact_cost;
    const hg_calibration *calibration; /* that the plans point to; or NULL */
    const void *calibration_data;
    size_t calibration_bytes;
    hg_verified_plan plans[HG_MAX_BUDGETS];
    hg_verdict verdicts[HG_MAX_BUDGETS];
    hg_curve_point *curve;        /* by rising error */
    hg_alternative *alternatives; /* by layer */
    size_t plan_count, verdict_count, curve_count, alternative_count;
    bool was_short_of_memory; /* in its search, so that more might give other verdicts. No file keeps this */
    bool has_missed_peer;     /* likewise, a remote device was away, and so has no part in some plans */
} hg_book;

/* Fills `model` and `hardware`, and leaves the rest. It reads all of the model's weights, and its folder's
 * config.json. */
HG_MUST_CHECK hg_status hg_book_key_fill(hg_book_key *key, const hg_model *model, const char *folder,
                                         const hg_device_list *devices, hg_error *err);
/* Only `hardware`. */
void hg_book_key_fill_hardware(hg_book_key *key, const hg_device_list *devices);

/* Whether it is inside the latency limit. */
static inline bool hg_book_allows(const hg_book *book, hg_cost cost) {
    return !book->key.max_ns || cost.ns <= book->key.max_ns;
}

/* The cheapest plan whose bound is inside the budget, searched for or not; or NULL, which means exact. */
const hg_verified_plan *hg_book_choose(const hg_book *book, hg_budget budget);
/* NULL if no budget of that limit was searched for. */
const hg_verdict *hg_book_verdict(const hg_book *book, hg_budget budget);
/* NULL if the layer cannot be so placed. */
const hg_alternative *hg_book_alternative(const hg_book *book, hg_phase phase, size_t layer, hg_placement placement);

void hg_book_fini(hg_book *book);

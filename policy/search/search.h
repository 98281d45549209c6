/* Finds, for each of several budgets, the cheapest plan that is verified to meet it. */
#pragma once

#include "policy/samples/gather.h"
#include "policy/search/book.h"

enum { HG_LEAST_SAMPLES = 16, HG_SEARCH_SECONDS = 200 };

typedef struct {
    const hg_subject *subject;
    const hg_device_list *devices;
    hg_engine *exact;             /* all in f32. It may be serving meanwhile */
    const hg_sample_set *samples; /* its second half is held out */
    /* For each device: its stored table or an empty one, to which the search adds what the model needs. A card's may be
     * NULL, and then it gets no layer. */
    hg_cost_table *const *tables;
    double cost_seconds;      /* for that; 0 for HG_COST_SECONDS */
    const size_t *free_bytes; /* for a plan on each device; or NULL */

    double margin;            /* a share to add to each bound, if the samples only stand in for real inputs */
    const hg_budget *budgets; /* HG_MAX_BUDGETS at most */
    size_t budget_count;
    /* About how long it may compute, pauses apart; 0 for HG_SEARCH_SECONDS. With less time it uses fewer samples, and
     * measures layers in larger groups. A slow model takes longer all the same. */
    double seconds;

    hg_progress_listener *on_progress;
    hg_skip_listener *on_skip; /* told of samples that the model itself refuses */
    void *context;             /* for both */
} hg_search_request;

/* Fills a book that is zeroed but for its key, whose objective and latency limit it follows. The caller finishes the
 * book, on failure too. Staying exact is no failure: the verdicts say why. HG_BUSY if it was cancelled. */
HG_MUST_CHECK hg_status hg_search(const hg_search_request *request, hg_book *book, hg_error *err);

/* Measures the plans of an imported book afresh, on the held-out samples, and gives its verdicts anew. It does not use
 * the request's budgets. */
HG_MUST_CHECK hg_status hg_search_verify(const hg_search_request *request, hg_book *book, hg_error *err);

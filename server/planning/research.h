/* Getting one model's book of plans, from the shelf or by a search, as `plan` and `serve` both do. */
#pragma once

#include "policy/search/search.h"
#include "server/lane.h"
#include "server/planning/options.h"
#include "store/shelf.h"

/* The model as the policy sees it, with the operator's --measure if it is a tensor model. */
HG_MUST_CHECK hg_status hg_research_subject(const hg_planning_options *options, const hg_lane *lane,
                                            hg_memory_budget *memory, hg_subject *out, hg_error *err);

/* All of it outlives the research. */
typedef struct {
    const hg_planning_options *options;
    const hg_lane *lane;
    const hg_subject *subject;
    const hg_device_list *devices;
    const char *only_card; /* --device, or NULL */
    hg_engine *exact;
    size_t batch;
    hg_shelf *shelf; /* with NULL, nothing is recalled or stored */
    /* If not NULL, they stand in for a folder of samples that the model lacks. All such books share one key. */
    const hg_sample_set *live_samples;
    hg_progress_listener *on_progress;
    void *context;
    const hg_fingerprint *weights; /* `key.model` of an earlier research, which saves reading them; or NULL */
} hg_research_setting;

typedef struct {
    hg_research_setting setting;
    hg_arena arena;
    const char *folder; /* of samples, or NULL */
    hg_sample_set samples;
    size_t skipped_count;
    hg_budget budgets[HG_MAX_BUDGETS]; /* the named ones, and the operator's for this model */
    size_t budget_count;
    hg_book_key key;
    bool is_stored; /* the latest book that it made */
} hg_research;

/* Reads the folder of samples, and all the weights for their hash. The caller finishes it, on failure too. */
HG_MUST_CHECK hg_status hg_research_init(hg_research *research, const hg_research_setting *setting, hg_error *err);
void hg_research_fini(hg_research *research);

/* Both fill a zeroed book, which the caller finishes. With no samples, objective, limit or measure of the operator's,
 * the latest stored book will do, whatever it was made from. HG_NOT_FOUND if there is none. */
HG_MUST_CHECK hg_status hg_research_recall(hg_research *research, hg_book *book, hg_error *err);
/* It stores the book too, unless there were too few samples, or a budget stays exact and memory was short. A failure to
 * store is only logged. */
HG_MUST_CHECK hg_status hg_research_search(hg_research *research, hg_book *book, hg_error *err);
/* The same for an imported book, whose plans it measures afresh if one has no bound, or there is a folder of samples
 * other than theirs. HG_INVALID, with nothing stored, if no plan has a bound in the end. */
HG_MUST_CHECK hg_status hg_research_adopt(hg_research *research, hg_book *book, hg_error *err);

/* For the search to serve as well. False if there is no room. */
bool hg_research_add_budget(hg_research *research, hg_budget budget);

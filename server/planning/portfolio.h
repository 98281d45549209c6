/* One model's verified plans, and the choice among them. All is under the planning's mutex, but for what is said to be
 * fixed. Nothing that it has published is freed while its lane is loaded. */
#pragma once

#include "policy/search/book.h"
#include "server/lane.h"
#include "server/planning/drift.h"
#include "server/planning/view.h"

/* With cards, the best placement depends on the batch, and on whether the cards can be had. */
typedef enum { HG_USE_USUAL, HG_USE_LARGE_BATCHES, HG_USE_CPU_ALONE, HG_USE_COUNT } hg_use;

enum { HG_LARGE_BATCH = 16 };

typedef enum { HG_OFFER_UNBUILT, HG_OFFER_WANTED, HG_OFFER_READY } hg_offer_state;

/* A verified plan. Its engine is built when a request first could have used it. */
typedef struct hg_offer {
    const hg_verified_plan *verified; /* fixed, as are the next two */
    hg_objective objective;
    uint32_t devices;
    hg_offer_state state;
    uint64_t refused_until_ns; /* UINT64_MAX for good */
    unsigned refusal_count;
    hg_track *track;
    hg_drift_counts drift;
} hg_offer;

/* A book in service. The book is fixed. */
typedef struct hg_edition {
    hg_book book;
    hg_offer offers[HG_MAX_BUDGETS];
    struct hg_edition *older;
} hg_edition;

typedef enum { HG_QUEST_UNWANTED, HG_QUEST_WANTED, HG_QUEST_COLLECTING, HG_QUEST_OVER } hg_quest;

typedef struct hg_portfolio {
    hg_lane *lane;      /* fixed, as are the next two */
    hg_subject subject; /* but its measure becomes that of the first book */
    hg_budget budget;

    struct hg_portfolio *next;
    size_t visit_count; /* by the planning's thread, which lets the mutex go meanwhile */
    bool is_retired;
    bool knows_weights; /* this and the next are for whoever recalls or searches, without the mutex */
    hg_fingerprint weights;

    bool is_recalled;                   /* what the shelf held is in `editions` */
    hg_edition *editions[HG_USE_COUNT]; /* the newest */
    hg_quest quests[HG_USE_COUNT];      /* each use is searched for once at most */
    hg_error news;                      /* what the search is doing, or why it gave nothing */
    double search_share;                /* of its present stage */

    hg_sample_set *live_samples; /* once a quest has asked for them */
    bool has_live_samples;       /* enough, so the set is now fixed */
    uint64_t last_sample_ns;
} hg_portfolio;

typedef struct {
    hg_budget budget;
    const char *tenant;
    uint32_t barred_devices;
    size_t backlog; /* of the model's requests */
    const hg_drift *drift;
    uint64_t now_ns;
    bool takes_unbuilt; /* only to look at */
} hg_wish;

/* The cheapest plan that is ready and inside the budget, or NULL for the exact one. If a cheaper one could be built or
 * searched for, that is marked as wanted, and so is `*wants_work`; with NULL there, nothing changes. */
hg_offer *hg_portfolio_choose(hg_portfolio *portfolio, const hg_wish *wish, bool *wants_work);

/* Takes an edition that has only its book, unless another book has settled on another measure. */
bool hg_portfolio_publish(hg_portfolio *portfolio, hg_use use, hg_edition *edition);
void hg_edition_destroy(hg_edition *edition);

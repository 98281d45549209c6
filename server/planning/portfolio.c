#include "server/planning/portfolio.h"

#include <stdlib.h>

#include "server/planning/planning.h"

static double cost_of(const hg_offer *offer) { return hg_objective_of(offer->objective, offer->verified->cost); }

static bool is_cheaper(const hg_offer *offer, const hg_offer *other) {
    return !other || cost_of(offer) < cost_of(other);
}

typedef struct {
    hg_offer *ready, *best;
    bool is_barred; /* a plan that would have done is on a card that cannot be had */
} finding;

static finding find(hg_edition *edition, const hg_wish *wish, double limit) {
    finding found = {0};
    for (size_t i = 0; edition && i < edition->book.plan_count; i++) {
        hg_offer *offer = &edition->offers[i];
        if (!(offer->verified->bound <= limit) || wish->now_ns < offer->refused_until_ns) continue;
        if (hg_drift_error(wish->drift, offer, wish->tenant, wish->now_ns) > limit) continue;
        if (offer->devices & wish->barred_devices) {
            found.is_barred = true;
            continue;
        }
        if (is_cheaper(offer, found.best)) found.best = offer;
        if ((offer->state == HG_OFFER_READY || wish->takes_unbuilt) && is_cheaper(offer, found.ready))
            found.ready = offer;
    }
    return found;
}

/* A number gets a search of its own only from the operator. Any other takes what there is. */
static bool lacks_verdict(const hg_portfolio *portfolio, const hg_edition *edition, hg_budget budget) {
    if (!edition) return true;
    if (budget.level == HG_BUDGET_NUMBER && budget.number != portfolio->budget.number) return false;
    return !hg_book_verdict(&edition->book, budget);
}

static finding find_and_want(hg_portfolio *portfolio, hg_use use, const hg_wish *wish, bool *wants_work) {
    hg_edition *edition = portfolio->editions[use];
    finding found = find(edition, wish, hg_budget_limit(wish->budget, portfolio->subject.measure));
    if (!wants_work) return found;
    if (found.best && found.best->state == HG_OFFER_UNBUILT) {
        found.best->state = HG_OFFER_WANTED;
        *wants_work = true;
    }
    if (portfolio->quests[use] == HG_QUEST_UNWANTED && lacks_verdict(portfolio, edition, wish->budget)) {
        portfolio->quests[use] = HG_QUEST_WANTED;
        *wants_work = true;
    }
    return found;
}

hg_offer *hg_portfolio_choose(hg_portfolio *portfolio, const hg_wish *wish, bool *wants_work) {
    if (wish->budget.level == HG_BUDGET_EXACT) return NULL;
    const hg_lane *lane = portfolio->lane;
    finding found = find_and_want(portfolio, HG_USE_USUAL, wish, wants_work);
    if (lane->draft.devices->count == 1) return found.ready;
    if (2 * wish->backlog >= HG_LARGE_BATCH) {
        finding large = find_and_want(portfolio, HG_USE_LARGE_BATCHES, wish, wants_work);
        if (large.ready) return large.ready;
    }
    if (found.best || !(found.is_barred || hg_draft_devices(&lane->draft) & wish->barred_devices)) return found.ready;
    return find_and_want(portfolio, HG_USE_CPU_ALONE, wish, wants_work).ready;
}

/* An imported plan may cost more here than f32, or take too long. */
static bool is_worth_using(const hg_book *book, hg_cost cost) {
    return hg_book_allows(book, cost) &&
           (!hg_book_allows(book, book->exact_cost) ||
            hg_objective_of(book->key.objective, cost) < hg_objective_of(book->key.objective, book->exact_cost));
}

bool hg_portfolio_publish(hg_portfolio *portfolio, hg_use use, hg_edition *edition) {
    if (edition->book.key.measure != portfolio->subject.measure) {
        for (int other = 0; other < HG_USE_COUNT; other++)
            if (portfolio->editions[other]) return false;
        portfolio->subject.measure = edition->book.key.measure;
    }
    for (size_t i = 0; i < edition->book.plan_count; i++) {
        hg_draft draft = portfolio->lane->draft;
        draft.plan = edition->book.plans[i].plan;
        edition->offers[i] =
            (hg_offer){&edition->book.plans[i], edition->book.key.objective, .devices = hg_draft_devices(&draft)};
        if (!is_worth_using(&edition->book, edition->book.plans[i].cost))
            edition->offers[i].refused_until_ns = UINT64_MAX;
    }
    edition->older = portfolio->editions[use];
    portfolio->editions[use] = edition;
    return true;
}

void hg_edition_destroy(hg_edition *edition) {
    for (hg_edition *older; edition; edition = older) {
        older = edition->older;
        hg_book_fini(&edition->book);
        free(edition);
    }
}

void hg_portfolio_destroy(hg_portfolio *portfolio) {
    if (!portfolio) return;
    for (int use = 0; use < HG_USE_COUNT; use++) hg_edition_destroy(portfolio->editions[use]);
    if (portfolio->live_samples) hg_sample_set_fini(portfolio->live_samples);
    free(portfolio->live_samples);
    free(portfolio);
}

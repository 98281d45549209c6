/* The planning's start and end, and those of each model's part in it. */
#include <stdlib.h>

#include "server/planning/parts.h"
#include "server/planning/research.h"

hg_status hg_planning_create(const hg_planning_setting *setting, hg_planning **out, hg_error *err) {
    *out = NULL;
    hg_planning *planning = malloc(sizeof *planning);
    if (!planning) return hg_fail(err, HG_NO_MEMORY, "no memory for planning");
    *planning = (hg_planning){.setting = *setting,
                              .mutex = PTHREAD_MUTEX_INITIALIZER,
                              .has_work = PTHREAD_COND_INITIALIZER,
                              .has_left = PTHREAD_COND_INITIALIZER,
                              .drift = calloc(1, sizeof *planning->drift)};
    if (!planning->drift || pthread_create(&planning->thread, NULL, hg_planning_run, planning) != 0) {
        hg_planning_destroy(planning);
        return hg_fail(err, HG_NO_MEMORY, "the planning's thread cannot be started");
    }
    *out = planning;
    return HG_OK;
}

void hg_planning_stop(hg_planning *planning) {
    if (!planning) return;
    pthread_mutex_lock(&planning->mutex);
    planning->is_stopping = true;
    pthread_mutex_unlock(&planning->mutex);
    pthread_cond_signal(&planning->has_work);
    pthread_join(planning->thread, NULL);
}

void hg_planning_destroy(hg_planning *planning) {
    if (!planning) return;
    free(planning->drift);
    free(planning);
}

static hg_status open_portfolio(const hg_planning_setting *setting, hg_portfolio *portfolio, hg_error *err) {
    const hg_lane *lane = portfolio->lane;
    HG_TRY(hg_research_subject(&setting->options, lane, setting->memory, &portfolio->subject, err));
    const char *budget = hg_model_setting_for(setting->options.budgets, lane->served.name);
    if (budget) HG_TRY(hg_budget_parse(budget, &portfolio->budget, err));
    if (budget) HG_TRY(hg_planning_check_unpinned(lane, err));
    portfolio->is_recalled = lane->is_lowered;
    return HG_OK;
}

/* With NULL, the list's end. */
static hg_portfolio **link_to(hg_planning *planning, const hg_portfolio *portfolio) {
    hg_portfolio **link = &planning->portfolios;
    while (*link != portfolio) link = &(*link)->next;
    return link;
}

hg_status hg_planning_add(hg_planning *planning, hg_lane *lane, hg_error *err) {
    hg_portfolio *portfolio = calloc(1, sizeof *portfolio);
    if (!portfolio) return hg_fail(err, HG_NO_MEMORY, "no memory for planning");
    portfolio->lane = lane;
    hg_status status = open_portfolio(&planning->setting, portfolio, err);
    if (status != HG_OK) {
        hg_portfolio_destroy(portfolio);
        return status;
    }
    lane->portfolio = portfolio;
    if (portfolio->budget.level != HG_BUDGET_EXACT) hg_planning_recall(planning, portfolio);
    hg_planning_build_wanted(planning, portfolio);
    pthread_mutex_lock(&planning->mutex);
    *link_to(planning, NULL) = portfolio;
    pthread_mutex_unlock(&planning->mutex);
    pthread_cond_signal(&planning->has_work);
    return HG_OK;
}

void hg_planning_retire(hg_planning *planning, hg_lane *lane) {
    if (!lane->portfolio) return;
    pthread_mutex_lock(&planning->mutex);
    lane->portfolio->is_retired = true;
    size_t kept_count = 0;
    for (const hg_check *each = planning->checks; each < planning->checks + planning->check_count; each++)
        if (each->portfolio == lane->portfolio)
            hg_sample_destroy(each->sample);
        else
            planning->checks[kept_count++] = *each;
    planning->check_count = kept_count;
    pthread_mutex_unlock(&planning->mutex);
}

static void forget_drift(hg_planning *planning, const hg_portfolio *portfolio) {
    for (int use = 0; use < HG_USE_COUNT; use++)
        for (const hg_edition *edition = portfolio->editions[use]; edition; edition = edition->older)
            for (size_t i = 0; i < edition->book.plan_count; i++) hg_drift_forget(planning->drift, &edition->offers[i]);
}

hg_portfolio *hg_planning_remove(hg_planning *planning, hg_lane *lane) {
    hg_portfolio *portfolio = lane->portfolio;
    if (!portfolio) return NULL;
    hg_planning_retire(planning, lane);
    pthread_mutex_lock(&planning->mutex);
    while (portfolio->visit_count) pthread_cond_wait(&planning->has_left, &planning->mutex);
    *link_to(planning, portfolio) = portfolio->next;
    forget_drift(planning, portfolio);
    pthread_mutex_unlock(&planning->mutex);
    return portfolio;
}

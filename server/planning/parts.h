/* What the planning is made of. For server/planning/ only. */
#pragma once

#include "server/planning/planning.h"
#include "server/planning/portfolio.h"
#include "server/planning/sharing.h"

enum { HG_MAX_WAITING_CHECKS = 16 };

/* A live request, to be run again in f32. */
typedef struct {
    hg_portfolio *portfolio;
    hg_offer *offer;
    hg_sample *sample;
    hg_budget budget;
    char tenant[HG_ROW_MAX_TEXT_BYTES + 1];
} hg_check;

struct hg_planning {
    hg_planning_setting setting;
    pthread_t thread;

    /* The thread's. */
    hg_run run; /* its own use of the devices, since it last paused */
    uint32_t avoided_devices;
    uint64_t next_correction_ns;

    pthread_mutex_t mutex; /* guards the rest, and the portfolios */
    pthread_cond_t has_work, has_left;
    hg_portfolio *portfolios; /* one for each lane, the oldest first */
    bool is_stopping;
    hg_sharing sharing[HG_MAX_DEVICES];
    hg_drift *drift;
    size_t check_count;
    hg_check checks[HG_MAX_WAITING_CHECKS]; /* the oldest first */
};

/* Models stay on a card that --device names, however busy it is. */
static inline uint32_t hg_planning_barred_devices(const hg_planning *planning) {
    const hg_scheduler *scheduler = planning->setting.scheduler;
    return planning->setting.device ? hg_scheduler_failed_devices(scheduler) : hg_scheduler_barred_devices(scheduler);
}

/* HG_INVALID if the operator has lowered the model's precision. */
HG_MUST_CHECK hg_status hg_planning_check_unpinned(const hg_lane *lane, hg_error *err);

/* The rest is for the planning's thread, or for a portfolio that is not listed yet. None is called with the mutex. */

void *hg_planning_run(void *context); /* the planning */
/* Builds the plans that are wanted, checks the waiting requests, and follows the cards. False if there was nothing. */
bool hg_planning_do_chores(hg_planning *planning);
/* Only the first of these, for one model. */
void hg_planning_build_wanted(hg_planning *planning, hg_portfolio *portfolio);
/* Marks as wanted what a request with the model's own budget would want. */
void hg_planning_want_own_budget(hg_planning *planning, hg_portfolio *portfolio);

/* Around any work on the devices. Resting charges the server, and while requests are in hand waits for several times as
 * long as the work took. It is false once the planning is stopping, or the portfolio retired. */
void hg_planning_begin_work(hg_planning *planning);
bool hg_planning_rest(hg_planning *planning, const hg_portfolio *portfolio, const uint64_t *busy_ns);

void hg_planning_check(hg_planning *planning, const hg_check *check);
/* Now and then, times a request like the checked one, and corrects the CPU's stored cost table. */
void hg_planning_correct_costs(hg_planning *planning, const hg_check *check);

/* Publishes the books that the shelf holds for the model. */
void hg_planning_recall(hg_planning *planning, hg_portfolio *portfolio);
/* Searches, and publishes and stores what it finds. It ends the quest, or leaves it collecting live samples. */
void hg_planning_search(hg_planning *planning, hg_portfolio *portfolio, hg_use use);

/* The planning's thread: what it does next, and how it gives way to requests. */
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "policy/search/search.h"
#include "server/events.h"
#include "server/planning/parts.h"

/* Enough live samples will do, once no new one has come for so long. */
#define SAMPLES_LULL_NS UINT64_C(5000000000)
/* Requests and searches give their memory back, so a plan that lacked some is tried again, after twice as long each
 * time. */
#define FIRST_RETRY_NS UINT64_C(500000000)

enum {
    REST_TIMES = 4, /* so that under load it has a fifth of the devices' time */
    REST_POLL_US = 2000,
    MOST_RETRY_DOUBLINGS = 12,
    ENOUGH_LIVE_SAMPLES = 4 * HG_LEAST_SAMPLES,
};

void hg_planning_begin_work(hg_planning *planning) {
    planning->run = (hg_run){.meters = ~(1u << HG_CPU_DEVICE), .start_ns = hg_now_ns()};
    hg_accounts_begin_run(planning->setting.accounts, &planning->run);
}

static bool must_stop(hg_planning *planning, const hg_portfolio *portfolio) {
    pthread_mutex_lock(&planning->mutex);
    bool answer = planning->is_stopping || portfolio->is_retired;
    pthread_mutex_unlock(&planning->mutex);
    return answer;
}

/* The CPU's time is the server's anyway, as is all that no request has. */
bool hg_planning_rest(hg_planning *planning, const hg_portfolio *portfolio, const uint64_t *busy_ns) {
    hg_run *run = &planning->run;
    hg_charge charge = {0};
    for (size_t card = HG_CPU_DEVICE + 1; busy_ns && card < HG_MAX_DEVICES; card++)
        charge.busy_ns[card] = busy_ns[card];
    run->end_ns = hg_now_ns();
    hg_accounts_charge(planning->setting.accounts, run, &charge);
    hg_accounts_end_run(planning->setting.accounts, run);

    uint64_t until_ns = run->end_ns + REST_TIMES * (run->end_ns - run->start_ns);
    for (int idle_polls = hg_scheduler_is_idle(planning->setting.scheduler) ? 2 : 0;
         idle_polls < 2 && hg_now_ns() < until_ns && !must_stop(planning, portfolio);) {
        usleep(REST_POLL_US);
        idle_polls = hg_scheduler_is_idle(planning->setting.scheduler) ? idle_polls + 1 : 0;
    }
    return !must_stop(planning, portfolio);
}

static hg_status open_track(hg_planning *planning, hg_lane *lane, hg_offer *offer, hg_track **out, hg_error *err) {
    hg_draft draft = lane->draft;
    draft.plan = offer->verified->plan;
    hg_track *track = malloc(sizeof *track);
    if (!track) return hg_fail(err, HG_NO_MEMORY, "no memory for a plan");
    hg_engine *engine;
    hg_status status = hg_fit_engine_whole(lane->model, &draft, &engine, err);
    if (status != HG_OK) {
        free(track);
        return status;
    }
    hg_track_init(track, lane);
    track->may_move = !planning->setting.device;
    hg_track_open(track, engine, offer->devices);
    hg_scheduler_add_track(planning->setting.scheduler, track);
    *out = track;
    return HG_OK;
}

static void build(hg_planning *planning, hg_portfolio *portfolio, hg_offer *offer) {
    const hg_verified_plan *verified = offer->verified;
    const char *name = portfolio->lane->served.name;
    hg_ledger *ledger = planning->setting.ledger;
    hg_track *track = NULL;
    hg_error err;
    hg_status status = open_track(planning, portfolio->lane, offer, &track, &err);
    if (status == HG_NO_MEMORY) {
        hg_scheduler_reclaim_memory(planning->setting.scheduler);
        status = open_track(planning, portfolio->lane, offer, &track, &err);
    }
    pthread_mutex_lock(&planning->mutex);
    offer->track = track;
    offer->state = status == HG_OK ? HG_OFFER_READY : HG_OFFER_UNBUILT;
    const unsigned earlier_refusals = offer->refusal_count;
    if (status != HG_OK) {
        const uint64_t wait_ns = FIRST_RETRY_NS << hg_min(earlier_refusals, MOST_RETRY_DOUBLINGS);
        offer->refused_until_ns = status == HG_NO_MEMORY ? hg_now_ns() + wait_ns : UINT64_MAX;
        offer->refusal_count++;
    }
    pthread_mutex_unlock(&planning->mutex);
    if (status == HG_OK) {
        hg_announce(ledger, HG_LOG_INFO, (hg_event){.kind = "plan", .model = name},
                    "%s now has the plan %s, for budgets from %.3g: its %s was %.3g on %zu held-out samples", name,
                    verified->plan.id, verified->bound, hg_measure_words(portfolio->subject.measure), verified->error,
                    verified->sample_count);
        return;
    }
    if (!earlier_refusals)
        hg_announce(ledger, HG_LOG_WARNING, (hg_event){.kind = "plan_failed", .model = name},
                    "%s cannot use the plan %s: %s", name, verified->plan.id, err.text);
    if (!earlier_refusals) hg_planning_want_own_budget(planning, portfolio);
}

static hg_offer *find_wanted_offer(hg_portfolio *portfolio) {
    for (int use = 0; use < HG_USE_COUNT && !portfolio->is_retired; use++) {
        hg_edition *edition = portfolio->editions[use];
        for (size_t i = 0; edition && i < edition->book.plan_count; i++)
            if (edition->offers[i].state == HG_OFFER_WANTED) return &edition->offers[i];
    }
    return NULL;
}

void hg_planning_build_wanted(hg_planning *planning, hg_portfolio *portfolio) {
    for (hg_offer *offer; (offer = find_wanted_offer(portfolio));) build(planning, portfolio, offer);
}

/* Both are called with the mutex, and keep the portfolio listed while that is let go. */
static void visit(hg_portfolio *portfolio) { portfolio->visit_count++; }

static void leave(hg_planning *planning, hg_portfolio *portfolio) {
    if (!--portfolio->visit_count) pthread_cond_broadcast(&planning->has_left);
}

static void follow_cards(hg_planning *planning, uint32_t taken) {
    const hg_device_list *devices = planning->setting.devices;
    hg_scheduler_avoid(planning->setting.scheduler, taken);
    for (size_t card = HG_CPU_DEVICE + 1; card < devices->count; card++) {
        if (!((taken ^ planning->avoided_devices) >> card & 1)) continue;
        const char *name = devices->devices[card]->name;
        if (taken >> card & 1)
            hg_announce(planning->setting.ledger, HG_LOG_WARNING, (hg_event){.kind = "device_taken", .device = name},
                        "another program keeps %s busy; models that are not pinned to it leave it", name);
        else
            hg_announce(planning->setting.ledger, HG_LOG_INFO, (hg_event){.kind = "device_free", .device = name},
                        "%s is free again", name);
    }
    planning->avoided_devices = taken;
}

typedef struct {
    uint32_t taken_devices;
    hg_portfolio *portfolio; /* with a wanted offer */
    hg_offer *offer;
    bool has_check;
} chores;

static chores find_chores(hg_planning *planning) {
    chores found = {.has_check = planning->check_count > 0};
    for (size_t card = 0; card < HG_MAX_DEVICES; card++)
        found.taken_devices |= planning->sharing[card].is_taken << card;
    for (hg_portfolio *each = planning->portfolios; each && !found.offer; each = each->next) {
        found.portfolio = each;
        found.offer = find_wanted_offer(found.portfolio);
    }
    return found;
}

static bool has_any(const hg_planning *planning, chores found) {
    return found.taken_devices != planning->avoided_devices || found.offer || found.has_check;
}

bool hg_planning_do_chores(hg_planning *planning) {
    hg_check check;
    pthread_mutex_lock(&planning->mutex);
    chores found = find_chores(planning);
    if (found.has_check) {
        check = planning->checks[0];
        memmove(planning->checks, planning->checks + 1, --planning->check_count * sizeof check);
        visit(check.portfolio);
    }
    if (found.offer) visit(found.portfolio);
    pthread_mutex_unlock(&planning->mutex);
    bool had_any = has_any(planning, found);
    if (found.taken_devices != planning->avoided_devices) follow_cards(planning, found.taken_devices);
    if (found.offer) build(planning, found.portfolio, found.offer);
    if (found.has_check) hg_planning_check(planning, &check);
    pthread_mutex_lock(&planning->mutex);
    if (found.offer) leave(planning, found.portfolio);
    if (found.has_check) leave(planning, check.portfolio);
    pthread_mutex_unlock(&planning->mutex);
    return had_any;
}

/* When the live samples will do for a search, or UINT64_MAX. */
static uint64_t collected_at_ns(const hg_portfolio *portfolio) {
    const hg_sample_set *samples = portfolio->live_samples;
    if (samples->count == HG_MAX_SAMPLES) return 0;
    bool is_enough = samples->count >= ENOUGH_LIVE_SAMPLES || samples->bytes >> 20 >= HG_MAX_SAMPLE_MIB / 2;
    return is_enough ? portfolio->last_sample_ns + SAMPLES_LULL_NS : UINT64_MAX;
}

/* It is called with the mutex, and lets it go while it works. Otherwise it may bring `*wake_ns` forward. */
static bool pursue(hg_planning *planning, hg_portfolio *portfolio, uint64_t *wake_ns) {
    if (portfolio->is_retired) return false;
    int use = 0;
    for (; use < HG_USE_COUNT && portfolio->quests[use] != HG_QUEST_WANTED; use++) {
        if (portfolio->quests[use] != HG_QUEST_COLLECTING) continue;
        uint64_t at_ns = collected_at_ns(portfolio);
        portfolio->has_live_samples |= at_ns <= hg_now_ns();
        if (portfolio->has_live_samples) break;
        if (at_ns < *wake_ns) *wake_ns = at_ns;
    }
    bool must_recall = !portfolio->is_recalled;
    if (!must_recall && use == HG_USE_COUNT) return false;
    visit(portfolio);
    pthread_mutex_unlock(&planning->mutex);
    if (must_recall)
        hg_planning_recall(planning, portfolio);
    else
        hg_planning_search(planning, portfolio, use);
    pthread_mutex_lock(&planning->mutex);
    leave(planning, portfolio);
    return true;
}

void *hg_planning_run(void *context) {
    hg_planning *planning = context;
    pthread_setname_np(pthread_self(), "hg-planning");
    pthread_mutex_lock(&planning->mutex);
    while (!planning->is_stopping) {
        bool has_worked = has_any(planning, find_chores(planning));
        if (has_worked) {
            pthread_mutex_unlock(&planning->mutex);
            hg_planning_do_chores(planning);
            pthread_mutex_lock(&planning->mutex);
        }
        uint64_t wake_ns = UINT64_MAX;
        for (hg_portfolio *each = planning->portfolios; each && !planning->is_stopping; each = each->next)
            has_worked |= pursue(planning, each, &wake_ns);
        struct timespec wake_at = hg_timespec(wake_ns);
        if (!has_worked) pthread_cond_clockwait(&planning->has_work, &planning->mutex, CLOCK_MONOTONIC, &wake_at);
    }
    pthread_mutex_unlock(&planning->mutex);
    return NULL;
}

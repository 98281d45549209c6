/* Gets a model's books, from the shelf or by a search, and puts them in service. */
#include <stdlib.h>

#include "server/events.h"
#include "server/planning/archive.h"
#include "server/planning/parts.h"
#include "server/planning/research.h"

typedef struct {
    hg_planning *planning;
    hg_portfolio *portfolio;
    hg_device_list devices;
    hg_research research;
    hg_edition *edition;
} quest;

/* Other models' chores cannot wait for minutes. */
static bool give_way(void *context, const char *stage, double share, const uint64_t *busy_ns) {
    quest *self = context;
    pthread_mutex_lock(&self->planning->mutex);
    hg_error_set(&self->portfolio->news, "%s", stage);
    self->portfolio->search_share = share;
    pthread_mutex_unlock(&self->planning->mutex);
    bool goes_on = hg_planning_rest(self->planning, self->portfolio, busy_ns);
    if (goes_on) hg_planning_do_chores(self->planning);
    hg_planning_begin_work(self->planning);
    return goes_on;
}

/* It is opened for each use, since the ledger's file may have been moved away. NULL if it cannot be. */
static hg_shelf *open_shelf(const hg_planning *planning) {
    hg_shelf *shelf;
    hg_error err;
    if (hg_shelf_open(planning->setting.ledger_path, &shelf, &err) != HG_OK)
        hg_log(HG_LOG_WARNING, "plans cannot be stored: %s", err.text);
    return shelf;
}

/* The caller finishes it, on failure too. */
static hg_status quest_init(quest *self, hg_planning *planning, hg_portfolio *portfolio, hg_use use, hg_shelf *shelf,
                            hg_error *err) {
    static const hg_sample_set none_yet;
    const hg_planning_setting *setting = &planning->setting;
    *self = (quest){planning, portfolio, *setting->devices, .edition = calloc(1, sizeof *self->edition)};
    if (!self->edition) return hg_fail(err, HG_NO_MEMORY, "no memory for plans");
    if (use == HG_USE_CPU_ALONE) self->devices.count = 1;
    hg_research_setting research = {
        .options = &setting->options,
        .lane = portfolio->lane,
        .subject = &portfolio->subject,
        .devices = &self->devices,
        .only_card = setting->device,
        .exact = hg_scheduler_first_engine(setting->scheduler, portfolio->lane),
        .batch = use == HG_USE_LARGE_BATCHES ? HG_LARGE_BATCH : 0,
        .shelf = shelf,
        .on_progress = give_way,
        .context = self,
        .weights = portfolio->knows_weights ? &portfolio->weights : NULL,
    };
    if (setting->options.takes_live_samples)
        research.live_samples = portfolio->live_samples ? portfolio->live_samples : &none_yet;
    HG_TRY(hg_research_init(&self->research, &research, err));
    portfolio->weights = self->research.key.model;
    portfolio->knows_weights = true;
    return HG_OK;
}

static void quest_fini(quest *self) {
    hg_research_fini(&self->research);
    hg_edition_destroy(self->edition);
}

static void publish(quest *self, hg_use use) {
    pthread_mutex_lock(&self->planning->mutex);
    if (hg_portfolio_publish(self->portfolio, use, self->edition)) self->edition = NULL;
    pthread_mutex_unlock(&self->planning->mutex);
}

static void tell_verdict(hg_planning *planning, const hg_portfolio *portfolio, const hg_book *book) {
    const hg_verdict *verdict = hg_book_verdict(book, portfolio->budget);
    const char *name = portfolio->lane->served.name;
    hg_ledger *ledger = planning->setting.ledger;
    hg_event event = {.kind = "plan_failed", .model = name};
    if (verdict && verdict->reason.text[0])
        hg_announce(ledger, HG_LOG_WARNING, event, "%s stays exact for the budget %s: %s", name,
                    hg_budget_format(verdict->budget).text, verdict->reason.text);
    else if (!book->plan_count && book->verdict_count)
        hg_announce(ledger, HG_LOG_WARNING, event, "%s stays exact for every budget: %s", name,
                    book->verdicts[book->verdict_count - 1].reason.text);
}

static void recall_use(hg_planning *planning, hg_portfolio *portfolio, hg_use use, hg_shelf *shelf) {
    quest self;
    hg_error err;
    hg_status status = quest_init(&self, planning, portfolio, use, shelf, &err);
    if (status == HG_OK) status = hg_research_recall(&self.research, &self.edition->book, &err);
    if (status == HG_OK && use == HG_USE_USUAL) tell_verdict(planning, portfolio, &self.edition->book);
    if (status == HG_OK)
        publish(&self, use);
    else if (status != HG_NOT_FOUND)
        hg_log(HG_LOG_WARNING, "%s: its stored plans cannot be read: %s", portfolio->lane->served.name, err.text);
    quest_fini(&self);
}

void hg_planning_recall(hg_planning *planning, hg_portfolio *portfolio) {
    const hg_planning_setting *setting = &planning->setting;
    hg_shelf *shelf = open_shelf(planning);
    if (shelf && hg_archive_may_hold(shelf, portfolio->lane->model))
        for (hg_use use = 0; use < (setting->devices->count > 1 ? HG_USE_COUNT : 1); use++)
            if (!portfolio->editions[use]) recall_use(planning, portfolio, use, shelf);
    hg_shelf_close(shelf);
    pthread_mutex_lock(&planning->mutex);
    portfolio->is_recalled = true;
    /* Requests that came meanwhile will ask again if they still lack a plan. */
    for (int use = 0; use < HG_USE_COUNT; use++)
        if (portfolio->editions[use] && portfolio->quests[use] == HG_QUEST_WANTED)
            portfolio->quests[use] = HG_QUEST_UNWANTED;
    pthread_mutex_unlock(&planning->mutex);
    hg_planning_want_own_budget(planning, portfolio);
}

static void set_quest(quest *self, hg_use use, hg_quest state, const char *news) {
    pthread_mutex_lock(&self->planning->mutex);
    self->portfolio->quests[use] = state;
    self->portfolio->search_share = 0;
    hg_error_set(&self->portfolio->news, "%s", news);
    pthread_mutex_unlock(&self->planning->mutex);
}

static hg_status start_collecting(quest *self, hg_use use, hg_error *err) {
    hg_portfolio *portfolio = self->portfolio;
    if (!portfolio->live_samples) portfolio->live_samples = calloc(1, sizeof(hg_sample_set));
    if (!portfolio->live_samples) return hg_fail(err, HG_NO_MEMORY, "no memory for samples");
    hg_log(HG_LOG_INFO, "%s is exact until enough requests have come to serve as samples",
           portfolio->lane->served.name);
    set_quest(self, use, HG_QUEST_COLLECTING, "collecting samples from requests");
    return HG_OK;
}

/* Plans that were verified on the operator's own samples are not given up for those of others. */
static bool would_displace_better(const quest *self, hg_use use) {
    const hg_edition *present = self->portfolio->editions[use];
    return present && memcmp(&present->book.key.samples, &self->research.key.samples, sizeof(hg_fingerprint)) != 0;
}

static hg_status search(quest *self, hg_use use, hg_error *err) {
    hg_planning *planning = self->planning;
    const char *name = self->portfolio->lane->served.name;
    if (would_displace_better(self, use))
        return hg_fail(err, HG_NOT_FOUND, "its stored plans come from samples that the server lacks; see --samples");
    if (self->research.setting.live_samples && !self->research.folder && !self->portfolio->has_live_samples)
        return start_collecting(self, use, err);
    set_quest(self, use, HG_QUEST_WANTED, "starting");
    hg_announce(planning->setting.ledger, HG_LOG_INFO, (hg_event){.kind = "planning", .model = name},
                "%s: searching for cheaper plans in the background", name);
    hg_planning_begin_work(planning);
    hg_status status = hg_research_search(&self->research, &self->edition->book, err);
    hg_planning_rest(planning, self->portfolio, NULL);
    HG_TRY(status);
    tell_verdict(planning, self->portfolio, &self->edition->book);
    if (self->edition->book.plan_count || !self->portfolio->editions[use]) publish(self, use);
    set_quest(self, use, HG_QUEST_OVER, "");
    hg_planning_want_own_budget(planning, self->portfolio);
    return HG_OK;
}

void hg_planning_search(hg_planning *planning, hg_portfolio *portfolio, hg_use use) {
    const char *name = portfolio->lane->served.name;
    /* `helmgemm plan` may have stored some since the start. */
    if (!portfolio->editions[use] && portfolio->budget.level == HG_BUDGET_EXACT && !portfolio->live_samples) {
        hg_planning_recall(planning, portfolio);
        if (portfolio->editions[use]) return;
    }
    quest self;
    hg_error err;
    hg_shelf *shelf = open_shelf(planning);
    hg_status status = quest_init(&self, planning, portfolio, use, shelf, &err);
    if (status == HG_OK) status = search(&self, use, &err);
    /* With cards, another search may yet want them. */
    if (portfolio->has_live_samples && planning->setting.devices->count == 1)
        hg_sample_set_fini(portfolio->live_samples);
    if (status != HG_OK) set_quest(&self, use, HG_QUEST_OVER, err.text);
    if (status != HG_OK && status != HG_BUSY)
        hg_announce(planning->setting.ledger, HG_LOG_WARNING, (hg_event){.kind = "plan_failed", .model = name},
                    "%s gets no new plan: %s", name, err.text);
    quest_fini(&self);
    hg_shelf_close(shelf);
}

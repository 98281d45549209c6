#include "server/planning/research.h"

#include <math.h>

#include "server/log.h"
#include "server/planning/archive.h"

enum { MOST_SKIPS_NAMED = 20 };
/* Samples of our own only stand in for a user's. On other text, plans' errors passed their bounds by up to a fifth for
 * MiniLM, and by half for GPT-2. */
static const double stand_in_margins[HG_SUBJECT_WHISPER + 1] = {
    [HG_SUBJECT_ENCODER] = 0.25, [HG_SUBJECT_DECODER] = 0.5};

hg_status hg_research_subject(const hg_planning_options *options, const hg_lane *lane, hg_memory_budget *memory,
                              hg_subject *out, hg_error *err) {
    *out = hg_lane_subject(lane, memory);
    const char *measure = hg_model_setting_for(options->measures, lane->served.name);
    return measure && !out->text && !out->speech ? hg_measure_parse(measure, &out->measure, err) : HG_OK;
}

static const char *name_of(const hg_research *self) { return self->setting.lane->served.name; }

static bool pass_progress(void *context, const char *stage, double share, const uint64_t *busy_ns) {
    const hg_research_setting *setting = &((hg_research *)context)->setting;
    return setting->on_progress(setting->context, stage, share, busy_ns);
}

static void name_skipped(void *context, const char *name, const char *reason) {
    hg_research *self = context;
    if (++self->skipped_count <= MOST_SKIPS_NAMED)
        hg_log(HG_LOG_WARNING, "%s skips %s: %s", name_of(self), name, reason);
    if (self->skipped_count == MOST_SKIPS_NAMED + 1) hg_log(HG_LOG_WARNING, "%s skips more than these", name_of(self));
}

bool hg_research_add_budget(hg_research *research, hg_budget budget) {
    const double limit = hg_budget_limit(budget, research->key.measure);
    bool is_needless = limit == 0;
    for (size_t i = 0; i < research->budget_count; i++)
        is_needless |= hg_budget_limit(research->budgets[i], research->key.measure) == limit;
    if (is_needless || research->budget_count == HG_MAX_BUDGETS) return is_needless;
    research->budgets[research->budget_count++] = budget;
    return true;
}

/* The named budgets cost little beside one, and requests may ask for any of them. */
static hg_status list_budgets(hg_research *self, hg_error *err) {
    for (hg_budget_level level = HG_BUDGET_HIGH; level < HG_BUDGET_NUMBER; level++)
        hg_research_add_budget(self, (hg_budget){level, 0});
    const hg_model_settings given = self->setting.options->budgets;
    for (size_t i = 0; i < given.count; i++) {
        if (given.items[i].model && strcmp(given.items[i].model, name_of(self)) != 0) continue;
        hg_budget budget;
        HG_TRY(hg_budget_parse(given.items[i].value, &budget, err));
        if (!hg_research_add_budget(self, budget))
            return hg_fail(err, HG_INVALID, "one search serves %d budgets at most", HG_MAX_BUDGETS);
    }
    return HG_OK;
}

static hg_status read_samples(hg_research *self, hg_error *err) {
    hg_samples_path *beside = hg_arena_bytes(&self->arena, sizeof *beside, err);
    if (!beside) return HG_NO_MEMORY;
    self->folder = hg_model_setting_for(self->setting.options->samples, name_of(self));
    if (!self->folder && hg_samples_find(self->setting.lane->location.folder, beside)) self->folder = beside->text;
    if (!self->folder) {
        if (self->setting.live_samples) hg_fingerprint_add(&self->key.samples, "live", strlen("live"));
        return HG_OK;
    }
    HG_TRY(hg_samples_read(self->setting.subject, self->folder, name_skipped, self, &self->samples, err));
    hg_log(HG_LOG_INFO, "%s has %zu samples from %s", name_of(self), self->samples.count, self->folder);
    self->key.samples = hg_sample_set_fingerprint(&self->samples);
    /* An empty folder must not stand for the model's own samples. */
    if (!self->samples.count) hg_fingerprint_add(&self->key.samples, "", 0);
    return HG_OK;
}

hg_status hg_research_init(hg_research *self, const hg_research_setting *setting, hg_error *err) {
    const hg_planning_options *options = setting->options;
    *self = (hg_research){*setting, .arena.budget = setting->subject->memory,
                          .key = {.measure = setting->subject->measure,
                                  .max_ns = options->max_ns,
                                  .batch = setting->batch,
                                  .objective = options->seeks_latency ? HG_LEAST_LATENCY : HG_LEAST_ENERGY}};
    HG_TRY(list_budgets(self, err));
    HG_TRY(read_samples(self, err));
    if (!setting->weights)
        return hg_book_key_fill(&self->key, setting->subject->model, setting->lane->location.folder, setting->devices,
                                err);
    self->key.model = *setting->weights;
    hg_book_key_fill_hardware(&self->key, setting->devices);
    return HG_OK;
}

void hg_research_fini(hg_research *research) {
    hg_sample_set_fini(&research->samples);
    hg_arena_fini(&research->arena);
}

static bool stays_on(const hg_research *self, const hg_book *book, size_t card) {
    size_t layer_count;
    hg_model_layers(self->setting.subject->model, &layer_count);
    for (size_t i = 0; i < book->plan_count; i++)
        for (size_t at = 0; at < HG_PHASE_COUNT * layer_count; at++) {
            const size_t device = hg_plan_placement(&book->plans[i].plan, at / layer_count, at % layer_count).device;
            if (device != HG_CPU_DEVICE && device != card) return false;
            if (hg_plan_helpers(&book->plans[i].plan, HG_PHASE_PREFILL, at % layer_count) & ~(1u << card)) return false;
        }
    return true;
}

hg_status hg_research_recall(hg_research *self, hg_book *book, hg_error *err) {
    const hg_research_setting *setting = &self->setting;
    const hg_planning_options *options = setting->options;
    const hg_book blank = *book = (hg_book){.arena.budget = self->arena.budget, .key = self->key};
    if (!setting->shelf) return hg_fail(err, HG_NOT_FOUND, "no plans are stored");
    hg_status status = HG_NOT_FOUND;
    if (!self->folder && !options->seeks_latency && !options->max_ns &&
        !hg_model_setting_for(options->measures, name_of(self)))
        status = hg_archive_load_latest(setting->shelf, setting->subject->model, setting->devices, book, err);
    if (status == HG_NOT_FOUND)
        status = hg_archive_load(setting->shelf, setting->subject->model, setting->devices, book, err);
    if (status != HG_OK || !setting->only_card ||
        stays_on(self, book, hg_device_index(setting->devices, setting->only_card)))
        return status;
    hg_book_fini(book);
    *book = blank;
    return hg_fail(err, HG_NOT_FOUND, "the stored plans use other devices than %s", setting->only_card);
}

static hg_status load_tables(hg_research *self, hg_cost_table *tables[HG_MAX_DEVICES], hg_error *err) {
    const hg_research_setting *setting = &self->setting;
    HG_TRY(hg_archive_load_tables(setting->shelf, setting->devices, &self->arena, tables, err));
    for (size_t i = HG_CPU_DEVICE + 1; setting->only_card && i < setting->devices->count; i++)
        if (i != hg_device_index(setting->devices, setting->only_card)) tables[i] = NULL;
    return HG_OK;
}

typedef hg_status search_function(const hg_search_request *request, hg_book *book, hg_error *err);

static hg_status run(hg_research *self, search_function *search, hg_book *book, hg_error *err) {
    const hg_research_setting *setting = &self->setting;
    const hg_subject *subject = setting->subject;
    const bool is_live = !self->folder && setting->live_samples, is_invented = !self->folder && !is_live;
    if (is_invented && !self->samples.count)
        HG_TRY(hg_samples_invent(subject, setting->exact, setting->on_progress, setting->context, &self->samples, err));
    hg_cost_table *tables[HG_MAX_DEVICES];
    HG_TRY(load_tables(self, tables, err));
    size_t free_bytes[HG_MAX_DEVICES];
    for (size_t i = 0; i < setting->devices->count; i++)
        free_bytes[i] = hg_fit_weight_room(&(hg_machine){setting->devices, .host_budget = subject->memory}, i);
    const double seconds = setting->options->search_seconds;
    const hg_search_request request = {subject,
                                       setting->devices,
                                       setting->exact,
                                       is_live ? setting->live_samples : &self->samples,
                                       tables,
                                       .cost_seconds = seconds > 0 ? fmin(seconds / 20, HG_COST_SECONDS) : 0,
                                       .free_bytes = free_bytes,
                                       .margin = is_invented ? stand_in_margins[hg_subject_kind_of(subject)] : 0,
                                       .budgets = self->budgets,
                                       .budget_count = self->budget_count,
                                       .seconds = seconds,
                                       .on_progress = pass_progress,
                                       .on_skip = name_skipped,
                                       .context = self};
    HG_TRY(search(&request, book, err));
    /* A table that was measured in haste is not kept for other searches. */
    const bool is_hasty = request.cost_seconds > 0 && request.cost_seconds < HG_COST_SECONDS;
    if (setting->shelf && !is_hasty &&
        hg_archive_save_tables(setting->shelf, tables, setting->devices->count, err) != HG_OK)
        hg_log(HG_LOG_WARNING, "the cost tables are not stored: %s", err->text);
    return HG_OK;
}

static hg_status store(hg_research *self, const hg_book *book, hg_error *err) {
    const hg_research_setting *setting = &self->setting;
    const hg_status status =
        setting->shelf ? hg_archive_save(setting->shelf, setting->subject->model, setting->devices, book, err) : HG_OK;
    self->is_stored = setting->shelf && status == HG_OK;
    return status;
}

hg_status hg_research_search(hg_research *self, hg_book *book, hg_error *err) {
    *book = (hg_book){.key = self->key};
    HG_TRY(run(self, hg_search, book, err));
    bool is_final = book->alternative_count > 0 && !book->has_missed_peer;
    for (size_t i = 0; book->was_short_of_memory && i < book->verdict_count; i++)
        is_final &= !book->verdicts[i].reason.text[0];
    if (is_final && store(self, book, err) != HG_OK)
        hg_log(HG_LOG_WARNING, "the plans of %s are not stored: %s", name_of(self), err->text);
    return HG_OK;
}

static size_t count_bounds(const hg_book *book) {
    size_t count = 0;
    for (size_t i = 0; i < book->plan_count; i++) count += isfinite(book->plans[i].bound) != 0;
    return count;
}

hg_status hg_research_adopt(hg_research *self, hg_book *book, hg_error *err) {
    if (!book->plan_count) return hg_fail(err, HG_INVALID, "it holds no plan");
    if (book->key.measure != self->key.measure)
        return hg_fail(err, HG_INVALID, "it was made with --measure %s", hg_measure_name(book->key.measure));
    if (count_bounds(book) < book->plan_count ||
        (self->folder && memcmp(&self->key.samples, &book->key.samples, sizeof(hg_fingerprint)) != 0)) {
        hg_log(HG_LOG_INFO,
               "the plans were edited, or verified on other hardware or samples, so they are measured here");
        book->key.samples = self->key.samples;
        HG_TRY(run(self, hg_search_verify, book, err));
    }
    if (count_bounds(book)) return store(self, book, err);
    return hg_fail(err, HG_INVALID, "no plan could be verified: %s", book->verdicts->reason.text);
}

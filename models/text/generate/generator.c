#include "models/text/generate/generator.h"

#include <string.h>

#include "base/clock.h"
#include "models/text/generate/running.h"

/* Scoring a prompt wants a row of logits for each token, and a row can take a megabyte. */
enum { LEAST_STEP_ROWS = 32 };

/* The cache leaves free this part of what the budget had at the start, for activations and growing replies. */
enum { HEADROOM_SHARE = 16 };

/* The pieces of one step. There are as many of these as steps have been under way at once. */
typedef struct step_plan {
    struct step_plan *next;
    bool is_under_way;
    hg_piece *pieces;
    hg_continuation **members;
    size_t piece_count, tokens_left, rows_left;
} step_plan;

struct hg_generator {
    hg_arena arena;
    const hg_text_model *text;
    hg_generator_limits limits;
    hg_forward *forward;
    bool has_phases; /* the plan places decoding apart */
    hg_pages *pages;
    const _Atomic size_t *allowed_pages; /* or NULL */
    hg_sampler sampler;
    float *spare_row;
    hg_text_job *jobs; /* oldest first */
    hg_running running;
    size_t affordable_tokens; /* in one step, as far as is known */
    size_t page_bytes;        /* in the budget */
    size_t headroom_bytes, least_headroom_bytes;
    step_plan *plans, *plan; /* all, and the one that is being put together */
};

static size_t free_bytes(const hg_memory_budget *budget) { return budget->limit_bytes - hg_memory_used_bytes(budget); }

/* Makes a free one the `plan`. */
static hg_status find_plan(hg_generator *generator, hg_error *err) {
    step_plan **link = &generator->plans;
    while (*link && (*link)->is_under_way) link = &(*link)->next;
    if (!*link) {
        hg_arena *arena = &generator->arena;
        step_plan *added = hg_arena_array(arena, 1, sizeof *added, err);
        if (!added) return HG_NO_MEMORY;
        added->members = hg_arena_array(arena, generator->limits.sequences, sizeof(hg_continuation *), err);
        added->pieces = hg_arena_array(arena, generator->limits.sequences, sizeof *added->pieces, err);
        if (!added->members || !added->pieces) return HG_NO_MEMORY;
        *link = added;
    }
    generator->plan = *link;
    return HG_OK;
}

static hg_status fill(hg_generator *generator, hg_engine *engine, hg_error *err) {
    hg_arena *arena = &generator->arena;
    const hg_text_model *text = generator->text;
    hg_generator_limits limits = generator->limits;
    int64_t max_positions = hg_min(text->context_tokens, limits.pages * HG_PAGE_TOKENS);
    HG_TRY(hg_forward_create(engine, limits.pages, max_positions, &generator->forward, err));
    generator->has_phases = hg_engine_plan(engine)->decode_layers != NULL;
    size_t page_bytes[HG_MAX_DEVICES];
    hg_forward_page_bytes(engine, page_bytes);
    generator->page_bytes = page_bytes[0];
    generator->headroom_bytes = generator->least_headroom_bytes = free_bytes(arena->budget) / HEADROOM_SHARE;
    HG_TRY(hg_pages_create(generator->forward, limits.pages, arena, &generator->pages, err));
    HG_TRY(hg_sampler_init(&generator->sampler, text->logit_count, arena, err));
    generator->spare_row = hg_arena_array(arena, text->logit_count, sizeof *generator->spare_row, err);
    if (!generator->spare_row) return HG_NO_MEMORY;
    generator->running.pages = generator->pages;
    HG_TRY(hg_running_reserve(&generator->running, arena, err));
    return find_plan(generator, err);
}

hg_status hg_generator_create(hg_engine *engine, const hg_text_model *text, hg_generator_limits limits,
                              hg_memory_budget *budget, hg_generator **out, hg_error *err) {
    hg_arena arena = {.budget = budget};
    hg_generator *generator = hg_arena_array(&arena, 1, sizeof *generator, err);
    *out = NULL;
    if (!generator) return HG_NO_MEMORY;
    *generator = (hg_generator){.arena = arena, .text = text, .limits = limits, .affordable_tokens = INT32_MAX};
    hg_status status = fill(generator, engine, err);
    if (status == HG_OK)
        *out = generator;
    else
        hg_generator_destroy(generator);
    return status;
}

void hg_generator_allow_pages(hg_generator *generator, const _Atomic size_t *pages) {
    generator->allowed_pages = pages;
}

void hg_generator_destroy(hg_generator *generator) {
    if (!generator) return;
    hg_forward_destroy(generator->forward);
    hg_arena arena = generator->arena;
    hg_arena_fini(&arena);
}

void hg_generator_trim(hg_generator *generator) {
    hg_forward_trim(generator->forward);
    if (!generator->running.count) hg_pages_clear(generator->pages);
}

hg_cache_load hg_generator_cache_load(const hg_generator *generator) {
    hg_cache_load load = {.used_pages = hg_pages_used(generator->pages)};
    for (const hg_text_job *job = generator->jobs; job; job = job->next) load.waiting_count += !job->running_count;
    return load;
}

void hg_generator_add(hg_generator *generator, hg_text_job *job) {
    hg_text_job **link = &generator->jobs;
    while (*link) link = &(*link)->next;
    *link = job;
    job->next = NULL;
}

void hg_generator_remove(hg_generator *generator, hg_text_job *job) {
    for (size_t i = generator->running.count; i-- > 0;)
        if (generator->running.items[i]->job == job) hg_running_pause(&generator->running, generator->running.items[i]);
    hg_text_job **link = &generator->jobs;
    while (*link != job) link = &(*link)->next;
    *link = job->next;
}

void hg_text_job_fini(hg_text_job *job) {
    for (hg_continuation *continuation; (continuation = job->paused);) {
        job->paused = continuation->next;
        hg_continuation_destroy(continuation);
    }
    for (size_t i = 0; i < job->count; i++)
        if (!job->sequences[i].finish) job->sequences[i].finish = HG_FINISH_CANCELLED;
}

static void tell_finished(hg_text_job *job, hg_sequence *sequence) {
    job->finished_count++;
    if (sequence->on_finish) sequence->on_finish(sequence);
}

static size_t pages_lacked(const hg_continuation *continuation) {
    return hg_divide_up(hg_continuation_row_end(continuation), HG_PAGE_TOKENS) - continuation->page_count;
}

static hg_status take_pages(hg_generator *generator, hg_continuation *continuation, hg_error *err) {
    for (; pages_lacked(continuation); continuation->page_count++)
        HG_TRY(hg_pages_take(generator->pages, &continuation->pages[continuation->page_count], err));
    return HG_OK;
}

static bool sits_out(const hg_continuation *continuation) { return continuation->job->claim.sits_out; }

/* The oldest sequences get their next page, at the cost of the newest of whoever holds most. */
static hg_status extend_running(hg_generator *generator, hg_error *err) {
    hg_running *running = &generator->running;
    hg_status status = HG_OK;
    for (size_t i = 0; i < running->count;) {
        if (sits_out(running->items[i]) || take_pages(generator, running->items[i], err) == HG_OK) {
            i++;
            continue;
        }
        status = HG_NO_MEMORY;
        const size_t victim = hg_running_find_victim(running, -1);
        hg_running_pause(running, running->items[victim]);
        i -= victim < i;
    }
    return status;
}

static bool has_room(const hg_generator *generator) {
    const step_plan *plan = generator->plan;
    return plan->tokens_left && plan->rows_left && plan->piece_count < generator->limits.sequences;
}

/* How many of the first `count` tokens run as a prompt does. Only their pages are shared, since the keys of any other
 * depend on who computed them. */
static size_t prefilled(const hg_generator *generator, const hg_continuation *continuation, size_t count) {
    return generator->has_phases ? (size_t)hg_min(count, continuation->sequence->prompt_count) : count;
}

static void add_piece(hg_generator *generator, hg_continuation *continuation) {
    step_plan *plan = generator->plan;
    hg_text_job *job = continuation->job;
    size_t first = continuation->computed_count;
    size_t end = hg_min(hg_continuation_row_end(continuation),
                        hg_min(first + plan->tokens_left, continuation->next_row + plan->rows_left));
    const hg_phase phase = first < continuation->sequence->prompt_count ? HG_PHASE_PREFILL : HG_PHASE_DECODE;
    if (phase == HG_PHASE_PREFILL) end = prefilled(generator, continuation, end);
    size_t wanted = hg_max((int64_t)end - (int64_t)continuation->next_row, 0);
    plan->members[plan->piece_count] = continuation;
    plan->pieces[plan->piece_count++] = (hg_piece){.tokens = continuation->tokens + first,
                                                   .count = (int32_t)(end - first),
                                                   .first_position = (int32_t)first,
                                                   .pages = continuation->pages,
                                                   .wanted_count = (int32_t)wanted,
                                                   .phase = phase};
    plan->tokens_left -= end - first;
    plan->rows_left -= wanted;
    continuation->is_in_step = true;
    *(hg_continuation_is_decoding(continuation) ? &job->step_new_tokens : &job->step_prompt_tokens) += end - first;
}

static void add_running(hg_generator *generator) {
    step_plan *plan = generator->plan;
    hg_continuation *const *items = generator->running.items;
    size_t decoding = 0, count = generator->running.count, step_tokens = generator->limits.step_tokens;
    for (size_t i = 0; i < count; i++) decoding += !sits_out(items[i]) && hg_continuation_is_decoding(items[i]);
    plan->piece_count = 0;
    plan->tokens_left = hg_min(decoding ? decoding + step_tokens / 2 : step_tokens, generator->affordable_tokens);
    plan->rows_left = hg_min(generator->limits.sequences + LEAST_STEP_ROWS, plan->tokens_left);
    for (int wants_decoding = 1; wants_decoding >= 0; wants_decoding--)
        for (size_t i = 0; i < count && has_room(generator); i++)
            if (!sits_out(items[i]) && hg_continuation_is_decoding(items[i]) == wants_decoding)
                add_piece(generator, items[i]);
}

/* An owner that has some running starts no more while another, which has none, waits for pages. */
static bool may_start(const hg_generator *generator, const hg_text_job *job) {
    const size_t count = hg_running_held_by(&generator->running, job->claim.owner).sequences;
    for (const hg_text_job *other = generator->jobs; other && count; other = other->next)
        if (other->lacks_pages && other->claim.owner != job->claim.owner &&
            !hg_running_held_by(&generator->running, other->claim.owner).sequences)
            return false;
    return count < generator->limits.sequences;
}

/* Of those with a sequence to start, the one that has the fewest running: a request for many does not shut others out.
 */
static hg_text_job *next_to_start(const hg_generator *generator) {
    hg_text_job *chosen = NULL;
    for (hg_text_job *each = generator->jobs; each; each = each->next)
        if (!each->claim.sits_out && each->status == HG_OK && (each->paused || each->started_count < each->count) &&
            (!chosen || each->running_count < chosen->running_count) && may_start(generator, each))
            chosen = each;
    return chosen;
}

/* Of the sequence that goes on even if no other can. */
static size_t pages_of_first(const hg_generator *generator) {
    const hg_text_job *job = next_to_start(generator);
    const hg_continuation *first = generator->running.count ? generator->running.items[0] : job ? job->paused : NULL;
    size_t tokens = first ? first->token_count : job ? job->sequences[job->started_count].prompt_count : 0;
    return hg_divide_up(tokens, HG_PAGE_TOKENS);
}

static bool has_page_from(const hg_continuation *continuation, size_t first) {
    for (size_t i = 0; i < continuation->page_count; i++)
        if ((size_t)continuation->pages[i] >= first) return true;
    return false;
}

static int64_t affordable_pages(const hg_generator *generator) {
    if (!generator->page_bytes) return INT64_MAX;
    size_t free_pages = free_bytes(generator->arena.budget) / generator->page_bytes;
    return (int64_t)(hg_pages_count(generator->pages) + free_pages) -
           hg_divide_up(generator->headroom_bytes, generator->page_bytes);
}

/* Pages can be computed again, but a reply or a step that finds no memory fails. So the cache gives way. */
static void leave_headroom(hg_generator *generator) {
    const hg_generator_limits *limits = &generator->limits;
    size_t count = hg_pages_count(generator->pages),
           allowed = generator->allowed_pages ? *generator->allowed_pages : limits->pages;
    size_t limit =
        hg_min(hg_max(hg_min(affordable_pages(generator), allowed), pages_of_first(generator)), limits->pages);
    for (const step_plan *plan = generator->plans; plan; plan = plan->next)
        if (plan->is_under_way) limit = hg_max(limit, count);
    for (size_t i = generator->running.count; limit < count && i-- > 0;)
        if (has_page_from(generator->running.items[i], limit))
            hg_running_pause(&generator->running, generator->running.items[i]);
    hg_pages_limit(generator->pages, limit);
}

/* Prompts are cut smaller first. Once a token for each sequence is too much, the cache has to shrink. */
static void note_shortage(hg_generator *generator, size_t token_count) {
    generator->affordable_tokens = hg_divide_up(token_count, 2);
    if (token_count <= generator->running.count)
        generator->headroom_bytes =
            hg_min(2 * generator->headroom_bytes, generator->least_headroom_bytes * HEADROOM_SHARE);
}

static void note_success(hg_generator *generator) {
    generator->affordable_tokens =
        hg_min(generator->affordable_tokens + generator->affordable_tokens / 8 + 1, INT32_MAX);
    generator->headroom_bytes -= (generator->headroom_bytes - generator->least_headroom_bytes) / 64;
}

static bool is_being_computed(const hg_generator *generator, const hg_continuation *continuation, size_t page) {
    for (size_t i = 0; i < generator->running.count; i++) {
        const hg_continuation *other = generator->running.items[i];
        if (!sits_out(other) && other->computed_count / HG_PAGE_TOKENS <= page &&
            page < hg_continuation_row_end(other) / HG_PAGE_TOKENS &&
            memcmp(&other->digests[page + 1], &continuation->digests[page + 1], sizeof(hg_digest)) == 0)
            return true;
    }
    return false;
}

/* Takes them, if need be, from owners that would still hold more. */
static bool finds_room(hg_generator *generator, const hg_continuation *continuation) {
    hg_running *running = &generator->running;
    const hg_claim *claim = &continuation->job->claim;
    const size_t lacked = pages_lacked(continuation);
    while (lacked + running->count > hg_pages_available(generator->pages)) {
        const size_t wanted = hg_running_held_by(running, claim->owner).pages + continuation->page_count + lacked;
        const size_t victim = hg_running_find_victim(running, hg_claim_load(claim, wanted));
        if (victim == running->count) return false;
        hg_running_pause(running, running->items[victim]);
    }
    return true;
}

/* HG_BUSY if it had better wait: for a page that another sequence is about to publish, or for room to grow in. */
static hg_status find_pages(hg_generator *generator, hg_continuation *continuation, hg_error *err) {
    size_t shareable = prefilled(generator, continuation, continuation->next_row) / HG_PAGE_TOKENS, shared = 0;
    for (; shared < shareable; continuation->page_count = ++shared) {
        continuation->pages[shared] = hg_pages_share(generator->pages, &continuation->digests[shared + 1]);
        if (continuation->pages[shared] == HG_NO_PAGE) break;
    }
    const bool awaits_page = shared < shareable && is_being_computed(generator, continuation, shared);
    continuation->job->lacks_pages = !awaits_page && !finds_room(generator, continuation);
    if (awaits_page || continuation->job->lacks_pages)
        return hg_fail(err, HG_BUSY, "the cache of keys and values is full");
    for (size_t page = shared; page < shareable; page++)
        hg_pages_note_miss(generator->pages, &continuation->digests[page + 1]);
    continuation->computed_count = shared * HG_PAGE_TOKENS;
    return take_pages(generator, continuation, err);
}

static hg_status start_sequence(hg_generator *generator, hg_text_job *job, hg_error *err) {
    HG_TRY(hg_running_reserve(&generator->running, &generator->arena, err));
    if (!job->paused) {
        hg_sequence *sequence = &job->sequences[job->started_count];
        if (!sequence->max_tokens && (!sequence->scores_prompt || sequence->prompt_count == 1)) {
            job->started_count++;
            sequence->finish = HG_FINISH_LENGTH;
            tell_finished(job, sequence);
            return HG_OK;
        }
        HG_TRY(hg_continuation_create(job, sequence, generator->text, &job->paused, err));
        job->started_count++;
    }
    hg_continuation *continuation = job->paused;
    hg_status status = find_pages(generator, continuation, err);
    if (status != HG_OK) {
        hg_running_leave_pages(&generator->running, continuation);
        return status;
    }
    if (!continuation->has_run) continuation->sequence->cached_count = continuation->computed_count;
    continuation->has_run = true;
    job->paused = continuation->next;
    hg_running_add(&generator->running, continuation);
    add_piece(generator, continuation);
    return HG_OK;
}

/* Says why it stopped, if some sequence still waits. */
static hg_status start_waiting(hg_generator *generator, hg_error *err) {
    for (hg_text_job *job; has_room(generator) && (job = next_to_start(generator));) {
        hg_status status = start_sequence(generator, job, err);
        if (status == HG_BUSY || status == HG_NO_MEMORY) return HG_NO_MEMORY;
        job->status = status;
        if (status != HG_OK) job->error = *err;
    }
    return HG_OK;
}

static void use_piece(hg_generator *generator, hg_continuation *continuation, const hg_piece *piece, float *rows) {
    hg_text_job *job = continuation->job;
    hg_sequence *sequence = continuation->sequence;
    continuation->computed_count += piece->count;
    const size_t shareable = prefilled(generator, continuation, continuation->computed_count) / HG_PAGE_TOKENS;
    for (size_t page = piece->first_position / HG_PAGE_TOKENS; page < shareable; page++)
        hg_pages_publish(generator->pages, continuation->pages[page], &continuation->digests[page + 1]);
    for (size_t row = 0; row < (size_t)piece->wanted_count && !sequence->finish && job->status == HG_OK; row++)
        job->status =
            hg_continuation_use_row(continuation, generator->text, &generator->sampler,
                                    rows + row * generator->text->logit_count, generator->spare_row, &job->error);
    if (!sequence->finish) return;
    hg_running_remove(&generator->running, continuation);
    hg_continuation_destroy(continuation);
    tell_finished(job, sequence);
}

static hg_status run_plan(hg_generator *generator, step_plan *plan, hg_forward_result *run, hg_error *err) {
    plan->is_under_way = true;
    hg_status status = hg_forward_run(generator->forward, plan->pieces, plan->piece_count, run, err);
    plan->is_under_way = false;
    size_t token_count = 0;
    for (size_t i = 0; i < plan->piece_count; i++) {
        token_count += plan->pieces[i].count;
        plan->members[i]->is_in_step = false;
    }
    if (status == HG_NO_MEMORY) note_shortage(generator, token_count);
    if (status != HG_OK) return status;
    note_success(generator);

    uint64_t start_ns = hg_now_ns();
    float *rows = run->rows;
    for (size_t i = 0; i < plan->piece_count; i++) {
        use_piece(generator, plan->members[i], &plan->pieces[i], rows);
        if (plan->pieces[i].wanted_count) rows += plan->pieces[i].wanted_count * generator->text->logit_count;
    }
    run->busy_ns[0] += hg_now_ns() - start_ns;
    return HG_OK;
}

/* False if a job has news for its caller, although nothing ran. */
static bool is_held_back(const hg_generator *generator) {
    for (const hg_text_job *each = generator->jobs; each; each = each->next)
        if (!each->claim.sits_out && (each->status != HG_OK || each->finished_count == each->count)) return false;
    return true;
}

hg_status hg_generator_step(hg_generator *generator, hg_forward_result *run, hg_error *err) {
    *run = (hg_forward_result){0};
    for (hg_text_job *each = generator->jobs; each; each = each->next)
        if (!each->claim.sits_out) each->step_prompt_tokens = each->step_new_tokens = 0;
    HG_TRY(find_plan(generator, err));
    leave_headroom(generator);
    hg_status status = extend_running(generator, err);
    add_running(generator);
    if (status == HG_OK) status = start_waiting(generator, err);
    if (generator->plan->piece_count) return run_plan(generator, generator->plan, run, err);
    if (!generator->running.count || (status == HG_OK && !is_held_back(generator))) return status;
    return hg_fail(err, HG_BUSY, "others hold the cache of keys and values");
}

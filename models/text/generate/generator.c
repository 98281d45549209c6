#include "models/text/generate/generator.h"

#include <string.h>

#include "base/clock.h"
#include "models/text/generate/continuation.h"

/* Scoring a prompt wants a row of logits for each token, and a row can take a megabyte. */
enum { LEAST_STEP_ROWS = 32 };

/* The cache leaves free this part of what the budget had at the start, for activations and growing replies. */
enum { HEADROOM_SHARE = 16 };

struct hg_generator {
    hg_arena arena;
    const hg_text_model *text;
    hg_generator_limits limits;
    hg_forward *forward;
    bool has_phases; /* the plan places decoding apart */
    hg_pages *pages;
    hg_sampler sampler;
    float *spare_row;
    hg_text_job *jobs; /* oldest first, as is the next */
    hg_continuation **running;
    size_t running_count;
    size_t affordable_tokens; /* in one step, as far as is known */
    size_t page_bytes;        /* in the budget */
    size_t headroom_bytes, least_headroom_bytes;

    /* The step that is being put together. */
    hg_piece *pieces;
    hg_continuation **members;
    size_t piece_count, tokens_left, rows_left;
};

static size_t free_bytes(const hg_memory_budget *budget) { return budget->limit_bytes - hg_memory_used_bytes(budget); }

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
    generator->running = hg_arena_array(arena, limits.sequences, sizeof(hg_continuation *), err);
    generator->members = hg_arena_array(arena, limits.sequences, sizeof(hg_continuation *), err);
    generator->pieces = hg_arena_array(arena, limits.sequences, sizeof *generator->pieces, err);
    return generator->spare_row && generator->running && generator->members && generator->pieces ? HG_OK : HG_NO_MEMORY;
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

void hg_generator_destroy(hg_generator *generator) {
    if (!generator) return;
    hg_forward_destroy(generator->forward);
    hg_arena arena = generator->arena;
    hg_arena_fini(&arena);
}

void hg_generator_trim(hg_generator *generator) {
    hg_forward_trim(generator->forward);
    if (!generator->running_count) hg_pages_clear(generator->pages);
}

hg_cache_load hg_generator_cache_load(const hg_generator *generator) {
    hg_cache_load load = {.used_pages = hg_pages_used(generator->pages)};
    for (const hg_text_job *job = generator->jobs; job; job = job->next) load.waiting_count += !job->running_count;
    return load;
}

/* From the last, since a page is of no use without those before it. */
static void leave_pages(hg_generator *generator, hg_continuation *continuation) {
    while (continuation->page_count) hg_pages_leave(generator->pages, continuation->pages[--continuation->page_count]);
    continuation->computed_count = 0;
}

static void stop_running(hg_generator *generator, hg_continuation *continuation) {
    leave_pages(generator, continuation);
    continuation->job->running_count--;
    size_t kept = 0;
    for (size_t i = 0; i < generator->running_count; i++)
        if (generator->running[i] != continuation) generator->running[kept++] = generator->running[i];
    generator->running_count = kept;
}

static void pause(hg_generator *generator, hg_continuation *continuation) {
    stop_running(generator, continuation);
    continuation->next = continuation->job->paused;
    continuation->job->paused = continuation;
}

void hg_generator_add(hg_generator *generator, hg_text_job *job) {
    hg_text_job **link = &generator->jobs;
    while (*link) link = &(*link)->next;
    *link = job;
    job->next = NULL;
}

void hg_generator_remove(hg_generator *generator, hg_text_job *job) {
    for (size_t i = generator->running_count; i-- > 0;)
        if (generator->running[i]->job == job) pause(generator, generator->running[i]);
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

/* The oldest sequences get their next page, at the cost of the newest. */
static hg_status extend_running(hg_generator *generator, hg_error *err) {
    hg_status status = HG_OK;
    for (size_t i = 0; i < generator->running_count; i++) {
        while (i < generator->running_count && take_pages(generator, generator->running[i], err) != HG_OK) {
            status = HG_NO_MEMORY;
            pause(generator, generator->running[generator->running_count - 1]);
        }
    }
    return status;
}

static bool has_room(const hg_generator *generator) { return generator->tokens_left && generator->rows_left; }

/* How many of the first `count` tokens run as a prompt does. Only their pages are shared, since the keys of any other
 * depend on who computed them. */
static size_t prefilled(const hg_generator *generator, const hg_continuation *continuation, size_t count) {
    return generator->has_phases ? (size_t)hg_min(count, continuation->sequence->prompt_count) : count;
}

static void add_piece(hg_generator *generator, hg_continuation *continuation) {
    size_t first = continuation->computed_count;
    size_t end = hg_min(hg_continuation_row_end(continuation),
                        hg_min(first + generator->tokens_left, continuation->next_row + generator->rows_left));
    const hg_phase phase = first < continuation->sequence->prompt_count ? HG_PHASE_PREFILL : HG_PHASE_DECODE;
    if (phase == HG_PHASE_PREFILL) end = prefilled(generator, continuation, end);
    size_t wanted = hg_max((int64_t)end - (int64_t)continuation->next_row, 0);
    generator->members[generator->piece_count] = continuation;
    generator->pieces[generator->piece_count++] = (hg_piece){.tokens = continuation->tokens + first,
                                                             .count = (int32_t)(end - first),
                                                             .first_position = (int32_t)first,
                                                             .pages = continuation->pages,
                                                             .wanted_count = (int32_t)wanted,
                                                             .phase = phase};
    generator->tokens_left -= end - first;
    generator->rows_left -= wanted;
}

static void add_running(hg_generator *generator) {
    size_t decoding = 0, step_tokens = generator->limits.step_tokens;
    for (size_t i = 0; i < generator->running_count; i++)
        decoding += hg_continuation_is_decoding(generator->running[i]);
    generator->piece_count = 0;
    generator->tokens_left = hg_min(decoding ? decoding + step_tokens / 2 : step_tokens, generator->affordable_tokens);
    generator->rows_left = hg_min(generator->limits.sequences + LEAST_STEP_ROWS, generator->tokens_left);
    for (int wants_decoding = 1; wants_decoding >= 0; wants_decoding--)
        for (size_t i = 0; i < generator->running_count && has_room(generator); i++)
            if (hg_continuation_is_decoding(generator->running[i]) == wants_decoding)
                add_piece(generator, generator->running[i]);
}

/* Of those with a sequence to start, the one that has the fewest running: a request for many does not shut others out.
 */
static hg_text_job *next_to_start(const hg_generator *generator) {
    hg_text_job *chosen = NULL;
    for (hg_text_job *each = generator->jobs; each; each = each->next)
        if (each->status == HG_OK && (each->paused || each->started_count < each->count) &&
            (!chosen || each->running_count < chosen->running_count))
            chosen = each;
    return chosen;
}

/* Of the sequence that goes on even if no other can. */
static size_t pages_of_first(const hg_generator *generator) {
    const hg_text_job *job = next_to_start(generator);
    const hg_continuation *first = generator->running_count ? generator->running[0] : job ? job->paused : NULL;
    size_t tokens = first ? first->token_count : job ? job->sequences[job->started_count].prompt_count : 0;
    return hg_divide_up(tokens, HG_PAGE_TOKENS);
}

static bool has_page_from(const hg_continuation *continuation, size_t first) {
    for (size_t i = 0; i < continuation->page_count; i++)
        if ((size_t)continuation->pages[i] >= first) return true;
    return false;
}

/* Pages can be computed again, but a reply or a step that finds no memory fails. So the cache gives way. */
static void leave_headroom(hg_generator *generator) {
    if (!generator->page_bytes) return;
    size_t count = hg_pages_count(generator->pages),
           free_pages = free_bytes(generator->arena.budget) / generator->page_bytes;
    int64_t affordable = (int64_t)(count + free_pages) - hg_divide_up(generator->headroom_bytes, generator->page_bytes);
    size_t limit = hg_min(hg_max(affordable, pages_of_first(generator)), generator->limits.pages);
    for (size_t i = generator->running_count; limit < count && i-- > 0;)
        if (has_page_from(generator->running[i], limit)) pause(generator, generator->running[i]);
    hg_pages_limit(generator->pages, limit);
}

/* Prompts are cut smaller first. Once a token for each sequence is too much, the cache has to shrink. */
static void note_shortage(hg_generator *generator, size_t token_count) {
    generator->affordable_tokens = hg_divide_up(token_count, 2);
    if (token_count <= generator->running_count)
        generator->headroom_bytes =
            hg_min(2 * generator->headroom_bytes, generator->least_headroom_bytes * HEADROOM_SHARE);
}

static void note_success(hg_generator *generator) {
    generator->affordable_tokens =
        hg_min(generator->affordable_tokens + generator->affordable_tokens / 8 + 1, INT32_MAX);
    generator->headroom_bytes -= (generator->headroom_bytes - generator->least_headroom_bytes) / 64;
}

static bool is_being_computed(const hg_generator *generator, const hg_continuation *continuation, size_t page) {
    for (size_t i = 0; i < generator->running_count; i++) {
        const hg_continuation *other = generator->running[i];
        if (other->computed_count / HG_PAGE_TOKENS <= page && page < hg_continuation_row_end(other) / HG_PAGE_TOKENS &&
            memcmp(&other->digests[page + 1], &continuation->digests[page + 1], sizeof(hg_digest)) == 0)
            return true;
    }
    return false;
}

/* HG_BUSY if it had better wait: for a page that another sequence is about to publish, or for room to grow in. */
static hg_status find_pages(hg_generator *generator, hg_continuation *continuation, hg_error *err) {
    size_t shareable = prefilled(generator, continuation, continuation->next_row) / HG_PAGE_TOKENS, shared = 0;
    for (; shared < shareable; continuation->page_count = ++shared) {
        continuation->pages[shared] = hg_pages_share(generator->pages, &continuation->digests[shared + 1]);
        if (continuation->pages[shared] == HG_NO_PAGE) break;
    }
    if ((shared < shareable && is_being_computed(generator, continuation, shared)) ||
        pages_lacked(continuation) + generator->running_count > hg_pages_available(generator->pages))
        return hg_fail(err, HG_BUSY, "the cache of keys and values is full");
    for (size_t page = shared; page < shareable; page++)
        hg_pages_note_miss(generator->pages, &continuation->digests[page + 1]);
    continuation->computed_count = shared * HG_PAGE_TOKENS;
    return take_pages(generator, continuation, err);
}

static hg_status start_sequence(hg_generator *generator, hg_text_job *job, hg_error *err) {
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
        leave_pages(generator, continuation);
        return status;
    }
    if (!continuation->has_run) continuation->sequence->cached_count = continuation->computed_count;
    continuation->has_run = true;
    job->paused = continuation->next;
    job->running_count++;
    generator->running[generator->running_count++] = continuation;
    add_piece(generator, continuation);
    return HG_OK;
}

/* Says why it stopped, if some sequence still waits. */
static hg_status start_waiting(hg_generator *generator, hg_error *err) {
    for (hg_text_job *job; has_room(generator) && generator->running_count < generator->limits.sequences &&
                           (job = next_to_start(generator));) {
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
    *(hg_continuation_is_decoding(continuation) ? &job->step_new_tokens : &job->step_prompt_tokens) += piece->count;
    continuation->computed_count += piece->count;
    const size_t shareable = prefilled(generator, continuation, continuation->computed_count) / HG_PAGE_TOKENS;
    for (size_t page = piece->first_position / HG_PAGE_TOKENS; page < shareable; page++)
        hg_pages_publish(generator->pages, continuation->pages[page], &continuation->digests[page + 1]);
    for (size_t row = 0; row < (size_t)piece->wanted_count && !sequence->finish && job->status == HG_OK; row++)
        job->status =
            hg_continuation_use_row(continuation, generator->text, &generator->sampler,
                                    rows + row * generator->text->logit_count, generator->spare_row, &job->error);
    if (!sequence->finish) return;
    stop_running(generator, continuation);
    hg_continuation_destroy(continuation);
    tell_finished(job, sequence);
}

hg_status hg_generator_step(hg_generator *generator, hg_forward_result *run, hg_error *err) {
    *run = (hg_forward_result){0};
    for (hg_text_job *each = generator->jobs; each; each = each->next)
        each->step_prompt_tokens = each->step_new_tokens = 0;
    leave_headroom(generator);
    hg_status status = extend_running(generator, err);
    add_running(generator);
    if (status == HG_OK) status = start_waiting(generator, err);
    if (!generator->piece_count) return status;

    size_t token_count = 0;
    for (size_t i = 0; i < generator->piece_count; i++) token_count += generator->pieces[i].count;
    status = hg_forward_run(generator->forward, generator->pieces, generator->piece_count, run, err);
    if (status == HG_NO_MEMORY) note_shortage(generator, token_count);
    if (status != HG_OK) return status;
    note_success(generator);

    uint64_t start_ns = hg_now_ns();
    float *rows = run->rows;
    for (size_t i = 0; i < generator->piece_count; i++) {
        use_piece(generator, generator->members[i], &generator->pieces[i], rows);
        if (generator->pieces[i].wanted_count) rows += generator->pieces[i].wanted_count * generator->text->logit_count;
    }
    run->busy_ns[0] += hg_now_ns() - start_ns;
    return HG_OK;
}

#include "models/text/generate/generator.h"

#include <string.h>

#include "base/clock.h"
#include "models/text/generate/progress.h"

/* Scoring a prompt wants a row of logits for each token, and a row can take a megabyte. */
enum { LEAST_STEP_ROWS = 32 };

struct hg_generator {
    hg_arena arena;
    const hg_text_model *text;
    hg_generator_limits limits;
    hg_forward *forward;
    hg_pages *pages;
    hg_sampler sampler;
    float *spare_row;
    hg_generation *generations; /* oldest first, as is the next */
    hg_progress **running;
    size_t running_count;
    size_t affordable_tokens; /* in one step, as far as is known */

    /* The step that is being put together. */
    hg_piece *pieces;
    hg_progress **members;
    size_t piece_count, tokens_left, rows_left;
};

static hg_status fill(hg_generator *generator, hg_engine *engine, hg_error *err) {
    hg_arena *arena = &generator->arena;
    const hg_text_model *text = generator->text;
    hg_generator_limits limits = generator->limits;
    int64_t max_positions = hg_min(text->context_tokens, limits.pages * HG_PAGE_TOKENS);
    HG_TRY(hg_forward_create(engine, limits.pages, max_positions, &generator->forward, err));
    HG_TRY(hg_pages_create(generator->forward, limits.pages, arena, &generator->pages, err));
    HG_TRY(hg_sampler_init(&generator->sampler, text->logit_count, arena, err));
    generator->spare_row = hg_arena_array(arena, text->logit_count, sizeof *generator->spare_row, err);
    generator->running = hg_arena_array(arena, limits.sequences, sizeof(hg_progress *), err);
    generator->members = hg_arena_array(arena, limits.sequences, sizeof(hg_progress *), err);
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

/* From the last, since a page is of no use without those before it. */
static void leave_pages(hg_generator *generator, hg_progress *progress) {
    while (progress->page_count) hg_pages_leave(generator->pages, progress->pages[--progress->page_count]);
    progress->computed_count = 0;
}

static void stop_running(hg_generator *generator, hg_progress *progress) {
    leave_pages(generator, progress);
    progress->generation->running_count--;
    size_t kept = 0;
    for (size_t i = 0; i < generator->running_count; i++)
        if (generator->running[i] != progress) generator->running[kept++] = generator->running[i];
    generator->running_count = kept;
}

static void pause(hg_generator *generator, hg_progress *progress) {
    stop_running(generator, progress);
    progress->next = progress->generation->paused;
    progress->generation->paused = progress;
}

void hg_generator_add(hg_generator *generator, hg_generation *generation) {
    hg_generation **link = &generator->generations;
    while (*link) link = &(*link)->next;
    *link = generation;
    generation->next = NULL;
}

void hg_generator_remove(hg_generator *generator, hg_generation *generation) {
    for (size_t i = generator->running_count; i-- > 0;)
        if (generator->running[i]->generation == generation) pause(generator, generator->running[i]);
    hg_generation **link = &generator->generations;
    while (*link != generation) link = &(*link)->next;
    *link = generation->next;
}

void hg_generation_fini(hg_generation *generation) {
    for (hg_progress *progress; (progress = generation->paused);) {
        generation->paused = progress->next;
        hg_progress_destroy(progress);
    }
    for (size_t i = 0; i < generation->count; i++)
        if (!generation->sequences[i].finish) generation->sequences[i].finish = HG_FINISH_CANCELLED;
}

static void tell_finished(hg_generation *generation, hg_sequence *sequence) {
    generation->finished_count++;
    if (sequence->on_finish) sequence->on_finish(sequence);
}

static size_t pages_lacked(const hg_progress *progress) {
    return hg_divide_up(hg_progress_row_end(progress), HG_PAGE_TOKENS) - progress->page_count;
}

static hg_status take_pages(hg_generator *generator, hg_progress *progress, hg_error *err) {
    for (; pages_lacked(progress); progress->page_count++)
        HG_TRY(hg_pages_take(generator->pages, &progress->pages[progress->page_count], err));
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

static void add_piece(hg_generator *generator, hg_progress *progress) {
    size_t first = progress->computed_count;
    size_t end = hg_min(hg_progress_row_end(progress),
                        hg_min(first + generator->tokens_left, progress->next_row + generator->rows_left));
    size_t wanted = hg_max((int64_t)end - (int64_t)progress->next_row, 0);
    generator->members[generator->piece_count] = progress;
    generator->pieces[generator->piece_count++] = (hg_piece){.tokens = progress->tokens + first,
                                                             .count = (int32_t)(end - first),
                                                             .first_position = (int32_t)first,
                                                             .pages = progress->pages,
                                                             .wanted_count = (int32_t)wanted};
    generator->tokens_left -= end - first;
    generator->rows_left -= wanted;
}

static void add_running(hg_generator *generator) {
    size_t decoding = 0, step_tokens = generator->limits.step_tokens;
    for (size_t i = 0; i < generator->running_count; i++) decoding += hg_progress_is_decoding(generator->running[i]);
    generator->piece_count = 0;
    generator->tokens_left = hg_min(decoding ? decoding + step_tokens / 2 : step_tokens, generator->affordable_tokens);
    generator->rows_left = hg_min(generator->limits.sequences + LEAST_STEP_ROWS, generator->tokens_left);
    for (int wants_decoding = 1; wants_decoding >= 0; wants_decoding--)
        for (size_t i = 0; i < generator->running_count && has_room(generator); i++)
            if (hg_progress_is_decoding(generator->running[i]) == wants_decoding)
                add_piece(generator, generator->running[i]);
}

/* Of those with a sequence to start, the one that has the fewest running: a request for many does not shut others out.
 */
static hg_generation *next_to_start(const hg_generator *generator) {
    hg_generation *chosen = NULL;
    for (hg_generation *each = generator->generations; each; each = each->next)
        if (each->status == HG_OK && (each->paused || each->started_count < each->count) &&
            (!chosen || each->running_count < chosen->running_count))
            chosen = each;
    return chosen;
}

static bool is_being_computed(const hg_generator *generator, const hg_progress *progress, size_t page) {
    for (size_t i = 0; i < generator->running_count; i++) {
        const hg_progress *other = generator->running[i];
        if (other->computed_count / HG_PAGE_TOKENS <= page && page < hg_progress_row_end(other) / HG_PAGE_TOKENS &&
            memcmp(&other->digests[page + 1], &progress->digests[page + 1], sizeof(hg_digest)) == 0)
            return true;
    }
    return false;
}

/* HG_BUSY if it had better wait: for a page that another sequence is about to publish, or for room to grow in. */
static hg_status find_pages(hg_generator *generator, hg_progress *progress, hg_error *err) {
    size_t shareable = progress->next_row / HG_PAGE_TOKENS, shared = 0;
    for (; shared < shareable; progress->page_count = ++shared) {
        progress->pages[shared] = hg_pages_share(generator->pages, &progress->digests[shared + 1]);
        if (progress->pages[shared] == HG_NO_PAGE) break;
    }
    if ((shared < shareable && is_being_computed(generator, progress, shared)) ||
        pages_lacked(progress) + generator->running_count > hg_pages_available(generator->pages))
        return hg_fail(err, HG_BUSY, "the cache of keys and values is full");
    for (size_t page = shared; page < shareable; page++)
        hg_pages_note_miss(generator->pages, &progress->digests[page + 1]);
    progress->computed_count = shared * HG_PAGE_TOKENS;
    return take_pages(generator, progress, err);
}

static hg_status start_sequence(hg_generator *generator, hg_generation *generation, hg_error *err) {
    if (!generation->paused) {
        hg_sequence *sequence = &generation->sequences[generation->started_count];
        if (!sequence->max_tokens && (!sequence->scores_prompt || sequence->prompt_count == 1)) {
            generation->started_count++;
            sequence->finish = HG_FINISH_LENGTH;
            tell_finished(generation, sequence);
            return HG_OK;
        }
        HG_TRY(hg_progress_create(generation, sequence, generator->text, &generation->paused, err));
        generation->started_count++;
    }
    hg_progress *progress = generation->paused;
    hg_status status = find_pages(generator, progress, err);
    if (status != HG_OK) {
        leave_pages(generator, progress);
        return status;
    }
    if (!progress->has_run) progress->sequence->cached_count = progress->computed_count;
    progress->has_run = true;
    generation->paused = progress->next;
    generation->running_count++;
    generator->running[generator->running_count++] = progress;
    add_piece(generator, progress);
    return HG_OK;
}

/* Says why it stopped, if some sequence still waits. */
static hg_status start_waiting(hg_generator *generator, hg_error *err) {
    for (hg_generation *generation; has_room(generator) && generator->running_count < generator->limits.sequences &&
                                    (generation = next_to_start(generator));) {
        hg_status status = start_sequence(generator, generation, err);
        if (status == HG_BUSY || status == HG_NO_MEMORY) return HG_NO_MEMORY;
        generation->status = status;
        if (status != HG_OK) generation->error = *err;
    }
    return HG_OK;
}

static void use_piece(hg_generator *generator, hg_progress *progress, const hg_piece *piece, float *rows) {
    hg_generation *generation = progress->generation;
    hg_sequence *sequence = progress->sequence;
    *(hg_progress_is_decoding(progress) ? &generation->step_new_tokens : &generation->step_prompt_tokens) +=
        piece->count;
    progress->computed_count += piece->count;
    for (size_t page = piece->first_position / HG_PAGE_TOKENS; page < progress->computed_count / HG_PAGE_TOKENS; page++)
        hg_pages_publish(generator->pages, progress->pages[page], &progress->digests[page + 1]);
    for (size_t row = 0; row < (size_t)piece->wanted_count && !sequence->finish && generation->status == HG_OK; row++)
        generation->status =
            hg_progress_use_row(progress, generator->text, &generator->sampler,
                                rows + row * generator->text->logit_count, generator->spare_row, &generation->error);
    if (!sequence->finish) return;
    stop_running(generator, progress);
    hg_progress_destroy(progress);
    tell_finished(generation, sequence);
}

hg_status hg_generator_step(hg_generator *generator, hg_generator_report *report, hg_error *err) {
    *report = (hg_generator_report){0};
    for (hg_generation *each = generator->generations; each; each = each->next)
        each->step_prompt_tokens = each->step_new_tokens = 0;
    hg_status status = extend_running(generator, err);
    add_running(generator);
    if (status == HG_OK) status = start_waiting(generator, err);
    if (!generator->piece_count) return status;

    size_t token_count = 0;
    for (size_t i = 0; i < generator->piece_count; i++) token_count += generator->pieces[i].count;
    status = hg_forward_run(generator->forward, generator->pieces, generator->piece_count, &report->run, err);
    if (status == HG_NO_MEMORY) generator->affordable_tokens = hg_divide_up(token_count, 2);
    if (status != HG_OK) return status;
    generator->affordable_tokens =
        hg_min(generator->affordable_tokens + generator->affordable_tokens / 8 + 1, INT32_MAX);

    report->token_count = token_count;
    report->sequence_count = generator->piece_count;
    uint64_t start_ns = hg_now_ns();
    float *rows = report->run.rows;
    for (size_t i = 0; i < generator->piece_count; i++) {
        use_piece(generator, generator->members[i], &generator->pieces[i], rows);
        if (generator->pieces[i].wanted_count) rows += generator->pieces[i].wanted_count * generator->text->logit_count;
    }
    report->run.busy_ns[0] += hg_now_ns() - start_ns;
    return HG_OK;
}

#include "models/speech/transcriber.h"

#include <assert.h>
#include <stdlib.h>

#include "base/clock.h"
#include "models/speech/parts.h"

struct hg_transcriber {
    hg_arena arena;
    const hg_speech_model *speech;
    hg_speech_job *jobs; /* in the order of their turns */
    hg_runner *runner;   /* CTC's; the rest is Whisper's */
    hg_whisper *whisper;
    hg_sampler sampler;
    hg_listener **slots; /* who reads each, or NULL */
    size_t slot_count, usable_count;
    bool lacks_room; /* for one more window, until a slot is left */
};

static hg_status fill(hg_transcriber *transcriber, hg_engine *engine, hg_error *err) {
    const hg_whisper_setup *setup = transcriber->speech->whisper;
    if (!setup) return hg_runner_create(engine, &transcriber->runner, err);
    hg_arena *arena = &transcriber->arena;
    HG_TRY(hg_whisper_create(engine, transcriber->slot_count, setup->heads, setup->head_count, &transcriber->whisper,
                             err));
    HG_TRY(hg_sampler_init(&transcriber->sampler, setup->traits.token_count, arena, err));
    transcriber->slots = hg_arena_array(arena, transcriber->slot_count, sizeof(hg_listener *), err);
    return transcriber->slots ? HG_OK : HG_NO_MEMORY;
}

hg_status hg_transcriber_create(hg_engine *engine, const hg_speech_model *speech, size_t windows,
                                hg_memory_budget *budget, hg_transcriber **out, hg_error *err) {
    *out = NULL;
    hg_arena arena = {.budget = budget};
    hg_transcriber *transcriber = hg_arena_bytes(&arena, sizeof *transcriber, err);
    if (!transcriber) return HG_NO_MEMORY;
    *transcriber = (hg_transcriber){.arena = arena, .speech = speech, .slot_count = speech->whisper ? windows : 0};
    const hg_status status = fill(transcriber, engine, err);
    if (status == HG_OK)
        *out = transcriber;
    else
        hg_transcriber_destroy(transcriber);
    return status;
}

void hg_transcriber_destroy(hg_transcriber *transcriber) {
    if (!transcriber) return;
    hg_runner_destroy(transcriber->runner);
    hg_whisper_destroy(transcriber->whisper);
    hg_arena arena = transcriber->arena; /* which holds the transcriber itself */
    hg_arena_fini(&arena);
}

static hg_status resize(hg_transcriber *transcriber, size_t count, hg_error *err) {
    HG_TRY(hg_whisper_resize(transcriber->whisper, count, err));
    transcriber->usable_count = count;
    return HG_OK;
}

void hg_transcriber_trim(hg_transcriber *transcriber) {
    if (transcriber->runner) {
        hg_runner_trim(transcriber->runner);
        return;
    }
    size_t count = transcriber->usable_count;
    while (count && !transcriber->slots[count - 1]) count--;
    resize(transcriber, count, &(hg_error){""}); /* shrinking cannot fail */
    hg_whisper_trim(transcriber->whisper);
}

void hg_transcriber_add(hg_transcriber *transcriber, hg_speech_job *job) {
    hg_speech_job **link = &transcriber->jobs;
    while (*link) link = &(*link)->next;
    *link = job;
    job->next = NULL;
}

void hg_transcriber_remove(hg_transcriber *transcriber, hg_speech_job *job) {
    for (size_t slot = 0; job->listener && slot < transcriber->usable_count; slot++) {
        if (transcriber->slots[slot] != job->listener) continue;
        transcriber->slots[slot] = NULL;
        transcriber->lacks_room = false;
        job->listener->phase = HG_WAITING;
    }
    hg_speech_job **link = &transcriber->jobs;
    for (; *link != job; link = &(*link)->next) assert(*link);
    *link = job->next;
}

static void end_turn(hg_transcriber *transcriber, hg_speech_job *job) {
    hg_transcriber_remove(transcriber, job);
    hg_transcriber_add(transcriber, job);
}

static hg_speech_job *next_waiting(const hg_transcriber *transcriber) {
    hg_speech_job *job = transcriber->jobs;
    while (job && (job->claim.sits_out || job->is_finished || job->status != HG_OK ||
                   (job->listener && job->listener->phase != HG_WAITING)))
        job = job->next;
    return job;
}

static hg_status encode(hg_transcriber *transcriber, hg_listener *listener, size_t slot, hg_forward_result *result,
                        hg_error *err) {
    hg_speech_job *job = listener->job;
    if (slot == transcriber->usable_count) HG_TRY(resize(transcriber, slot + 1, err));
    const hg_whisper_window window = {slot, listener->samples, hg_window_count(listener),
                                      job->transcription->wants_words};
    transcriber->slots[slot] = listener;
    job->is_in_step = true;
    const hg_status status = hg_whisper_encode(transcriber->whisper, &window, result, err);
    job->is_in_step = false;
    transcriber->slots[slot] = NULL;
    HG_TRY(status);
    job->status = hg_reading_begin(listener);
    listener->slot = slot;
    if (job->status == HG_OK) transcriber->slots[slot] = listener;
    return HG_OK;
}

static hg_status take_window(hg_transcriber *transcriber, hg_speech_job *job, size_t slot,
                             hg_transcriber_report *report, hg_error *err) {
    job->step_share = report->job_count = 1;
    job->is_encoding = report->is_encoding = true;
    job->status = hg_listener_fill(job, transcriber->speech);
    if (job->status != HG_OK) return HG_OK;
    hg_listener *listener = job->listener;
    if (hg_listener_hears_nothing(listener)) {
        listener->done_count = 0;
        hg_listener_advance(listener, hg_window_count(listener));
    } else if (transcriber->whisper) {
        return encode(transcriber, listener, slot, &report->run, err);
    } else {
        const hg_status status = hg_ctc_step(listener, transcriber->runner, &report->run, err);
        hg_arena_fini(&listener->scratch);
        HG_TRY(status);
    }
    end_turn(transcriber, job);
    return HG_OK;
}

static size_t list_pieces(hg_transcriber *transcriber, hg_whisper_piece *pieces) {
    size_t count = 0;
    for (size_t slot = 0; slot < transcriber->usable_count; slot++) {
        hg_listener *listener = transcriber->slots[slot];
        if (!listener || listener->job->claim.sits_out) continue;
        hg_speech_job *job = listener->job;
        job->status = hg_reading_piece(listener, &pieces[count]);
        job->step_share = job->is_in_step = job->status == HG_OK;
        count += job->step_share;
        if (job->status != HG_OK) end_turn(transcriber, job);
    }
    return count;
}

static hg_status decode(hg_transcriber *transcriber, hg_transcriber_report *report, hg_error *err) {
    hg_whisper_piece *pieces = calloc(transcriber->usable_count, sizeof *pieces);
    if (!pieces) return hg_fail(err, HG_NO_MEMORY, "no memory for a step");
    const size_t count = report->job_count = list_pieces(transcriber, pieces);
    const hg_status status = hg_whisper_decode(transcriber->whisper, pieces, count, &report->run, err);
    float *rows = report->run.rows;
    for (const hg_whisper_piece *piece = pieces; piece < pieces + count; piece++) {
        hg_listener *listener = transcriber->slots[piece->slot];
        hg_speech_job *job = listener->job;
        job->is_in_step = false;
        if (status == HG_OK) job->status = hg_reading_use(listener, &transcriber->sampler, rows);
        if (status == HG_OK && piece->wanted_count) rows += piece->wanted_count * transcriber->sampler.count;
        hg_arena_fini(&listener->scratch);
        if (job->status != HG_OK || listener->phase == HG_WAITING) end_turn(transcriber, job);
    }
    free(pieces);
    return status;
}

static size_t count_slots_of(const hg_transcriber *transcriber, const void *owner) {
    size_t count = 0;
    for (size_t slot = 0; slot < transcriber->usable_count; slot++)
        count += transcriber->slots[slot] && transcriber->slots[slot]->job->claim.owner == owner;
    return count;
}

/* Frees one from an owner that would still hold no fewer. That window is heard again later. */
static void take_slot_for(hg_transcriber *transcriber, const hg_claim *claim) {
    double least_load = hg_claim_load(claim, count_slots_of(transcriber, claim->owner) + 1);
    hg_speech_job *victim = NULL;
    for (size_t slot = transcriber->usable_count; slot-- > 0;) {
        hg_speech_job *job = transcriber->slots[slot] ? transcriber->slots[slot]->job : NULL;
        if (!job || job->is_in_step || job->claim.owner == claim->owner) continue;
        const double load = hg_claim_load(&job->claim, count_slots_of(transcriber, job->claim.owner));
        if (load <= least_load) continue;
        victim = job;
        least_load = load;
    }
    if (victim) end_turn(transcriber, victim);
}

typedef struct {
    size_t free_slot, busy_count, member_count; /* the last are the busy ones of jobs that do not sit out */
    bool is_full;
} census;

static census count_slots(const hg_transcriber *transcriber) {
    census found = {.free_slot = transcriber->usable_count};
    for (size_t slot = transcriber->usable_count; slot-- > 0;) {
        const hg_listener *listener = transcriber->slots[slot];
        if (!listener) found.free_slot = slot;
        found.busy_count += listener != NULL;
        found.member_count += listener && !listener->job->claim.sits_out;
    }
    found.is_full = found.busy_count && (found.busy_count == transcriber->slot_count || transcriber->lacks_room);
    return found;
}

static hg_status step(hg_transcriber *transcriber, hg_transcriber_report *report, hg_error *err) {
    hg_speech_job *job = next_waiting(transcriber);
    if (job && count_slots(transcriber).is_full) take_slot_for(transcriber, &job->claim);
    const census slots = count_slots(transcriber);
    if (slots.member_count && (!job || slots.is_full)) return decode(transcriber, report, err);
    if (!job) return HG_OK;
    if (slots.is_full) return hg_fail(err, HG_BUSY, "others hold every slot");
    const hg_status status = take_window(transcriber, job, slots.free_slot, report, err);
    transcriber->lacks_room = status == HG_NO_MEMORY && slots.busy_count;
    return transcriber->lacks_room ? HG_OK : status;
}

hg_status hg_transcriber_step(hg_transcriber *transcriber, hg_transcriber_report *report, hg_error *err) {
    *report = (hg_transcriber_report){0};
    for (hg_speech_job *job = transcriber->jobs; job; job = job->next)
        if (!job->claim.sits_out) job->step_share = job->is_encoding = false;
    const uint64_t start_ns = hg_now_ns(), thread_start_ns = hg_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    const hg_status status = step(transcriber, report, err);
    uint64_t own_ns = hg_now_ns() - start_ns;
    for (size_t device = 0; device < HG_MAX_DEVICES; device++) own_ns -= hg_min(own_ns, report->run.busy_ns[device]);
    /* The thread's clock stands still in a pause. */
    const int64_t thread_ns = (int64_t)(hg_clock_ns(CLOCK_THREAD_CPUTIME_ID) - thread_start_ns);
    report->run.busy_ns[0] = hg_max(report->run.busy_ns[0], hg_min(report->run.busy_ns[0] + own_ns, thread_ns));
    return status;
}

#include "models/speech/transcriber.h"

#include <assert.h>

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
    hg_whisper_piece *pieces;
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
    transcriber->pieces = hg_arena_array(arena, transcriber->slot_count, sizeof *transcriber->pieces, err);
    return transcriber->slots && transcriber->pieces ? HG_OK : HG_NO_MEMORY;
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
    while (job && (job->is_finished || job->status != HG_OK || (job->listener && job->listener->phase != HG_WAITING)))
        job = job->next;
    return job;
}

static hg_status encode(hg_transcriber *transcriber, hg_listener *listener, size_t slot, hg_forward_result *result,
                        hg_error *err) {
    hg_speech_job *job = listener->job;
    if (slot == transcriber->usable_count) HG_TRY(resize(transcriber, slot + 1, err));
    const hg_whisper_window window = {slot, listener->samples, hg_window_count(listener),
                                      job->transcription->wants_words};
    HG_TRY(hg_whisper_encode(transcriber->whisper, &window, result, err));
    job->status = hg_reading_begin(listener);
    listener->slot = slot;
    if (job->status == HG_OK) transcriber->slots[slot] = listener;
    return HG_OK;
}

static hg_status take_window(hg_transcriber *transcriber, hg_speech_job *job, size_t slot,
                             hg_transcriber_report *report, hg_error *err) {
    job->step_share = report->job_count = 1;
    report->is_encoding = true;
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

static hg_status decode(hg_transcriber *transcriber, hg_transcriber_report *report, hg_error *err) {
    size_t count = 0;
    for (size_t slot = 0; slot < transcriber->usable_count; slot++) {
        hg_listener *listener = transcriber->slots[slot];
        if (!listener) continue;
        listener->job->status = hg_reading_piece(listener, &transcriber->pieces[count]);
        if (listener->job->status == HG_OK)
            count++;
        else
            end_turn(transcriber, listener->job);
    }
    const hg_status status =
        count ? hg_whisper_decode(transcriber->whisper, transcriber->pieces, count, &report->run, err) : HG_OK;
    float *rows = report->run.rows;
    report->job_count = count;
    for (const hg_whisper_piece *piece = transcriber->pieces; piece < transcriber->pieces + count; piece++) {
        hg_listener *listener = transcriber->slots[piece->slot];
        hg_speech_job *job = listener->job;
        job->step_share = 1;
        if (status == HG_OK) job->status = hg_reading_use(listener, &transcriber->sampler, rows);
        if (status == HG_OK && piece->wanted_count) rows += piece->wanted_count * transcriber->sampler.count;
        hg_arena_fini(&listener->scratch);
        if (job->status != HG_OK || listener->phase == HG_WAITING) end_turn(transcriber, job);
    }
    return status;
}

static hg_status step(hg_transcriber *transcriber, hg_transcriber_report *report, hg_error *err) {
    size_t free_slot = transcriber->usable_count, busy_count = 0;
    for (size_t slot = transcriber->usable_count; slot-- > 0;) {
        if (transcriber->slots[slot])
            busy_count++;
        else
            free_slot = slot;
    }
    hg_speech_job *job = next_waiting(transcriber);
    if (busy_count && (!job || busy_count == transcriber->slot_count || transcriber->lacks_room))
        return decode(transcriber, report, err);
    const hg_status status = job ? take_window(transcriber, job, free_slot, report, err) : HG_OK;
    transcriber->lacks_room = status == HG_NO_MEMORY && busy_count;
    return transcriber->lacks_room ? HG_OK : status;
}

hg_status hg_transcriber_step(hg_transcriber *transcriber, hg_transcriber_report *report, hg_error *err) {
    *report = (hg_transcriber_report){0};
    for (hg_speech_job *job = transcriber->jobs; job; job = job->next) job->step_share = 0;
    const uint64_t start_ns = hg_now_ns();
    const hg_status status = step(transcriber, report, err);
    uint64_t own_ns = hg_now_ns() - start_ns;
    for (size_t device = 0; device < HG_MAX_DEVICES; device++) own_ns -= hg_min(own_ns, report->run.busy_ns[device]);
    report->run.busy_ns[0] += own_ns;
    return status;
}

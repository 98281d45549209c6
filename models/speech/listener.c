/* A recording's window: it is all that is held of the audio. */
#include <math.h>

#include "models/speech/parts.h"

enum { BLOCKS_A_SECOND = 20 };
/* In mean squares. Sound 70 dB below full scale is ten steps of a 16-bit sample. Speech rises and falls far more than 6
 * dB, though half of one word may not: then its quietest part tells. */
static const double faintest_power = 1e-7, steady_power_ratio = 4;

static hg_status make_listener(hg_speech_job *job, const hg_speech_model *speech) {
    hg_arena arena = {.budget = job->budget};
    hg_listener *listener = job->listener = hg_arena_bytes(&arena, sizeof *listener, &job->error);
    if (!listener) return HG_NO_MEMORY;
    *listener = (hg_listener){.arena = arena, .speech = speech, .job = job, .scratch.budget = job->budget};
    listener->samples = hg_arena_bytes(&listener->arena, (speech->window_samples + 1) * sizeof(float), &job->error);
    if (listener->samples) return HG_OK;
    hg_speech_job_fini(job);
    return HG_NO_MEMORY;
}

static void keep_first_window(hg_transcription *transcription, const hg_listener *listener) {
    if (!transcription->first_window || listener->offset) return;
    transcription->first_window_count = hg_min(listener->held_count, listener->speech->window_samples);
    memcpy(transcription->first_window, listener->samples, transcription->first_window_count * sizeof(float));
}

hg_status hg_listener_fill(hg_speech_job *job, const hg_speech_model *speech) {
    if (!job->listener) HG_TRY(make_listener(job, speech));
    hg_listener *listener = job->listener;
    size_t count = 0;
    const size_t wanted = speech->window_samples + 1 - listener->held_count;
    if (wanted)
        HG_TRY(hg_audio_read(job->transcription->audio, listener->samples + listener->held_count, wanted, &count,
                             &job->error));
    listener->held_count += count;
    keep_first_window(job->transcription, listener);
    job->transcription->seconds = (double)(listener->offset + (int64_t)listener->held_count) / speech->sample_rate;
    return HG_OK;
}

void hg_speech_job_fini(hg_speech_job *job) {
    if (!job->listener) return;
    hg_arena_fini(&job->listener->scratch);
    hg_arena arena = job->listener->arena; /* which holds the listener itself */
    hg_arena_fini(&arena);
    job->listener = NULL;
}

void hg_listener_advance(hg_listener *listener, size_t count) {
    listener->job->is_finished |= count == listener->held_count;
    listener->held_count -= count;
    listener->offset += (int64_t)count;
    memmove(listener->samples, listener->samples + count, listener->held_count * sizeof(float));
    listener->phase = HG_WAITING;
}

void hg_listener_tell(hg_listener *listener, hg_segment segment) {
    hg_speech_job *job = listener->job;
    if (job->is_finished || hg_span_skip_space(segment.text, 0) == segment.text.bytes) return;
    segment.index = listener->segment_count++;
    segment.seek = listener->offset * 100 / listener->speech->sample_rate;
    job->is_finished = !job->transcription->on_segment(job->transcription, &segment);
}

/* Without its offset from zero. */
static double power_of(const hg_listener *listener, size_t start, size_t block) {
    const size_t count = hg_min(block, hg_window_count(listener) - start);
    double sum = 0, squares = 0;
    for (const float *at = listener->samples + start; at < listener->samples + start + count; at++) {
        sum += *at;
        squares += (double)*at * *at;
    }
    return (squares - sum * sum / (double)count) / (double)count;
}

/* Whether no tenth of a second has twice the mean power of an octave or so around `hertz`, leaving out any that are
 * muted. Noise strays less than that, and one word strays more, even from under noise as loud as itself. */
static bool band_is_flat(const hg_listener *listener, double hertz) {
    enum { LEAST_BLOCKS = 20 };
    const double muted_power = 1e-12, no_denormals = 1e-20;
    const size_t count = hg_window_count(listener), block = listener->speech->sample_rate / 10;
    const double angle = 2 * M_PI * hertz / listener->speech->sample_rate, width = sin(angle) / 2;
    const double gain = width / (1 + width), turn = 2 * cos(angle) / (1 + width), decay = (1 - width) / (1 + width);
    double last = 0, before = 0, loudest = 0, total = 0;
    size_t heard_count = 0;
    for (size_t start = 2; start + block <= count; start += block) {
        double power = 0;
        for (const float *at = listener->samples + start; at < listener->samples + start + block; at++) {
            const double next = gain * (at[0] - at[-2]) + no_denormals - decay * before + turn * last;
            before = last, last = next;
            power += next * next;
        }
        if (power < muted_power * (double)block) continue;
        loudest = fmax(loudest, power);
        total += power;
        heard_count++;
    }
    return heard_count >= LEAST_BLOCKS && loudest * (double)heard_count < 2 * total;
}

/* Whisper takes a window that is full of hiss for speech. */
static bool is_flat(const hg_listener *listener) {
    return band_is_flat(listener, 500) && band_is_flat(listener, 1200) && band_is_flat(listener, 3000);
}

bool hg_listener_hears_nothing(hg_listener *listener) {
    const size_t count = hg_window_count(listener), block = listener->speech->sample_rate / BLOCKS_A_SECOND;
    double loudest = 0, quietest = INFINITY;
    for (size_t start = 0; start < count; start += block) {
        const double power = power_of(listener, start, block);
        loudest = fmax(loudest, power);
        if (start + block <= count) quietest = fmin(quietest, power);
    }
    size_t loud_count = 0;
    for (size_t start = 0; start < count; start += block)
        if (power_of(listener, start, block) * steady_power_ratio >= loudest) loud_count += block;
    listener->is_steady =
        hg_window_is_brief(listener) ? quietest * steady_power_ratio >= loudest : 2 * loud_count >= count;
    return loudest < faintest_power || is_flat(listener);
}

/* CTC: each frame's likeliest letter, with repeats merged. Windows of a long recording overlap, so that each frame that
 * counts has context on both sides, and they hand over in a gap between words. */
#include <math.h>

#include "models/speech/parts.h"
#include "models/speech/trial.h"

enum { MARGIN_PARTS = 12, SHORTEST_INPUT_PARTS = 10 }; /* of a window, and of a second */
static const double pause_seconds = 0.6, longest_segment_seconds = 10, variance_floor = 1e-7;

typedef struct {
    hg_listener *listener;
    int32_t *ids;
    float *logprobs;
    size_t frame_samples;
} frames;

static hg_span letter_at(const frames *all, size_t frame) {
    const hg_ctc_setup *setup = all->listener->speech->ctc;
    return (size_t)all->ids[frame] < setup->letter_count ? setup->letters[all->ids[frame]] : (hg_span){0};
}

static bool is_delimiter(const frames *all, size_t frame) {
    return all->ids[frame] == all->listener->speech->ctc->delimiter;
}

/* The middle of the last gap in [low, high) that parts two words, or else of the last gap of any kind. */
static size_t find_handover(const frames *all, size_t low, size_t high) {
    size_t fallback = 0;
    for (size_t end = high, start; end > low; end = start - 1) {
        bool parts_words = false;
        for (start = end; start > low && !letter_at(all, start - 1).bytes; start--)
            parts_words |= is_delimiter(all, start - 1);
        if (start < end && (parts_words || start == low)) return (start + end) / 2;
        if (start < end && !fallback) fallback = (start + end) / 2;
    }
    return fallback ? fallback : high;
}

/* Reads the next word of [*at, end). Its text is empty if there is none. */
static hg_status read_word(const frames *all, size_t *at, size_t end, hg_spoken_word *out) {
    hg_listener *listener = all->listener;
    hg_text text = {.arena = &listener->scratch, .err = &listener->job->error};
    *out = (hg_spoken_word){0};
    size_t count = 0;
    for (; *at < end && !(count && is_delimiter(all, *at)); ++*at) {
        const hg_span letter = letter_at(all, *at);
        if (!letter.bytes) continue;
        const double time = hg_window_time(listener, *at * all->frame_samples);
        if (count && listener->speech->ctc->delimiter < 0 && time - out->end > pause_seconds) break;
        if (!count) out->start = time;
        if (!count || all->ids[*at] != all->ids[*at - 1]) hg_text_add(&text, letter.data, letter.bytes);
        out->end = hg_window_time(listener, (*at + 1) * all->frame_samples);
        out->probability += (expf(all->logprobs[*at]) - out->probability) / (float)++count;
    }
    out->text = hg_text_span(&text);
    return hg_text_status(&text);
}

static hg_status tell_segment(hg_listener *listener, const hg_spoken_word *words, size_t count) {
    hg_text text = {.arena = &listener->scratch, .err = &listener->job->error};
    hg_segment segment = {.start = words->start, .end = words[count - 1].end};
    for (size_t i = 0; i < count; i++) {
        hg_text_print(&text, " %.*s", (int)words[i].text.bytes, words[i].text.data);
        segment.mean_logprob += logf(words[i].probability) / (float)count;
    }
    HG_TRY(hg_text_status(&text));
    segment.text = hg_text_span(&text);
    if (listener->job->transcription->wants_words) segment.words = words, segment.word_count = count;
    hg_listener_tell(listener, segment);
    return HG_OK;
}

static hg_status tell_words(const frames *all, size_t at, size_t end) {
    hg_listener *listener = all->listener;
    hg_spoken_word *words = hg_arena_array(&listener->scratch, end + 1, sizeof *words, &listener->job->error);
    if (!words) return HG_NO_MEMORY;
    for (hg_spoken_word *first = words, *word = words;; word++) {
        HG_TRY(read_word(all, &at, end, word));
        if (word > first && (!word->text.bytes || word->start - word[-1].end > pause_seconds ||
                             word->end - first->start > longest_segment_seconds)) {
            HG_TRY(tell_segment(listener, first, word - first));
            first = word;
        }
        if (!word->text.bytes) return HG_OK;
    }
}

hg_status hg_ctc_read(hg_listener *listener, const float *logits, size_t frame_count, size_t width) {
    hg_error *err = &listener->job->error;
    const size_t count = hg_window_count(listener), margin = frame_count / MARGIN_PARTS;
    if (!width || !frame_count || (!hg_window_is_last(listener) && (!margin || frame_count > count)))
        return hg_fail(err, HG_UNSUPPORTED, "the model gives %zu frames of %zu letters for %zu samples", frame_count,
                       width, count);
    const frames all = {listener, hg_arena_array(&listener->scratch, frame_count, sizeof(int32_t), err),
                        hg_arena_array(&listener->scratch, frame_count, sizeof(float), err),
                        hg_max(count / frame_count, 1)};
    float *weights = hg_arena_array(&listener->scratch, width, sizeof *weights, err);
    if (!all.ids || !all.logprobs || !weights) return HG_NO_MEMORY;
    for (size_t frame = 0; frame < frame_count; frame++, logits += width) {
        const float largest = hg_logits_largest(logits, width);
        if (!isfinite(largest)) return hg_fail(err, HG_INVALID, "the model's answer to this audio is not a number");
        all.ids[frame] = (int32_t)hg_logits_find(logits, 0, width, largest);
        all.logprobs[frame] = (float)-log(hg_logits_weigh(logits, width, largest, 1, weights));
    }
    const size_t end =
        hg_window_is_last(listener) ? frame_count : find_handover(&all, frame_count / 2, frame_count - margin);
    HG_TRY(tell_words(&all, (listener->done_count + all.frame_samples / 2) / all.frame_samples, end));
    listener->done_count = margin * all.frame_samples;
    hg_listener_advance(listener, hg_window_is_last(listener) ? count : (end - margin) * all.frame_samples);
    return HG_OK;
}

static void normalise(float *samples, size_t count) {
    double mean = 0, variance = 0;
    for (size_t i = 0; i < count; i++) mean += samples[i];
    mean /= (double)count;
    for (size_t i = 0; i < count; i++) variance += (samples[i] - mean) * (samples[i] - mean);
    const double scale = 1 / sqrt(variance / (double)count + variance_floor);
    for (size_t i = 0; i < count; i++) samples[i] = (float)((samples[i] - mean) * scale);
}

hg_status hg_ctc_make_inputs(const hg_speech_model *speech, const float *samples, size_t count, hg_arena *arena,
                             hg_tensor inputs[2], hg_error *err) {
    const hg_ctc_setup *setup = speech->ctc;
    const size_t padded = hg_max(count, speech->sample_rate / SHORTEST_INPUT_PARTS);
    inputs[0] = (hg_tensor){HG_F32, {2, {1, (int64_t)padded}}, hg_arena_array(arena, padded, sizeof(float), err)};
    if (!inputs[0].data) return HG_NO_MEMORY;
    memcpy(inputs[0].data, samples, count * sizeof(float));
    if (setup->normalises) normalise(inputs[0].data, count);
    if (!setup->mask) return HG_OK;
    inputs[1] = (hg_tensor){setup->mask->type, inputs[0].shape, hg_arena_bytes(arena, padded * sizeof(int64_t), err)};
    if (!inputs[1].data) return HG_NO_MEMORY;
    for (size_t i = 0; i < padded; i++) {
        if (inputs[1].type == HG_I64)
            ((int64_t *)inputs[1].data)[i] = 1;
        else
            ((int32_t *)inputs[1].data)[i] = 1;
    }
    return HG_OK;
}

hg_status hg_ctc_step(hg_listener *listener, hg_runner *runner, hg_forward_result *result, hg_error *err) {
    hg_speech_job *job = listener->job;
    hg_tensor inputs[2];
    HG_TRY(hg_ctc_make_inputs(listener->speech, listener->samples, hg_window_count(listener), &listener->scratch,
                              inputs, err));
    hg_job run = {.inputs = inputs, .arena = &listener->scratch};
    hg_runner_run(runner, &(hg_job *){&run}, 1);
    memcpy(result->busy_ns, run.busy_ns, sizeof run.busy_ns);
    result->failed_device = run.failed_device;
    if (run.status == HG_DEVICE || run.status == HG_NO_MEMORY || run.status == HG_BUSY)
        return hg_fail(err, run.status, "%s", run.error.text);
    if (run.status != HG_OK)
        job->status = hg_fail(&job->error, run.status, "%s", run.error.text);
    else if (run.outputs->shape.rank != 3 || run.outputs->shape.dims[0] != 1)
        job->status = hg_fail(&job->error, HG_UNSUPPORTED, "the model's first output is not logits for each frame");
    else
        job->status = hg_ctc_read(listener, run.outputs->data, run.outputs->shape.dims[1], run.outputs->shape.dims[2]);
    return HG_OK;
}

/* From a window's tokens to its segments and their words. */
#include <math.h>

#include "models/speech/parts.h"

/* A window moves on by at least this share of itself, and less audio than the other share is not read on its own. */
enum { LEAST_ADVANCE_PARTS = 30, LEAST_REST_PARTS = 100 };
/* The path through the attention gives a pause to the word beside it, which is cut back to these. */
static const double longest_word_seconds = 1.4, shortest_cut_seconds = 0.2;

static bool is_time(const hg_listener *listener, size_t at) {
    return listener->best.tokens[at] >= listener->speech->whisper->first_time;
}

static size_t sample_of(const hg_listener *listener, size_t at) {
    return (size_t)(listener->best.tokens[at] - listener->speech->whisper->first_time) * HG_WHISPER_FRAME_SAMPLES;
}

/* Unless the reading ends by closing a segment, speech goes on past it, and the next window starts after the last whole
 * one. */
size_t hg_segments_measure(const hg_listener *listener, size_t *sample_count) {
    const size_t count = listener->best.count, window = listener->speech->window_samples;
    *sample_count = hg_window_count(listener);
    if (count > 1 && is_time(listener, count - 1) && !is_time(listener, count - 2)) return count;
    for (size_t at = count; at-- > 1;) {
        if (!is_time(listener, at) || !is_time(listener, at - 1)) continue;
        const size_t end = sample_of(listener, at - 1);
        if (end < window / LEAST_ADVANCE_PARTS || end + window / LEAST_REST_PARTS > *sample_count) break;
        *sample_count = end;
        return at;
    }
    return count;
}

typedef struct {
    hg_listener *listener;
    const int32_t *ids, *frames; /* of a segment's text */
    const float *logprobs;
    size_t count;
} spoken;

static hg_span bytes_of(const spoken *text, size_t at) {
    return hg_tokenizer_bytes(text->listener->speech->whisper->tokenizer, text->ids[at]);
}

static hg_status decode(const spoken *text, size_t first, size_t end, hg_span *out) {
    hg_text decoded = {.arena = &text->listener->scratch, .err = &text->listener->job->error};
    hg_token_stream stream = {.tokenizer = text->listener->speech->whisper->tokenizer, .is_continuation = true};
    for (size_t at = first; at < end; at++) HG_TRY(hg_token_stream_push(&stream, text->ids[at], &decoded));
    HG_TRY(hg_token_stream_finish(&stream, &decoded));
    *out = hg_text_span(&decoded);
    return HG_OK;
}

static bool is_punctuation(hg_span token) {
    hg_error ignored;
    if (hg_span_check(token, &ignored) != HG_OK) return false;
    for (size_t at = 0; at < token.bytes;)
        if (!hg_is_punctuation(hg_character_next(token, &at))) return false;
    return true;
}

static bool starts_word(const spoken *text, size_t at) {
    const hg_transcription *transcription = text->listener->job->transcription;
    const hg_span token = bytes_of(text, at);
    if (!token.bytes || hg_byte_continues(*token.data) || is_punctuation(token)) return false;
    return *token.data == ' ' || (transcription->known_language->is_unspaced && !transcription->translates);
}

static double time_of(const spoken *text, size_t at) {
    return hg_window_time(text->listener, (size_t)text->frames[at] * HG_WHISPER_FRAME_SAMPLES);
}

/* The segment's times become those of its words. */
static hg_status find_words(const spoken *text, hg_segment *segment) {
    hg_spoken_word *words =
        hg_arena_array(&text->listener->scratch, text->count, sizeof *words, &text->listener->job->error);
    if (!words) return HG_NO_MEMORY;
    segment->words = words;
    for (size_t first = 0, end = 0; first < text->count; first = end) {
        hg_spoken_word *word = &words[segment->word_count];
        float sum = 0;
        do sum += expf(text->logprobs[end]);
        while (++end < text->count && !starts_word(text, end));
        size_t sounded_end = end;
        while (sounded_end > first + 1 && is_punctuation(bytes_of(text, sounded_end - 1))) sounded_end--;
        *word = (hg_spoken_word){.start = time_of(text, first),
                                 .end = time_of(text, sounded_end),
                                 .probability = sum / (float)(end - first)};
        HG_TRY(decode(text, first, end, &word->text));
        word->text = hg_span_from(word->text, hg_span_skip_space(word->text, 0));
        word->text.bytes = hg_span_skip_space_back(word->text, word->text.bytes);
        segment->word_count += word->text.bytes > 0;
    }
    if (!segment->word_count) return HG_OK;
    hg_spoken_word *last = &words[segment->word_count - 1];
    last->end = fmin(last->end, fmax(segment->end, last->start + shortest_cut_seconds));
    words->start = fmax(words->start, fmin(segment->start, words->end - shortest_cut_seconds));
    words->start = fmax(words->start, words->end - longest_word_seconds);
    segment->start = words->start;
    segment->end = last->end;
    return HG_OK;
}

hg_status hg_segments_tell(hg_listener *listener, const int32_t *frames) {
    const hg_reading *best = &listener->best;
    size_t sample_count;
    const size_t count = hg_segments_measure(listener, &sample_count);
    for (size_t first = 0, end; first < count; first = end) {
        const size_t text_first = first + is_time(listener, first);
        size_t text_end = text_first;
        while (text_end < count && !is_time(listener, text_end)) text_end++;
        end = text_end + (text_end < count);
        hg_segment segment = {
            .start = hg_window_time(listener, text_first > first ? sample_of(listener, first) : 0),
            .end = hg_window_time(listener, end > text_end ? sample_of(listener, text_end) : sample_count),
            .tokens = best->tokens + first,
            .token_count = end - first,
            .temperature = best->temperature,
            .mean_logprob = best->mean_logprob,
            .compression_ratio = best->compression_ratio,
            .no_speech_probability = listener->no_speech_probability};
        const spoken text = {listener, best->tokens + text_first, frames, best->logprobs + text_first,
                             text_end - text_first};
        HG_TRY(decode(&text, 0, text.count, &segment.text));
        if (frames) {
            HG_TRY(find_words(&text, &segment));
            frames += text.count;
        }
        hg_listener_tell(listener, segment);
    }
    hg_listener_advance(listener, sample_count);
    return HG_OK;
}

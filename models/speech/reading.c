/* One window's way through Whisper's decoder: its language, a reading, warmer ones while those fail, and its words. */
#include <math.h>
#include <zlib.h>

#include "models/speech/parts.h"

/* The thresholds of Whisper's paper. */
enum { ATTEMPTS = 6 };
static const float temperature_step = 0.2f, most_compression = 2.4f, least_logprob = -1, most_no_speech = 0.6f;

static const hg_whisper_setup *setup_of(const hg_listener *listener) { return listener->speech->whisper; }

static void feed(hg_listener *listener, int32_t id) { listener->fed[listener->fed_count++] = id; }

static void feed_task(hg_listener *listener, bool has_times) {
    const hg_whisper_setup *setup = setup_of(listener);
    const hg_transcription *transcription = listener->job->transcription;
    listener->start_position = listener->fed_count;
    feed(listener, setup->start);
    if (setup->is_multilingual) {
        feed(listener, setup->language_tokens[transcription->known_language - hg_languages]);
        feed(listener, transcription->translates ? setup->translate : setup->transcribe);
    }
    if (!has_times) feed(listener, setup->no_times);
}

static void begin_attempt(hg_listener *listener, int attempt) {
    const hg_transcription *transcription = listener->job->transcription;
    const hg_encoding *prompt = &transcription->prompt_ids;
    listener->phase = HG_READING;
    listener->attempt = attempt;
    listener->reading.count = listener->fed_count = 0;
    listener->reading.temperature = transcription->temperature + (float)attempt * temperature_step;
    if (prompt->count) feed(listener, setup_of(listener)->previous);
    for (size_t i = 0; i < prompt->count; i++) feed(listener, prompt->ids[i]);
    feed_task(listener, listener->has_times);
}

hg_status hg_reading_begin(hg_listener *listener) {
    const hg_transcription *transcription = listener->job->transcription;
    const size_t positions = setup_of(listener)->traits.max_positions;
    if (!listener->fed) {
        int32_t *ids = hg_arena_array(&listener->arena, positions, 3 * sizeof *ids, &listener->job->error);
        float *logprobs = hg_arena_array(&listener->arena, positions, 2 * sizeof *logprobs, &listener->job->error);
        if (!ids || !logprobs) return HG_NO_MEMORY;
        listener->reading = (hg_reading){.tokens = ids, .logprobs = logprobs};
        listener->best = (hg_reading){.tokens = ids + positions, .logprobs = logprobs + positions};
        listener->fed = ids + 2 * positions;
        listener->has_times = transcription->wants_times || transcription->wants_words || listener->offset ||
                              !hg_window_is_last(listener);
    }
    listener->phase = HG_DETECTING;
    if (transcription->known_language) begin_attempt(listener, 0);
    return HG_OK;
}

hg_status hg_reading_piece(hg_listener *listener, hg_whisper_piece *out) {
    const hg_whisper_setup *setup = setup_of(listener);
    const hg_reading *reading = &listener->reading;
    *out = (hg_whisper_piece){
        .slot = listener->slot, .tokens = listener->fed, .count = (int32_t)listener->fed_count, .wanted_count = 1};
    if (listener->phase == HG_DETECTING) {
        out->tokens = &setup->start;
        out->count = 1;
    } else if (listener->phase == HG_ALIGNING) {
        const size_t weights = setup->head_count * listener->fed_count * setup->traits.frames;
        out->wanted_count = 0;
        out->alignments = listener->alignments =
            hg_arena_bytes(&listener->scratch, weights * sizeof(float), &listener->job->error);
        if (!out->alignments) return HG_NO_MEMORY;
    } else if (reading->count) {
        out->tokens = &reading->tokens[reading->count - 1];
        out->count = 1;
        out->first_position = (int32_t)(listener->fed_count + reading->count - 1);
    } else {
        out->wanted_count = (int32_t)(listener->fed_count - listener->start_position);
    }
    return HG_OK;
}

static float logprob_of(hg_sampler *sampler, const float *logits, int32_t id) {
    hg_token_event event = {.id = id};
    hg_token_value top[HG_MAX_TOP_LOGPROBS];
    hg_sampler_score(sampler, logits, &event, top);
    return event.logprob;
}

const hg_language *hg_likeliest_language(const hg_whisper_setup *setup, const float *logits) {
    const int32_t *tokens = setup->language_tokens;
    int best = -1;
    for (int i = 0; hg_languages[i].code; i++)
        if (tokens[i] >= 0 && (best < 0 || logits[tokens[i]] > logits[tokens[best]])) best = i;
    return &hg_languages[best];
}

static void detect_language(hg_listener *listener, const float *logits) {
    hg_transcription *transcription = listener->job->transcription;
    transcription->known_language = hg_likeliest_language(setup_of(listener), logits);
    transcription->language_name = transcription->known_language->name;
    begin_attempt(listener, 0);
}

/* A text that repeats itself packs well. */
static hg_status measure_compression(hg_listener *listener, hg_reading *reading) {
    const hg_whisper_setup *setup = setup_of(listener);
    hg_text text = {.arena = &listener->scratch, .err = &listener->job->error};
    for (size_t i = 0; i < reading->count; i++) {
        const hg_span token = hg_tokenizer_bytes(setup->tokenizer, reading->tokens[i]);
        if (reading->tokens[i] < setup->end) hg_text_add(&text, token.data, token.bytes);
    }
    hg_span plain = hg_text_span(&text);
    plain = hg_span_from(plain, hg_span_starts(plain, hg_span_of(" ")));
    uLongf packed_bytes = compressBound(plain.bytes);
    Bytef *packed = hg_arena_bytes(text.arena, packed_bytes, text.err);
    if (!packed || text.has_failed) return HG_NO_MEMORY;
    if (compress(packed, &packed_bytes, (const Bytef *)plain.data, plain.bytes) != Z_OK)
        return hg_fail(text.err, HG_NO_MEMORY, "out of memory checking a transcript");
    reading->compression_ratio = (float)plain.bytes / (float)packed_bytes;
    return HG_OK;
}

static bool is_better(const hg_reading *a, const hg_reading *b) {
    const bool a_repeats = a->compression_ratio > most_compression, b_repeats = b->compression_ratio > most_compression;
    return a_repeats == b_repeats ? a->mean_logprob > b->mean_logprob : b_repeats;
}

static void begin_aligning(hg_listener *listener) {
    const hg_whisper_setup *setup = setup_of(listener);
    listener->phase = HG_ALIGNING;
    listener->fed_count = 0;
    feed_task(listener, false);
    listener->start_position = listener->fed_count - 1; /* the row that foretells the first token of text */
    size_t sample_count;
    for (size_t i = 0, count = hg_segments_measure(listener, &sample_count); i < count; i++)
        if (listener->best.tokens[i] < setup->end) feed(listener, listener->best.tokens[i]);
    feed(listener, setup->end);
}

/* A brief clip's window is nearly all padding, so Whisper doubts even its speech, and is unsure of its words. */
static bool is_no_speech(const hg_listener *listener, bool is_unsure) {
    const float most_brief_no_speech = 0.85f, probability = listener->no_speech_probability;
    const bool is_doubted = hg_window_is_brief(listener) ? probability > most_brief_no_speech : is_unsure;
    return probability > most_no_speech && (is_doubted || listener->is_steady);
}

/* Of readings that all fail, the likeliest that does not repeat itself stands. */
static hg_status end_attempt(hg_listener *listener, float end_logprob) {
    hg_transcription *transcription = listener->job->transcription;
    hg_reading ended = listener->reading;
    double sum = end_logprob;
    for (size_t i = 0; i < ended.count; i++) sum += ended.logprobs[i];
    ended.mean_logprob = (float)(sum / (double)(ended.count + 1));
    HG_TRY(measure_compression(listener, &ended));
    const bool is_unsure = ended.mean_logprob < least_logprob;
    if (is_no_speech(listener, is_unsure)) {
        /* The language of no speech is no guide to what follows. */
        if (!listener->segment_count && setup_of(listener)->is_multilingual &&
            !(transcription->language && *transcription->language))
            transcription->known_language = NULL, transcription->language_name = NULL;
        hg_listener_advance(listener, hg_window_count(listener));
        return HG_OK;
    }
    if (!listener->attempt || is_better(&ended, &listener->best)) {
        listener->reading = listener->best;
        listener->best = ended;
    }
    const bool may_retry = transcription->temperature == 0 && listener->attempt + 1 < ATTEMPTS;
    if (may_retry && (is_unsure || ended.compression_ratio > most_compression))
        begin_attempt(listener, listener->attempt + 1);
    else if (transcription->wants_words)
        begin_aligning(listener);
    else
        return hg_segments_tell(listener, NULL);
    return HG_OK;
}

static hg_status read_token(hg_listener *listener, hg_sampler *sampler, float *rows) {
    const hg_whisper_setup *setup = setup_of(listener);
    hg_transcription *transcription = listener->job->transcription;
    hg_reading *reading = &listener->reading;
    if (!reading->count) {
        listener->no_speech_probability = setup->no_speech < 0 ? 0 : expf(logprob_of(sampler, rows, setup->no_speech));
        rows += (listener->fed_count - listener->start_position - 1) * setup->traits.token_count;
        transcription->prompt_tokens += listener->fed_count;
    }
    hg_reading_mask(setup, reading, listener->has_times, rows, sampler->weights);
    const hg_sampling sampling = {.temperature = reading->temperature, .top_p = 1, .seed = transcription->seed};
    const size_t place =
        (listener->offset * ATTEMPTS + listener->attempt) * setup->traits.max_positions + reading->count;
    const int32_t id = hg_sampler_draw(sampler, &sampling, place, rows);
    if (id < 0) return hg_fail(&listener->job->error, HG_INVALID, "the model's answer to this audio is not a number");
    const float logprob = logprob_of(sampler, rows, id);
    transcription->generated_tokens++;
    if (id == setup->end) return end_attempt(listener, logprob);
    reading->tokens[reading->count] = id;
    reading->logprobs[reading->count++] = logprob;
    /* One position is kept for the end token, which aligning feeds. */
    return listener->fed_count + reading->count + 1 < (size_t)setup->traits.max_positions ? HG_OK
                                                                                          : end_attempt(listener, 0);
}

static hg_status use_alignments(hg_listener *listener) {
    const hg_whisper_setup *setup = setup_of(listener);
    size_t sample_count;
    hg_segments_measure(listener, &sample_count);
    const hg_attention_map map = {listener->alignments, setup->head_count, listener->fed_count, setup->traits.frames,
                                  hg_divide_up(sample_count, HG_WHISPER_FRAME_SAMPLES)};
    const int32_t *frames;
    HG_TRY(hg_align_rows(map, listener->start_position, listener->fed_count - listener->start_position - 1,
                         &listener->scratch, &frames, &listener->job->error));
    return hg_segments_tell(listener, frames);
}

hg_status hg_reading_use(hg_listener *listener, hg_sampler *sampler, float *rows) {
    if (listener->phase == HG_READING) return read_token(listener, sampler, rows);
    if (listener->phase == HG_ALIGNING) return use_alignments(listener);
    detect_language(listener, rows);
    return HG_OK;
}

#include "server/api/openai/transcript.h"

#include <ctype.h>
#include <math.h>

#include "server/api/openai/logprobs.h"

static hg_span trim_start(hg_span text) {
    while (text.bytes && isspace((uint8_t)*text.data)) text = (hg_span){text.data + 1, text.bytes - 1};
    return text;
}

static hg_span trim_end(hg_span text) {
    while (text.bytes && isspace((uint8_t)text.data[text.bytes - 1])) text.bytes--;
    return text;
}

static void print_time(hg_text *out, double seconds, char point, const char *after) {
    const long ms = lround(seconds * 1000);
    hg_text_print(out, "%02ld:%02ld:%02ld%c%03ld%s", ms / 3600000, ms / 60000 % 60, ms / 1000 % 60, point, ms % 1000,
                  after);
}

/* In a cue's text a blank line would end it, an arrow would start another, and in WebVTT there is markup. */
static void add_cue(hg_text *out, const hg_segment *segment, bool is_vtt) {
    const hg_span text = trim_end(trim_start(segment->text));
    if (!is_vtt) hg_text_print(out, "%zu\n", segment->index + 1);
    print_time(out, segment->start, is_vtt ? '.' : ',', " --> ");
    print_time(out, segment->end, is_vtt ? '.' : ',', "\n");
    for (size_t i = 0; i < text.bytes; i++) {
        const char byte = text.data[i];
        if (is_vtt && (byte == '&' || byte == '<' || byte == '>'))
            hg_text_print(out, "&%s;", byte == '&' ? "amp" : byte == '<' ? "lt" : "gt");
        else if (byte == '>' && i >= 2 && text.data[i - 1] == '-' && text.data[i - 2] == '-')
            hg_text_print(out, " >");
        else
            hg_text_add(out, (uint8_t)byte < ' ' ? " " : &byte, 1);
    }
    hg_text_print(out, "\n\n");
}

static void print_measure(hg_text *out, const char *name, float value) {
    hg_text_print(out, ",\"%s\":%g", name, isfinite(value) ? value : -9999);
}

static void add_details(hg_transcript *transcript, const hg_segment *segment) {
    hg_text *out = &transcript->segments;
    hg_text_print(out, "%s{\"id\":%zu,\"seek\":%lld,\"start\":%.3f,\"end\":%.3f", out->bytes ? "," : "", segment->index,
                  (long long)segment->seek, segment->start, segment->end);
    hg_text_quote_bytes(out, ",\"text\":", segment->text.data, segment->text.bytes);
    hg_text_print(out, ",\"tokens\":[");
    for (size_t i = 0; i < segment->token_count; i++) hg_text_print(out, "%s%d", i ? "," : "", segment->tokens[i]);
    hg_text_print(out, "]");
    print_measure(out, "temperature", segment->temperature);
    print_measure(out, "avg_logprob", segment->mean_logprob);
    print_measure(out, "compression_ratio", segment->compression_ratio);
    print_measure(out, "no_speech_prob", segment->no_speech_probability);
    hg_text_print(out, "}");

    out = &transcript->words;
    for (size_t i = 0; i < segment->word_count; i++) {
        const hg_spoken_word *word = &segment->words[i];
        hg_text_quote_bytes(out, out->bytes ? ",{\"word\":" : "{\"word\":", word->text.data, word->text.bytes);
        hg_text_print(out, ",\"start\":%.3f,\"end\":%.3f", word->start, word->end);
        print_measure(out, "probability", word->probability);
        hg_text_print(out, "}");
    }
}

hg_status hg_transcript_add(hg_transcript *transcript, const hg_segment *segment) {
    const hg_span text = transcript->text.bytes ? segment->text : trim_start(segment->text);
    hg_text_add(&transcript->text, text.data, text.bytes);
    if (transcript->format == HG_TRANSCRIPT_VERBOSE_JSON) add_details(transcript, segment);
    if (transcript->format == HG_TRANSCRIPT_SRT || transcript->format == HG_TRANSCRIPT_VTT)
        add_cue(&transcript->segments, segment, transcript->format == HG_TRANSCRIPT_VTT);
    return transcript->text.has_failed || transcript->segments.has_failed ? HG_NO_MEMORY
                                                                          : hg_text_status(&transcript->words);
}

hg_span hg_transcript_text(const hg_transcript *transcript) {
    return trim_end((hg_span){transcript->text.bytes ? transcript->text.data : "", transcript->text.bytes});
}

static void print_json(hg_text *out, const hg_transcript *transcript, const hg_transcription *source) {
    const hg_span text = hg_transcript_text(transcript);
    hg_text_quote_bytes(out, "{\"text\":", text.data, text.bytes);
    if (transcript->format == HG_TRANSCRIPT_VERBOSE_JSON) {
        const char *language = source->translates ? "english" : source->language_name;
        hg_text_quote(out, ",\"task\":", source->translates ? "translate" : "transcribe");
        hg_text_quote(out, ",\"language\":", language ? language : "unknown");
        hg_text_print(out, ",\"duration\":%.3f", source->seconds);
        hg_print_list(out, ",\"segments\":", &transcript->segments);
        if (source->wants_words) hg_print_list(out, ",\"words\":", &transcript->words);
    }
    hg_text_print(out, ",\"usage\":{\"type\":\"duration\",\"seconds\":%.0f}}", ceil(source->seconds));
}

const char *hg_transcript_print(hg_text *out, const hg_transcript *transcript, const hg_transcription *source) {
    const hg_transcript_format format = transcript->format;
    if (format == HG_TRANSCRIPT_JSON || format == HG_TRANSCRIPT_VERBOSE_JSON) {
        print_json(out, transcript, source);
        return "application/json";
    }
    const hg_span body = format == HG_TRANSCRIPT_TEXT
                             ? hg_transcript_text(transcript)
                             : (hg_span){transcript->segments.data, transcript->segments.bytes};
    hg_text_print(out, "%s", format == HG_TRANSCRIPT_VTT ? "WEBVTT\n\n" : "");
    if (body.bytes) hg_text_add(out, body.data, body.bytes);
    if (format == HG_TRANSCRIPT_TEXT) hg_text_print(out, "\n");
    return format == HG_TRANSCRIPT_VTT ? "text/vtt; charset=utf-8" : "text/plain; charset=utf-8";
}

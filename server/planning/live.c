#include "server/planning/live.h"

bool hg_live_prepare(hg_request *request, const hg_subject *subject) {
    hg_error ignored;
    if (request->sequence_count) {
        hg_sequence *first = request->sequences;
        first->kept_tokens = hg_arena_array(&request->arena, HG_SAMPLE_NEW_TOKENS, sizeof(int32_t), &ignored);
        first->kept_capacity = first->kept_tokens ? HG_SAMPLE_NEW_TOKENS : 0;
        return first->kept_tokens;
    }
    if (!request->transcription) return true;
    request->transcription->first_window =
        hg_arena_bytes(&request->arena, hg_speech_window_samples(subject->speech) * sizeof(float), &ignored);
    return request->transcription->first_window;
}

static hg_status make_sample(const hg_request *request, const hg_subject *subject, hg_sample **out, hg_error *err) {
    const hg_sequence *first = request->sequences;
    const hg_transcription *transcription = request->transcription;
    if (request->sequence_count)
        return hg_sample_from_generation(subject, first->prompt, first->prompt_count, first->kept_tokens,
                                         hg_min(first->generated_count, first->kept_capacity), out, err);
    if (request->passage_count) return hg_sample_from_passage(subject, request->passages, out, err);
    if (transcription)
        return hg_sample_from_sound(subject, transcription->first_window, transcription->first_window_count, out, err);
    return hg_sample_from_tensors(subject, request->job.inputs, out, err);
}

hg_sample *hg_live_sample(const hg_request *request, const hg_subject *subject) {
    hg_sample *sample;
    hg_error ignored;
    return make_sample(request, subject, &sample, &ignored) == HG_OK ? sample : NULL;
}

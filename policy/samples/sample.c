#include "policy/samples/sample.h"

#include <math.h>
#include <openssl/sha.h>
#include <stdio.h>

#include "models/speech/trial.h"

enum { SHORTEST_AUDIO_PARTS = 5 }; /* of a second */

hg_fingerprint_text hg_fingerprint_format(const hg_fingerprint *fingerprint) {
    hg_fingerprint_text out;
    for (size_t i = 0; i < sizeof *fingerprint; i++) snprintf(out.text + 2 * i, 3, "%02x", fingerprint->bytes[i]);
    return out;
}

void hg_fingerprint_add(hg_fingerprint *fingerprint, const void *data, size_t bytes) {
    hg_fingerprint pair[2] = {*fingerprint};
    SHA256(data, bytes, pair[1].bytes);
    SHA256(pair->bytes, sizeof pair, fingerprint->bytes);
}

static void *keep(hg_sample *sample, const void *data, size_t bytes, hg_error *err) {
    void *copy = hg_arena_bytes(&sample->arena, bytes, err);
    if (!copy || !bytes) return copy;
    hg_fingerprint_add(&sample->fingerprint, data, bytes);
    return memcpy(copy, data, bytes);
}

/* Takes the draft. */
static hg_status finish(hg_sample *draft, hg_status status, hg_sample **out, hg_error *err) {
    *out = status == HG_OK ? hg_arena_bytes(&draft->arena, sizeof **out, err) : NULL;
    if (*out) {
        **out = *draft;
        return HG_OK;
    }
    hg_arena_fini(&draft->arena);
    return status == HG_OK ? HG_NO_MEMORY : status;
}

void hg_sample_destroy(hg_sample *sample) {
    if (!sample) return;
    hg_arena arena = sample->arena; /* which holds the sample itself */
    hg_arena_fini(&arena);
}

static bool is_finite(const hg_tensor *tensor) {
    const int64_t count = hg_type_is_float(tensor->type) ? hg_shape_elements(&tensor->shape) : 0;
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(hg_tensor_value(tensor, i))) return false;
    return true;
}

static hg_status keep_tensors(hg_sample *sample, const hg_model *model, const hg_tensor *inputs, hg_error *err) {
    HG_TRY(hg_model_check_inputs(model, inputs, err));
    size_t count;
    const hg_port *ports = hg_model_inputs(model, &count);
    hg_tensor *copies = hg_arena_array(&sample->arena, count, sizeof *copies, err);
    if (!copies) return HG_NO_MEMORY;
    for (size_t i = 0; i < count; i++) {
        if (!is_finite(&inputs[i])) return hg_fail(err, HG_INVALID, "input %s has NaN or infinity", ports[i].name);
        copies[i] = inputs[i];
        hg_fingerprint_add(&sample->fingerprint, inputs[i].shape.dims, inputs[i].shape.rank * sizeof(int64_t));
        copies[i].data = keep(sample, inputs[i].data, hg_tensor_bytes(&inputs[i]), err);
        if (!copies[i].data) return HG_NO_MEMORY;
    }
    sample->inputs = copies;
    return HG_OK;
}

hg_status hg_sample_from_tensors(const hg_subject *subject, const hg_tensor *inputs, hg_sample **out, hg_error *err) {
    hg_sample draft = {.arena.budget = subject->memory};
    const hg_status status =
        hg_subject_kind_of(subject) == HG_SUBJECT_TENSORS
            ? keep_tensors(&draft, subject->model, inputs, err)
            : hg_fail(err, HG_UNSUPPORTED, "this model's samples are %s", subject->text ? "text" : "recordings");
    return finish(&draft, status, out, err);
}

static hg_status keep_tokens(hg_sample *sample, const hg_text_model *text, const hg_passage *passage, hg_error *err) {
    if (!passage->count || passage->count > text->context_tokens)
        return hg_fail(err, HG_INVALID, "it has %zu tokens, and the model takes 1 to %zu", passage->count,
                       text->context_tokens);
    for (size_t i = 0; i < passage->count; i++)
        if (passage->tokens[i] < 0 || (size_t)passage->tokens[i] >= text->token_count)
            return hg_fail(err, HG_INVALID, "the model has no token %d", passage->tokens[i]);
    sample->token_count = passage->count;
    sample->tokens = keep(sample, passage->tokens, passage->count * sizeof *passage->tokens, err);
    if (passage->type_ids) sample->type_ids = keep(sample, passage->type_ids, passage->count, err);
    return sample->tokens && (sample->type_ids || !passage->type_ids) ? HG_OK : HG_NO_MEMORY;
}

hg_status hg_sample_from_generation(const hg_subject *subject, const int32_t *prompt, size_t prompt_count,
                                    const int32_t *generated, size_t generated_count, hg_sample **out, hg_error *err) {
    *out = NULL;
    if (hg_subject_kind_of(subject) != HG_SUBJECT_DECODER)
        return hg_fail(err, HG_UNSUPPORTED, "this model generates no text");
    if (!prompt_count) return hg_fail(err, HG_INVALID, "the prompt is empty");
    hg_sample draft = {.arena.budget = subject->memory, .prompt_count = hg_min(prompt_count, HG_SAMPLE_PROMPT_TOKENS)};
    int32_t tokens[HG_SAMPLE_PROMPT_TOKENS + HG_SAMPLE_NEW_TOKENS];
    size_t count = draft.prompt_count;
    memcpy(tokens, prompt + prompt_count - count, count * sizeof *tokens);
    /* Attention leans on a sequence's first token. */
    tokens[0] = prompt[0];
    for (int64_t i = 0; i < hg_min(generated_count, HG_SAMPLE_NEW_TOKENS); i++) tokens[count++] = generated[i];
    return finish(&draft, keep_tokens(&draft, subject->text, &(hg_passage){tokens, .count = count}, err), out, err);
}

hg_status hg_sample_from_passage(const hg_subject *subject, const hg_passage *passage, hg_sample **out, hg_error *err) {
    hg_sample draft = {.arena.budget = subject->memory};
    const hg_status status = hg_subject_kind_of(subject) == HG_SUBJECT_ENCODER
                                 ? keep_tokens(&draft, subject->text, passage, err)
                                 : hg_fail(err, HG_UNSUPPORTED, "this model neither embeds nor scores text");
    return finish(&draft, status, out, err);
}

static hg_status keep_sound(hg_sample *sample, const hg_subject *subject, const float *samples, size_t count,
                            hg_arena *scratch, hg_error *err) {
    if (!subject->speech) return hg_fail(err, HG_UNSUPPORTED, "this model takes no recordings");
    if (count < (size_t)hg_speech_sample_rate(subject->speech) / SHORTEST_AUDIO_PARTS)
        return hg_fail(err, HG_NOT_FOUND, "the recording is under a fifth of a second");
    count = hg_min(count, hg_speech_trial_samples(subject->speech));
    if (hg_subject_kind_of(subject) == HG_SUBJECT_TENSORS) {
        hg_tensor inputs[2];
        HG_TRY(hg_ctc_make_inputs(subject->speech, samples, count, scratch, inputs, err));
        return keep_tensors(sample, subject->model, inputs, err);
    }
    if (!is_finite(&(hg_tensor){HG_F32, {1, {(int64_t)count}}, (float *)samples}))
        return hg_fail(err, HG_INVALID, "the recording has NaN or infinity");
    sample->audio_count = count;
    sample->audio = keep(sample, samples, count * sizeof *samples, err);
    return sample->audio ? HG_OK : HG_NO_MEMORY;
}

hg_status hg_sample_from_sound(const hg_subject *subject, const float *samples, size_t count, hg_sample **out,
                               hg_error *err) {
    hg_sample draft = {.arena.budget = subject->memory};
    hg_arena scratch = {.budget = subject->memory};
    const hg_status status = keep_sound(&draft, subject, samples, count, &scratch, err);
    hg_arena_fini(&scratch);
    return finish(&draft, status, out, err);
}

bool hg_sample_set_add(hg_sample_set *set, hg_sample *sample) {
    size_t at = 0;
    int order = 1;
    while (at < set->count &&
           (order = memcmp(&sample->fingerprint, &set->items[at]->fingerprint, sizeof(hg_fingerprint))) > 0)
        at++;
    if (order == 0 || set->count == HG_MAX_SAMPLES ||
        set->bytes + sample->arena.held_bytes > (size_t)HG_MAX_SAMPLE_MIB << 20) {
        hg_sample_destroy(sample);
        return false;
    }
    for (size_t i = set->count++; i > at; i--) set->items[i] = set->items[i - 1];
    set->items[at] = sample;
    set->bytes += sample->arena.held_bytes;
    return true;
}

hg_fingerprint hg_sample_set_fingerprint(const hg_sample_set *set) {
    hg_fingerprint fingerprint = {0};
    for (size_t i = 0; i < set->count; i++)
        hg_fingerprint_add(&fingerprint, &set->items[i]->fingerprint, sizeof fingerprint);
    return fingerprint;
}

void hg_sample_set_fini(hg_sample_set *set) {
    while (set->count) hg_sample_destroy(set->items[--set->count]);
    set->bytes = 0;
}

/* Unlabelled inputs on which a model's error is measured. A sample is read-only and owns a copy of all that it holds,
 * so it may outlive the request that it came from, and pass to another thread. */
#pragma once

#include "policy/samples/subject.h"

enum {
    HG_SAMPLE_PROMPT_TOKENS = 384, /* of a decoder's, at most */
    HG_SAMPLE_NEW_TOKENS = 128,
};

typedef struct {
    uint8_t bytes[32];
} hg_fingerprint;

typedef struct {
    char text[2 * sizeof(hg_fingerprint) + 1];
} hg_fingerprint_text;

hg_fingerprint_text hg_fingerprint_format(const hg_fingerprint *fingerprint);
/* It becomes the SHA-256 of itself and of the bytes' own. */
void hg_fingerprint_add(hg_fingerprint *fingerprint, const void *data, size_t bytes);

typedef struct {
    hg_arena arena;
    char origin[96];            /* the name of its file, or empty */
    hg_fingerprint fingerprint; /* SHA-256 of what it holds */
    const hg_tensor *inputs;    /* a tensor model's, or a CTC model's */
    const int32_t *tokens;      /* a text model's */
    const uint8_t *type_ids;    /* or NULL */
    size_t token_count;
    size_t prompt_count; /* a decoder's first tokens, which run as a prompt. The rest run as if it had generated them */
    const float *audio;  /* Whisper's: one window at most */
    size_t audio_count;
} hg_sample;

/* Each fails with HG_UNSUPPORTED if the subject is not measured on such inputs, as a text model is not on tensors, and
 * with HG_INVALID if the model does not take them, or a number in them is not finite. */
HG_MUST_CHECK hg_status hg_sample_from_tensors(const hg_subject *subject, const hg_tensor *inputs, hg_sample **out,
                                               hg_error *err);
/* Of a long prompt it keeps the first token and the last ones, and of the generated tokens, which may be none, the
 * first ones. */
HG_MUST_CHECK hg_status hg_sample_from_generation(const hg_subject *subject, const int32_t *prompt, size_t prompt_count,
                                                  const int32_t *generated, size_t generated_count, hg_sample **out,
                                                  hg_error *err);
/* The passage's `out` is not used. */
HG_MUST_CHECK hg_status hg_sample_from_passage(const hg_subject *subject, const hg_passage *passage, hg_sample **out,
                                               hg_error *err);
/* Mono, at the model's rate. It keeps one window at most. HG_NOT_FOUND if there is under a fifth of a second. */
HG_MUST_CHECK hg_status hg_sample_from_sound(const hg_subject *subject, const float *samples, size_t count,
                                             hg_sample **out, hg_error *err);
void hg_sample_destroy(hg_sample *sample);

enum { HG_MAX_SAMPLES = 128, HG_MAX_SAMPLE_MIB = 256 };

/* Distinct samples, in the order of their fingerprints: as good as shuffled, and the same however they came. Empty when
 * zeroed. */
typedef struct {
    hg_sample *items[HG_MAX_SAMPLES];
    size_t count, bytes;
} hg_sample_set;

/* Takes the sample. False, and it is destroyed, if the set has it already or has no room. */
bool hg_sample_set_add(hg_sample_set *set, hg_sample *sample);
hg_fingerprint hg_sample_set_fingerprint(const hg_sample_set *set);
void hg_sample_set_fini(hg_sample_set *set);

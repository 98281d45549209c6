/* Runs samples through one engine, by the ways that serve requests: tokens go through the real cache, in their phase.
 * An engine is always fed the exact model's tokens, so that one slip does not change the rest. One thread at a time. */
#pragma once

#include "policy/error/evidence.h"
#include "policy/samples/sample.h"

typedef struct hg_tester hg_tester;
/* The exact model's answer to one sample. A row of logits takes a few kilobytes, and tensors are kept whole. */
typedef struct hg_reference hg_reference;

/* The subject and the engine outlive it. */
HG_MUST_CHECK hg_status hg_tester_create(const hg_subject *subject, hg_engine *engine, hg_tester **out, hg_error *err);
void hg_tester_destroy(hg_tester *tester);

/* For the exact engine. The result is in `arena`. HG_INVALID or HG_UNSUPPORTED if the sample is of no use: the model
 * refuses it, or answers with NaN. */
HG_MUST_CHECK hg_status hg_tester_record(hg_tester *tester, const hg_sample *sample, hg_arena *arena,
                                         const hg_reference **out, hg_error *err);
/* An engine that refuses a sample which the exact one took has an infinite error. */
HG_MUST_CHECK hg_status hg_tester_compare(hg_tester *tester, const hg_sample *sample, const hg_reference *reference,
                                          hg_deviation *out, hg_error *err);
/* Adds each device's time since the last such call. */
void hg_tester_take_busy(hg_tester *tester, uint64_t busy_ns[HG_MAX_DEVICES]);

/* How many tokens Whisper's decoder was fed, or 0 for another model. */
size_t hg_reference_token_count(const hg_reference *reference);

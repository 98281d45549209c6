#include "tests/models/speech/whisper/listener.h"

#include <math.h>

#include "gemm/cpu/device.h"

const int32_t *listener_tokens(void) {
    static int32_t tokens[TOKENS];
    for (int i = 0; i < TOKENS; i++) tokens[i] = 2 + (i * i * 31 + i * 7) % 270;
    return tokens;
}

const float *listener_audio(void) {
    static float samples[WINDOW];
    for (int64_t at = samples[1] == 0 ? 0 : WINDOW; at < WINDOW; at++) {
        const double noise = (double)((at * at * 7 + at * 13) % 1009) / 1009 - 0.5;
        samples[at] = (float)(0.3 * sin((double)at * (0.05 + (double)at * 6e-5)) + 0.01 * noise);
    }
    return samples;
}

void listener_write(const char *folder, const char *config, hg_type type) {
    test_checkpoint_write(folder, &(test_checkpoint){"WhisperForConditionalGeneration", config, .type = type});
}

hg_status listener_load(listener *l, const char *folder, hg_precision precision) {
    *l = (listener){.budget.limit_bytes = 1 << 30, .devices.count = 1};
    for (size_t i = 0; i < HG_COUNT(l->layers); i++) l->layers[i].precision = precision;
    HG_TRY(hg_cpu_open(&(hg_cpu_options){.threads = 1, .budget = &l->budget}, l->devices.devices, &l->err));
    return hg_model_load(folder, &l->budget, &l->model, &l->err);
}

hg_status listener_place(listener *l) {
    static const hg_alignment_head heads[ALIGNMENT_HEADS] = {{1, 3}, {0, 0}, {1, 1}};
    HG_TRY(hg_engine_create(l->model, &(hg_plan){.layers = l->layers}, &l->devices, &l->engine, &l->err));
    HG_TRY(hg_whisper_create(l->engine, SLOTS, heads, ALIGNMENT_HEADS, &l->whisper, &l->err));
    return hg_whisper_resize(l->whisper, SLOTS, &l->err);
}

void listener_open(listener *l, const char *folder, hg_precision precision) {
    expect_ok(listener_load(l, folder, precision), &l->err);
    expect_ok(listener_place(l), &l->err);
}

void listener_close(listener *l) {
    hg_whisper_destroy(l->whisper);
    hg_engine_destroy(l->engine);
    hg_model_destroy(l->model);
    if (l->devices.devices[0]) l->devices.devices[0]->ops->destroy(l->devices.devices[0]);
    assert_int_equal(hg_memory_used_bytes(&l->budget), 0);
}

hg_status listener_hear(listener *l, size_t slot, size_t count, hearing *out) {
    hg_forward_result result;
    HG_TRY(hg_whisper_encode(l->whisper, &(hg_whisper_window){slot, listener_audio(), count, true}, &result, &l->err));
    const hg_whisper_piece piece = {slot, listener_tokens(), TOKENS, 0, TOKENS, out->shares[0][0]};
    HG_TRY(hg_whisper_decode(l->whisper, &piece, 1, &result, &l->err));
    memcpy(out->logits, result.rows, sizeof out->logits);
    return HG_OK;
}

/* Plans that place decoding apart, and engines that share their weights. */
#include "tests/models/text/forward/transformer.h"

enum { PROMPT = 21, TOKENS = 40, MOST_LAYERS = 32 };

static void open_phased(transformer *t, const char *folder, hg_precision prefill, hg_precision decode) {
    static hg_placement decode_layers[MOST_LAYERS];
    const scratch_path path = scratch_join(folder, "model.onnx");
    transformer_write(path.text, &llama_form);
    expect_ok(transformer_load(t, path.text, prefill), &t->err);
    for (size_t i = 0; i < MOST_LAYERS; i++) decode_layers[i].precision = decode;
    t->decode_layers = decode_layers;
    expect_ok(transformer_place(t), &t->err);
}

static hg_piece decoded(const sample *s, int32_t first, int32_t count) {
    hg_piece piece = sample_piece(s, first, count, count);
    piece.phase = HG_PHASE_DECODE;
    return piece;
}

static void each_phase_has_the_bits_of_its_own_precision(void **state) {
    const hg_precision precisions[HG_PHASE_COUNT] = {HG_PRECISION_W8, HG_PRECISION_W4};
    const sample s = sample_make(0, TOKENS);
    transformer both;
    open_phased(&both, *state, precisions[0], precisions[1]);
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT; phase++) {
        transformer uniform;
        transformer_open(&uniform, *state, &llama_form, precisions[phase]);
        hg_piece piece = sample_piece(&s, 0, TOKENS, TOKENS);
        piece.phase = phase;
        assert_memory_equal(transformer_run(&both, &piece, 1), transformer_run(&uniform, &piece, 1),
                            sizeof(float[TOKENS][VOCABULARY]));
        transformer_close(&uniform);
    }
    transformer_close(&both);
}

/* The cache is f32 here, since the prompt's attentions are. */
static void a_prompt_in_the_same_run_changes_no_bit(void **state) {
    transformer t;
    open_phased(&t, *state, HG_PRECISION_F32, HG_PRECISION_W4);
    const sample a = sample_make(0, TOKENS), b = sample_make(1, TOKENS);
    const float *prompt_b = transformer_run(&t, (hg_piece[]){sample_piece(&b, 0, TOKENS, TOKENS)}, 1);
    transformer_run(&t, (hg_piece[]){sample_piece(&a, 0, PROMPT, 0)}, 1);
    const float *rest_a = transformer_run(&t, (hg_piece[]){decoded(&a, PROMPT, TOKENS - PROMPT)}, 1);
    const double error = rows_error(rest_a, transformer_dense(&t, &a) + (ptrdiff_t)PROMPT * VOCABULARY, VOCABULARY);
    assert_true(error > 1e-3 && error < 0.5);
    for (int32_t i = 0; i < TOKENS - PROMPT; i++) {
        const int32_t wanted = i % 3 != 0, place = i % 2;
        hg_piece pieces[2];
        pieces[place] = decoded(&a, PROMPT + i, 1);
        pieces[!place] = sample_piece(&b, 2 * i, 2, wanted);
        const float(*rows)[VOCABULARY] = (const void *)transformer_run(&t, pieces, 2);
        assert_memory_equal(rows[place * wanted], rest_a + (ptrdiff_t)i * VOCABULARY, sizeof *rows);
        if (wanted) assert_memory_equal(rows[!place], prompt_b + (ptrdiff_t)(2 * i + 1) * VOCABULARY, sizeof *rows);
    }
    transformer_close(&t);
}

static void only_a_decoder_has_phases(void **state) {
    transformer t;
    transformer_open(&t, *state, &bert_form, HG_PRECISION_F32);
    hg_engine *engine;
    const hg_plan plan = {.layers = t.layers, .decode_layers = t.layers};
    expect_error(hg_engine_create(t.model, &plan, &t.devices, &engine, &t.err), HG_INVALID, &t.err, "decoding apart");
    transformer_close(&t);
}

static void engines_share_all_that_they_place_alike(void **state) {
    transformer t;
    transformer_open(&t, *state, &gpt_form, HG_PRECISION_W8);
    const sample s = sample_make(0, TOKENS);
    const hg_piece piece = sample_piece(&s, 0, TOKENS, 1);
    const float *before = transformer_run(&t, &piece, 1);
    hg_placement changed[MOST_LAYERS];
    memcpy(changed, t.layers, sizeof changed);
    changed[0].precision = HG_PRECISION_BF16;
    hg_engine *second;
    expect_ok(hg_engine_create(t.model, &(hg_plan){.layers = t.layers, .decode_layers = changed}, &t.devices, &second,
                               &t.err),
              &t.err);
    size_t count;
    hg_model_layers(t.model, &count);
    for (size_t i = 0; i < count; i++) {
        const hg_packed *held = hg_engine_packed(t.engine, HG_PHASE_DECODE, i);
        assert_ptr_equal(hg_engine_packed(second, HG_PHASE_PREFILL, i), held);
        assert_int_equal(hg_engine_packed(second, HG_PHASE_DECODE, i) == held, i != 0);
    }
    assert_int_equal(hg_engine_resident_bytes(second, 0),
                     hg_engine_resident_bytes(t.engine, 0) + hg_engine_packed(second, HG_PHASE_DECODE, 0)->bytes);

    hg_forward_destroy(t.forward);
    hg_engine_destroy(t.engine);
    expect_ok(transformer_place(&t), &t.err);
    hg_engine_destroy(second);
    assert_memory_equal(transformer_run(&t, &piece, 1), before, sizeof(float[VOCABULARY]));
    transformer_close(&t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(each_phase_has_the_bits_of_its_own_precision),
        scratch_test(a_prompt_in_the_same_run_changes_no_bit),
        scratch_test(only_a_decoder_has_phases),
        scratch_test(engines_share_all_that_they_place_alike),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include <sys/mman.h>
#include <unistd.h>

#include "gemm/check/record.h"
#include "gemm/cpu/device.h"
#include "gemm/cpu/gemm/layer.h"
#include "models/text/forward/pages.h"
#include "tests/models/text/forward/transformer.h"

static const transformer_form *const decoders[] = {
    &llama_form,
    &gpt_form,
    &(transformer_form){HG_SEQUENCES_DECODER, true, 2, 1, 20, 5, .is_interleaved = true, .weight_type = "FP16"},
    &(transformer_form){HG_SEQUENCES_DECODER, true, 1, 2, .pairs = 8, .scales_after_turning = true,
                        .picks_nothing = true, .weight_type = "FP32"},
};

static const transformer_form *const encoders[] = {
    &bert_form,
    &classifier_form,
    &(transformer_form){HG_SEQUENCES_ENCODER, false, 2, 2, .pairs = 4, .weight_type = "FP32"},
    &(transformer_form){HG_SEQUENCES_ENCODER, true, 2, 2, .pairs = 8, .weight_type = "BF16"},
};

static const hg_precision precisions[] = {HG_PRECISION_F32, HG_PRECISION_BF16, HG_PRECISION_INT8, HG_PRECISION_W8,
                                          HG_PRECISION_W4};

static void expect_same_rows(const float *actual, const float *expected, int64_t first, int64_t count, int64_t width) {
    assert_memory_equal(actual, expected + first * width, count * width * sizeof *actual);
}

static void traits_come_from_the_graph(void **state) {
    const transformer_form *const forms[] = {&llama_form, &bert_form, &classifier_form, encoders[3]};
    const int64_t widths[] = {VOCABULARY, WIDTH, LABELS, WIDTH};
    for (size_t i = 0; i < HG_COUNT(forms); i++) {
        transformer t;
        transformer_open(&t, *state, forms[i], HG_PRECISION_F32);
        const hg_sequence_traits *traits = hg_model_sequence_traits(t.model);
        assert_int_equal(traits->kind, forms[i]->kind);
        assert_int_equal(traits->row_width, widths[i]);
        assert_int_equal(traits->token_count, VOCABULARY);
        transformer_close(&t);
    }
}

static void a_decoder_agrees_with_its_dense_graph(void **state) {
    for (size_t i = 0; i < HG_COUNT(decoders); i++) {
        transformer t;
        transformer_open(&t, *state, decoders[i], HG_PRECISION_F32);
        const sample s = sample_make(0, MAX_TOKENS);
        const hg_piece whole = sample_piece(&s, 0, s.count, s.count);
        const int64_t count = (int64_t)s.count * VOCABULARY;
        assert_true(rows_error(transformer_run(&t, &whole, 1), transformer_dense(&t, &s), count) < 1e-5);
        transformer_close(&t);
    }
}

static int32_t draw(uint32_t *state, int32_t limit) {
    *state = *state * 1664525 + 1013904223;
    return (int32_t)(*state >> 8) % limit;
}

/* Four sequences advance by random amounts, in a random order, in pages that they did not have when they ran alone. */
static void expect_any_cutting_to_agree(transformer *t, uint32_t seed) {
    enum { COUNT = 4 };
    sample samples[COUNT];
    const float *alone[COUNT];
    int32_t done[COUNT] = {0};
    for (int i = 0; i < COUNT; i++) {
        samples[i] = sample_make(i, MAX_TOKENS - 13 * i);
        hg_piece whole = sample_piece(&samples[i], 0, samples[i].count, samples[i].count);
        whole.pages = (int32_t[]){0, 1, 2, 3, 4};
        alone[i] = transformer_run(t, &whole, 1);
    }
    while (done[0] < samples[0].count) {
        hg_piece pieces[COUNT];
        int owners[COUNT], count = 0;
        for (int n = 0, i = draw(&seed, COUNT); n < COUNT; n++, i = (i + 1) % COUNT) {
            const int32_t asked = draw(&seed, 2) ? 1 : draw(&seed, 24);
            const int32_t tokens = (int32_t)hg_min(asked, samples[i].count - done[i]);
            if (tokens == 0) continue;
            owners[count] = i;
            pieces[count++] = sample_piece(&samples[i], done[i], tokens, draw(&seed, tokens + 1));
            done[i] += tokens;
        }
        const float *rows = transformer_run(t, pieces, count);
        for (int p = 0; p < count; rows += (ptrdiff_t)pieces[p++].wanted_count * VOCABULARY)
            expect_same_rows(rows, alone[owners[p]], done[owners[p]] - pieces[p].wanted_count, pieces[p].wanted_count,
                             VOCABULARY);
    }
}

static void neither_cuts_nor_neighbours_nor_pages_change_a_bit(void **state) {
    for (size_t i = 0; i < HG_COUNT(decoders) * HG_COUNT(precisions); i++) {
        transformer t;
        transformer_open(&t, *state, decoders[i % HG_COUNT(decoders)], precisions[i / HG_COUNT(decoders)]);
        expect_any_cutting_to_agree(&t, (uint32_t)i);
        transformer_close(&t);
    }
}

static void a_prefix_is_shared_and_outlives_trimming(void **state) {
    transformer t;
    transformer_open(&t, *state, &llama_form, HG_PRECISION_W8);
    sample first = sample_make(0, 50), second = sample_make(1, 45);
    memcpy(second.tokens, first.tokens, 32 * sizeof *first.tokens);
    const float *expected =
        transformer_run(&t, (hg_piece[]){sample_piece(&first, 0, 50, 1), sample_piece(&second, 0, 45, 1)}, 2);
    first.pages[0] = second.pages[0] = 0;
    first.pages[1] = second.pages[1] = 1;
    transformer_run(&t, (hg_piece[]){sample_piece(&first, 0, 32, 0)}, 1);
    hg_forward_trim(t.forward);
    expect_ok(hg_forward_resize(t.forward, 2, &t.err), &t.err);
    expect_ok(hg_forward_resize(t.forward, MAX_PAGES, &t.err), &t.err);
    const hg_piece rests[] = {sample_piece(&first, 32, 18, 1), sample_piece(&second, 32, 13, 1)};
    expect_same_rows(transformer_run(&t, rests, 2), expected, 0, 2, VOCABULARY);
    transformer_close(&t);
}

static void expect_passages_apart(transformer *t, const int32_t *counts, double error_limit) {
    const hg_sequence_traits *traits = hg_model_sequence_traits(t->model);
    sample samples[4];
    hg_piece pieces[4];
    for (int i = 0; i < 4; i++) {
        samples[i] = sample_make(i, counts[i]);
        pieces[i] = sample_piece(&samples[i], 0, counts[i], traits->kind == HG_SEQUENCES_ENCODER ? counts[i] : 1);
        pieces[i].pages = NULL;
    }
    const float *rows = transformer_run(t, pieces, 4);
    for (int i = 0; i < 4; rows += pieces[i++].wanted_count * traits->row_width) {
        const int32_t wanted = pieces[i].wanted_count;
        assert_true(rows_error(rows, transformer_dense(t, &samples[i]), wanted * traits->row_width) < error_limit);
        expect_same_rows(transformer_run(t, &pieces[i], 1), rows, 0, wanted, traits->row_width);
        hg_piece last = pieces[i];
        last.wanted_count = 1;
        expect_same_rows(transformer_run(t, &last, 1), rows, wanted - 1, 1, traits->row_width);
    }
}

static void passages_agree_with_the_dense_graph_and_with_themselves_alone(void **state) {
    for (size_t i = 0; i < 2 * HG_COUNT(encoders); i++) {
        transformer t;
        transformer_open(&t, *state, encoders[i / 2], i % 2 ? HG_PRECISION_W8 : HG_PRECISION_F32);
        expect_passages_apart(&t, (int32_t[]){17, 1, MAX_TOKENS, 33}, i % 2 ? 0.1 : 1e-5);
        expect_passages_apart(&t, (int32_t[]){1, 1, 1, 1}, i % 2 ? 0.1 : 1e-5);
        transformer_close(&t);
    }
}

/* Of each layer in turn. Some of an encoder's write over their residuals, and then earlier ones run again too. */
static void a_checked_pass_outlives_a_flipped_weight(void **state) {
    for (int is_encoder = 0; is_encoder < 2; is_encoder++) {
        transformer t;
        hg_checks checks = {0};
        transformer_open(&t, *state, is_encoder ? &bert_form : &gpt_form, HG_PRECISION_F32);
        const sample s = sample_make(0, 30);
        const hg_piece piece = sample_piece(&s, 0, s.count, s.count);
        const float *expected = transformer_run(&t, &piece, 1);
        hg_forward_destroy(t.forward), hg_engine_destroy(t.engine);
        hg_cpu_set_checks(t.devices.devices[0], &checks);
        expect_ok(transformer_place(&t), &t.err);
        transformer_run(&t, &piece, 1);
        const uint64_t steps = checks.steps;
        size_t count, flips = 0;
        hg_model_layers(t.model, &count);
        for (size_t i = 0; i < count; i++) {
            const hg_packed_layer *layer = (const hg_packed_layer *)hg_engine_packed(t.engine, HG_PHASE_PREFILL, i);
            if (!layer) continue;
            layer->panels[3] ^= 0x40, flips++;
            expect_same_rows(transformer_run(&t, &piece, 1), expected, 0, s.count, is_encoder ? WIDTH : VOCABULARY);
        }
        assert_int_equal(checks.faults, flips);
        assert_int_equal(checks.steps > (flips + 1) * steps, is_encoder);
        transformer_close(&t);
    }
}

/* "norm gemm:3", where 3 is the rows of a layer. */
static void expect_steps(transformer *t, hg_piece piece, const char *expected) {
    hg_step_report *reports;
    size_t count;
    expect_ok(hg_forward_profile(t->forward, &piece, 1, 1, &t->arena, &reports, &count, &t->err), &t->err);
    char text[1024] = "", *end = text;
    for (size_t i = 0; i < count; i++) {
        end += sprintf(end, "%s%s", i ? " " : "", reports[i].kind);
        if (reports[i].is_layer) end += sprintf(end, ":%d", (int)reports[i].m);
    }
    assert_string_equal(text, expected);
}

static void only_wanted_tokens_pass_the_last_attention(void **state) {
    transformer_form form = llama_form;
    form.layers = 1;
    transformer t;
    transformer_open(&t, *state, &form, HG_PRECISION_F32);
    const sample s = sample_make(0, 10);
    expect_steps(&t, sample_piece(&s, 0, 9, 0), "gather norm gemm:9 map map attention:9");
    expect_steps(&t, sample_piece(&s, 0, 9, 2),
                 "gather norm gemm:9 map map attention:9 gather gather gemm:2 norm gemm:2 map gemm:2 norm gemm:2");
    expect_steps(&t, sample_piece(&s, 9, 1, 1),
                 "gather norm gemm:1 map map attention:1 gemm:1 norm gemm:1 map gemm:1 norm gemm:1");
    transformer_close(&t);
}

static void a_gate_is_part_of_its_layer_where_the_device_can(void **state) {
    transformer_form form = llama_form;
    form.layers = 1;
    transformer gated, plain;
    transformer_open(&gated, *state, &form, HG_PRECISION_W8);
    transformer_open(&plain, *state, &form, HG_PRECISION_F32);
    const sample s = sample_make(0, 10);
    const hg_piece whole = sample_piece(&s, 0, 10, 10);
    expect_steps(&gated, whole, "gather norm gemm:10 map map attention:10 gemm:10 norm gemm:10 gemm:10 norm gemm:10");
    assert_true(rows_error(transformer_run(&gated, &whole, 1), transformer_dense(&plain, &s), 10 * VOCABULARY) < 0.05);
    transformer_close(&gated);
    transformer_close(&plain);
}

static size_t engine_bytes(const char *folder, bool is_tied, hg_precision precision) {
    transformer_form form = llama_form;
    form.is_tied = is_tied;
    transformer t;
    transformer_open(&t, folder, &form, precision);
    const size_t bytes = hg_engine_resident_bytes(t.engine, 0);
    const hg_engine_size guess = hg_engine_estimate(t.model, hg_engine_plan(t.engine));
    assert_in_range(guess.host_bytes, bytes * 2 / 3, bytes);
    assert_in_range(guess.peak_host_bytes, guess.host_bytes + 1, guess.host_bytes + 2 * sizeof(uint16_t[192][WIDTH]));
    transformer_close(&t);
    return bytes;
}

static void a_table_is_held_once_and_in_its_own_type(void **state) {
    for (size_t i = 0; i < HG_COUNT(precisions); i++) {
        const size_t saved = engine_bytes(*state, false, precisions[i]) - engine_bytes(*state, true, precisions[i]);
        /* The untied head is FP32 in its file, and under f32 stays so. */
        assert_int_equal(saved, sizeof(uint16_t[VOCABULARY][WIDTH]) * (precisions[i] == HG_PRECISION_F32 ? 2 : 1));
    }
}

static void pages_are_charged_as_they_become_usable(void **state) {
    size_t sizes[2][HG_MAX_DEVICES];
    for (int is_narrow = 0; is_narrow < 2; is_narrow++) {
        transformer t;
        transformer_open(&t, *state, &gpt_form, is_narrow ? HG_PRECISION_W8 : HG_PRECISION_F32);
        hg_forward_page_bytes(t.engine, sizes[is_narrow]);
        const size_t page = sizes[is_narrow][0], least = sizeof(float[2][2][HG_PAGE_TOKENS][WIDTH]) >> is_narrow;
        assert_in_range(page, least, least + least / 2 + 4096);
        const size_t full = hg_memory_used_bytes(&t.budget);
        expect_ok(hg_forward_resize(t.forward, 3, &t.err), &t.err);
        assert_int_equal(hg_memory_used_bytes(&t.budget), full - (MAX_PAGES - 3) * page);
        t.budget.limit_bytes = full - 1;
        expect_error(hg_forward_resize(t.forward, MAX_PAGES, &t.err), HG_NO_MEMORY, &t.err, "memory");
        expect_ok(hg_forward_resize(t.forward, MAX_PAGES - 1, &t.err), &t.err);
        transformer_close(&t);
    }
}

static size_t backed_bytes(const hg_page_store *store) {
    static unsigned char flags[16 << 10];
    const size_t unit = (size_t)sysconf(_SC_PAGESIZE), bytes = store->page_bytes * store->max_pages;
    assert_int_equal(mincore(store->data, bytes, flags), 0);
    size_t backed = 0;
    for (size_t i = 0; i < bytes / unit; i++) backed += (flags[i] & 1) * unit;
    return backed;
}

static void pages_are_backed_only_while_they_are_used(void **state) {
    (void)state;
    enum { MIB = 1 << 20 };
    hg_page_store store;
    hg_error err;
    expect_ok(hg_page_store_init(&store, NULL, MIB, 64, &err), &err);
    expect_ok(hg_page_store_resize(&store, 32, &err), &err);
    assert_int_equal(backed_bytes(&store), 0);
    memset(store.data, 7, (size_t)9 * MIB);
    expect_ok(hg_page_store_resize(&store, 3, &err), &err);
    assert_int_equal(backed_bytes(&store), 3 * MIB);
    assert_int_equal(store.data[3 * MIB - 1], 7);
    hg_page_store_fini(&store);
    expect_error(hg_page_store_init(&store, NULL, MIB, SIZE_MAX / 2, &err), HG_NO_MEMORY, &err, "memory");
}

static void bindings_stay_within_bounds(void **state) {
    transformer t;
    transformer_open(&t, *state, &gpt_form, HG_PRECISION_F32);
    const size_t empty = hg_memory_used_bytes(&t.budget);
    const sample s = sample_make(0, MAX_TOKENS);
    size_t early = 0;
    for (int32_t i = 0; i < 400; i++) {
        transformer_run(&t, (hg_piece[]){sample_piece(&s, 0, MAX_TOKENS - i % 40, 1 + i / 40)}, 1);
        if (i == 99) early = hg_memory_used_bytes(&t.budget) - empty;
    }
    assert_true(hg_memory_used_bytes(&t.budget) - empty < early + early / 4);
    hg_forward_trim(t.forward);
    assert_int_equal(hg_memory_used_bytes(&t.budget), empty);
    transformer_close(&t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(traits_come_from_the_graph),
        scratch_test(a_decoder_agrees_with_its_dense_graph),
        scratch_test(neither_cuts_nor_neighbours_nor_pages_change_a_bit),
        scratch_test(a_prefix_is_shared_and_outlives_trimming),
        scratch_test(passages_agree_with_the_dense_graph_and_with_themselves_alone),
        scratch_test(a_checked_pass_outlives_a_flipped_weight),
        scratch_test(only_wanted_tokens_pass_the_last_attention),
        scratch_test(a_gate_is_part_of_its_layer_where_the_device_can),
        scratch_test(a_table_is_held_once_and_in_its_own_type),
        scratch_test(pages_are_charged_as_they_become_usable),
        cmocka_unit_test(pages_are_backed_only_while_they_are_used),
        scratch_test(bindings_stay_within_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

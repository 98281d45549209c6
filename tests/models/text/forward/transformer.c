#include "tests/models/text/forward/transformer.h"

#include "gemm/cpu/device.h"
#include "models/graph/graph.h"
#include "tests/support/onnx_writer.h"
#include "tests/support/tensor_text.h"

const transformer_form llama_form = {HG_SEQUENCES_DECODER, true, 2, 2, .pairs = 8, .is_tied = true,
                                     .weight_type = "BF16"};
const transformer_form gpt_form = {HG_SEQUENCES_DECODER, true, 2, 4, .weight_type = "FP32"};
const transformer_form bert_form = {HG_SEQUENCES_ENCODER, false, 2, 4, .picks_nothing = true, .weight_type = "FP32"};
const transformer_form classifier_form = {HG_SEQUENCES_CLASSIFIER, false, 2, 4, .weight_type = "FP16"};

/* NOLINTBEGIN(clang-diagnostic-reserved-*): the linker chooses these names. */
hg_status __real_hg_onnx_read(const char *path, hg_graph *graph, hg_error *err);
hg_status __wrap_hg_onnx_read(const char *path, hg_graph *graph, hg_error *err) {
    graph->is_sequence_form = true;
    return __real_hg_onnx_read(path, graph, err);
}
/* NOLINTEND(clang-diagnostic-reserved-*) */

static void add_projection(test_onnx *model, const transformer_form *form, const char *name, const char *from,
                           int layer, int channels, int outputs) {
    test_onnx_add(model, "%s%d = MatMul(%s%d, Transpose(%s[%d,%d]~0.25))", name, layer, from, layer, form->weight_type,
                  outputs, channels);
}

static void add_attention(test_onnx *model, const transformer_form *form, int layer) {
    test_onnx_add(model, "n%1$d = RMSNormalization(x%1$d, FP32[64]~(0.5,1.5))", layer);
    for (const char *const *name = (const char *[]){"q", "k", "v", NULL}; *name; name++) {
        const int heads = **name == 'q' ? 4 : form->key_heads;
        add_projection(model, form, *name, "n", layer, WIDTH, 16 * heads);
        if (form->pairs && **name != 'v')
            test_onnx_add(model, "r%1$s%2$d = Rotary<heads=%3$d, interleaved=%4$d, scale=1.1>(%1$s%2$d, at, turning)",
                          *name, layer, heads, form->is_interleaved);
    }
    if (form->scales_after_turning) test_onnx_add(model, "srq%1$d = Mul(rq%1$d, 0.9)", layer);
    test_onnx_add(model,
                  "a%1$d = SelfAttention<heads=4, key_heads=%2$d, scale=0.25, causal=%3$d, window=%4$d>"
                  "(%5$s%6$sq%1$d, %6$sk%1$d, v%1$d, attention_mask)",
                  layer, form->key_heads, form->is_causal, form->window, form->scales_after_turning ? "s" : "",
                  form->pairs ? "r" : "");
}

static void add_block(test_onnx *model, const transformer_form *form, int layer) {
    add_attention(model, form, layer);
    const char *pick = layer + 1 < form->layers || form->picks_nothing ? "Identity"
                       : form->kind == HG_SEQUENCES_CLASSIFIER         ? "PickTokens<first=1>"
                                                                       : "PickTokens";
    test_onnx_add(model, "pa%1$d = %2$s(a%1$d); px%1$d = %2$s(x%1$d)", layer, pick);
    add_projection(model, form, "o", "pa", layer, WIDTH, WIDTH);
    test_onnx_add(model, "h%1$d = Add(px%1$d, o%1$d); m%1$d = RMSNormalization(h%1$d, FP32[64]~(0.5,1.5))", layer);
    add_projection(model, form, "gate", "m", layer, WIDTH, 96);
    add_projection(model, form, "up", "m", layer, WIDTH, 96);
    test_onnx_add(model, "g%1$d = Mul(Mul(gate%1$d, Sigmoid(gate%1$d)), up%1$d)", layer);
    add_projection(model, form, "down", "g", layer, 96, WIDTH);
    test_onnx_add(model, "x%2$d = Add(h%1$d, down%1$d)", layer, layer + 1);
}

void transformer_write(const char *path, const transformer_form *form) {
    test_onnx *model = test_onnx_create();
    test_onnx_add(model,
                  "input input_ids INT64[B,S]; input attention_mask INT64[B,S]; input token_type_ids INT64[B,S];"
                  "table = %s[%d,64]~1; e = Cast<to=1>(Gather(table, input_ids)); at = TokenPositions(attention_mask)",
                  form->weight_type, VOCABULARY);
    if (form->pairs)
        test_onnx_add(model, "turning = FP32[%d]~(0.001,1); x0 = Identity(e)", form->pairs);
    else
        test_onnx_add(model, "x0 = Add(Add(e, Gather(FP32[%d,64]~1, at)), Gather(FP32[2,64]~1, token_type_ids))",
                      MAX_TOKENS);
    for (int layer = 0; layer < form->layers; layer++) add_block(model, form, layer);
    test_onnx_add(model, "last_hidden_state = RMSNormalization(x%d, FP32[64]~(0.5,1.5))", form->layers);
    if (form->kind == HG_SEQUENCES_ENCODER)
        test_onnx_add(model, "output last_hidden_state FP32[B,S,64]");
    else if (form->kind == HG_SEQUENCES_CLASSIFIER)
        test_onnx_add(model,
                      "logits = MatMul(Gather<axis=1>(last_hidden_state, 0), FP32[64,3]~1); output logits FP32[B,3]");
    else
        test_onnx_add(model, "logits = MatMul(last_hidden_state, Transpose(%s)); output logits FP32[B,S,%d]",
                      form->is_tied ? "table" : "FP32[96,64]~1", VOCABULARY);
    test_onnx_save(model, path);
    test_onnx_destroy(model);
}

hg_status transformer_load(transformer *t, const char *path, hg_precision precision) {
    *t = (transformer){.budget.limit_bytes = 1 << 30, .devices.count = 1};
    for (size_t i = 0; i < HG_COUNT(t->layers); i++) t->layers[i].precision = precision;
    HG_TRY(hg_cpu_open(&(hg_cpu_options){.threads = 2, .budget = &t->budget}, t->devices.devices, &t->err));
    return hg_model_load(path, &t->budget, &t->model, &t->err);
}

hg_status transformer_place(transformer *t) {
    const size_t pages = hg_model_sequence_traits(t->model)->kind == HG_SEQUENCES_DECODER ? MAX_PAGES : 0;
    HG_TRY(hg_engine_create(t->model, &(hg_plan){.layers = t->layers, .decode_layers = t->decode_layers}, &t->devices,
                            &t->engine, &t->err));
    HG_TRY(hg_forward_create(t->engine, pages, MAX_TOKENS, &t->forward, &t->err));
    return hg_forward_resize(t->forward, pages, &t->err);
}

void transformer_open(transformer *t, const char *folder, const transformer_form *form, hg_precision precision) {
    const scratch_path path = scratch_join(folder, "model.onnx");
    transformer_write(path.text, form);
    expect_ok(transformer_load(t, path.text, precision), &t->err);
    expect_ok(transformer_place(t), &t->err);
}

void transformer_close(transformer *t) {
    hg_forward_destroy(t->forward);
    hg_engine_destroy(t->engine);
    hg_model_destroy(t->model);
    if (t->devices.devices[0]) t->devices.devices[0]->ops->destroy(t->devices.devices[0]);
    hg_arena_fini(&t->arena);
    assert_int_equal(hg_memory_used_bytes(&t->budget), 0);
}

sample sample_make(int slot, int32_t count) {
    sample s = {.count = count};
    uint32_t state = 1 + slot;
    for (int32_t i = 0; i < count; i++) {
        state = state * 1664525 + 1013904223;
        s.tokens[i] = (int32_t)(state >> 8) % VOCABULARY;
        s.type_ids[i] = i > count / 2;
    }
    for (int i = 0; i < (int)HG_COUNT(s.pages); i++) s.pages[i] = (4 * i + slot) * 7 % MAX_PAGES;
    return s;
}

hg_piece sample_piece(const sample *s, int32_t first, int32_t count, int32_t wanted_count) {
    return (hg_piece){s->tokens + first, s->type_ids + first, count, first, s->pages, .wanted_count = wanted_count};
}

const float *transformer_dense(transformer *t, const sample *s) {
    int64_t numbers[3][MAX_TOKENS];
    hg_tensor inputs[3];
    for (int32_t i = 0; i < s->count; i++) {
        numbers[0][i] = s->tokens[i];
        numbers[1][i] = 1;
        numbers[2][i] = s->type_ids[i];
    }
    for (int i = 0; i < 3; i++) inputs[i] = (hg_tensor){HG_I64, {2, {1, s->count}}, numbers[i]};
    hg_runner *runner;
    expect_ok(hg_runner_create(t->engine, &runner, &t->err), &t->err);
    hg_job job = {.inputs = inputs, .arena = &t->arena};
    hg_runner_run(runner, &(hg_job *){&job}, 1);
    hg_runner_destroy(runner);
    expect_ok(job.status, &job.error);
    return job.outputs[0].data;
}

const float *transformer_run(transformer *t, const hg_piece *pieces, size_t count) {
    hg_forward_result result;
    expect_ok(hg_forward_run(t->forward, pieces, count, &result, &t->err), &t->err);
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += pieces[i].wanted_count * hg_model_sequence_traits(t->model)->row_width * sizeof(float);
    float *rows = hg_arena_bytes(&t->arena, bytes, &t->err);
    assert_non_null(rows);
    return bytes ? memcpy(rows, result.rows, bytes) : rows;
}

double rows_error(const float *actual, const float *expected, int64_t count) {
    return test_tensor_error(&(hg_tensor){HG_F32, {1, {count}}, (void *)actual},
                             &(hg_tensor){HG_F32, {1, {count}}, (void *)expected});
}

#include "tests/models/passes/export.h"

#include "gemm/cpu/device.h"
#include "models/run/parts.h"

enum { PAGES_EACH = EXPORT_TOKENS / HG_PAGE_TOKENS + 1 };

static const char *either(const char *text, const char *plain) { return text ? text : plain; }

/* Puts the layer's number for #, the next one's for @, and `operand` with that number for $. */
static void add_layer_text(test_onnx *model, const char *text, int layer, char operand) {
    char filled[4096], *end = filled;
    for (; *text; text++) {
        assert_true(end + 3 < filled + sizeof filled);
        if (*text == '$') *end++ = operand;
        *end++ = (char)(*text == '#' || *text == '$' ? '0' + layer : *text == '@' ? '1' + layer : *text);
    }
    test_onnx_add(model, "%.*s", (int)(end - filled), filled);
}

static void add_plain_attention(test_onnx *model, const export_text *text, int layer) {
    add_layer_text(model,
                   "a# = Transpose<perm=[0,2,1,3]>(Reshape(q#, [0,0,-1,8]))\n"
                   "b# = Transpose<perm=[0,2,1,3]>(Reshape(k#, [0,0,-1,8]))\n"
                   "c# = Transpose<perm=[0,2,1,3]>(Reshape(v#, [0,0,-1,8]))",
                   layer, 0);
    for (int i = 0; i < 2; i++) add_layer_text(model, either(text->turn, "$turned = Identity($)"), layer, "ab"[i]);
    add_layer_text(model,
                   text->has_no_past ? "present.#.key = Identity(b#turned); present.#.value = Identity(c#)"
                                     : "present.#.key = Concat<axis=-2>(past_key_values.#.key, b#turned)\n"
                                       "present.#.value = Concat<axis=-2>(past_key_values.#.value, c#)",
                   layer, 0);
    add_layer_text(model,
                   "keys# = Reshape(Expand(Unsqueeze(present.#.key, [2]), [1,1,2,1,1]), [0,4,-1,8])\n"
                   "values# = Reshape(Expand(Unsqueeze(present.#.value, [2]), [1,1,2,1,1]), [0,4,-1,8])\n"
                   "scores# = MatMul(a#turned, Transpose<perm=[0,1,3,2]>(keys#))\n"
                   "mixed# = Reshape(Transpose<perm=[0,2,1,3]>(MatMul(weights#, values#)), [0,0,-1])",
                   layer, 0);
    add_layer_text(model, either(text->weigh, "weights# = Softmax(Add(Mul(scores#, 0.35), mask))"), layer, 0);
}

static void add_layer(test_onnx *model, const export_text *text, int layer) {
    for (int i = 0; i < 2 && !text->has_no_past; i++) {
        const char *part = i ? "value" : "key";
        test_onnx_add(model, "input past_key_values.%d.%s FP32%s; output present.%d.%s FP32", layer, part,
                      either(text->past_shape, "[B,2,P,8]"), layer, part);
    }
    add_layer_text(
        model,
        "spread# = Sqrt(Add(ReduceMean<axes=[-1]>(Pow(x#, 2.0)), 0.00001))\n"
        "n# = Mul(FP32[32]~(0.5,1.5), Cast<to=1>(Mul(x#, Div(1.0, spread#))))\n"
        "q# = MatMul(n#, FP32[32,32]~0.4); k# = MatMul(n#, FP32[32,16]~0.4); v# = MatMul(n#, FP32[32,16]~0.4)\n"
        "sum# = Add(x#, MatMul(mixed#, FP32[32,32]~0.3)); x@ = Identity(done#)",
        layer, 0);
    if (text->attend)
        add_layer_text(model, text->attend, layer, 0);
    else
        add_plain_attention(model, text, layer);
    add_layer_text(model, either(text->layer, "done# = Add(sum#, Tanh(MatMul(sum#, FP32[32,32]~0.2)))"), layer, 0);
}

test_onnx *export_create(const export_text *text) {
    test_onnx *model = test_onnx_create();
    const int layer_count = text->layer_count ? text->layer_count : 2;
    test_onnx_add(model,
                  "opset com.microsoft 1; input input_ids INT64[B,S]; input attention_mask INT64[B,T]\n"
                  "input position_ids INT64[B,S]; output %s FP32\n"
                  "table = FP32[50,32]~1; rows = Gather(table, input_ids); total = Gather(Shape(attention_mask), 1)\n"
                  "behind = Sub(Unsqueeze(position_ids, [1,3]), Range(0, total, 1)); last = Identity(x%d)",
                  either(text->output, "logits"), layer_count);
    test_onnx_add(model, "%s",
                  either(text->before, "x0 = Identity(rows); mask = Where(Less(behind, 0), FP32[1]{-inf}, 0.0)"));
    for (int layer = 0; layer < layer_count; layer++) add_layer(model, text, layer);
    test_onnx_add(model, "%s", either(text->after, "logits = MatMul(last, Transpose(table))"));
    return model;
}

scratch_path export_write(const char *folder, const export_text *text) {
    const scratch_path path = scratch_join(folder, "model.onnx");
    test_onnx *model = export_create(text);
    test_onnx_save(model, path.text);
    test_onnx_destroy(model);
    return path;
}

hg_status export_open(exported *e, const char *path, hg_precision precision) {
    *e = (exported){.budget.limit_bytes = 1 << 30, .devices.count = 1};
    HG_TRY(hg_cpu_open(&(hg_cpu_options){.threads = 1, .budget = &e->budget}, e->devices.devices, &e->err));
    HG_TRY(hg_model_load(path, &e->budget, &e->model, &e->err));
    hg_placement layers[32];
    assert_true(e->model->layer_count <= HG_COUNT(layers));
    for (size_t i = 0; i < HG_COUNT(layers); i++) layers[i] = (hg_placement){.precision = precision};
    HG_TRY(hg_engine_create(e->model, &(hg_plan){.layers = layers}, &e->devices, &e->engine, &e->err));
    const hg_sequence_kind kind = hg_model_sequence_traits(e->model)->kind;
    if (kind == HG_SEQUENCES_NONE) return HG_OK;
    const size_t page_count = kind == HG_SEQUENCES_DECODER ? 2 * PAGES_EACH : 0;
    HG_TRY(hg_forward_create(e->engine, page_count, EXPORT_TOKENS, &e->forward, &e->err));
    return hg_forward_resize(e->forward, page_count, &e->err);
}

void export_close(exported *e) {
    hg_forward_destroy(e->forward);
    hg_engine_destroy(e->engine);
    hg_model_destroy(e->model);
    if (e->devices.devices[0]) e->devices.devices[0]->ops->destroy(e->devices.devices[0]);
    hg_arena_fini(&e->arena);
    assert_int_equal(hg_memory_used_bytes(&e->budget), 0);
}

static int32_t token_at(int sequence, int64_t position) {
    return (int32_t)(2 + (position * position + 7 * position + 11 * sequence) % (EXPORT_IDS - 2));
}

static uint8_t type_at(int64_t position) { return position >= 3; }

static hg_tensor own_input(exported *e, const hg_port *port, int sequence, int64_t count) {
    int64_t *items = hg_arena_array(&e->arena, count, sizeof *items, &e->err);
    for (int64_t i = 0; i < count; i++)
        items[i] = strcmp(port->name, "input_ids") == 0        ? token_at(sequence, i)
                   : strcmp(port->name, "token_type_ids") == 0 ? type_at(i)
                   : strcmp(port->name, "position_ids") == 0   ? i
                                                               : 1;
    return (hg_tensor){port->type, port->type == HG_F32 ? (hg_shape){4, {1, 2, 0, 8}} : (hg_shape){2, {1, count}},
                       items};
}

hg_tensor export_own_answer(exported *e, int sequence, int64_t count) {
    size_t input_count;
    const hg_port *ports = hg_model_inputs(e->model, &input_count);
    hg_tensor *inputs = hg_arena_array(&e->arena, input_count, sizeof *inputs, &e->err);
    for (size_t i = 0; i < input_count; i++) inputs[i] = own_input(e, &ports[i], sequence, count);
    hg_runner *runner;
    expect_ok(hg_runner_create(e->engine, &runner, &e->err), &e->err);
    hg_job job = {inputs, .arena = &e->arena};
    hg_runner_run(runner, &(hg_job *){&job}, 1);
    hg_runner_destroy(runner);
    expect_ok(job.status, &job.error);
    return (hg_tensor){HG_F32, {1, {hg_shape_elements(&job.outputs[0].shape)}}, job.outputs[0].data};
}

hg_status export_answers(exported *e, const int64_t counts[2], hg_tensor out[2]) {
    static const int32_t pages[2][PAGES_EACH] = {{4, 0, 3}, {1, 5, 2}}, sizes[] = {5, 1, 14, 1, 1, 18};
    const hg_sequence_traits *traits = hg_model_sequence_traits(e->model);
    const bool is_decoder = traits->kind == HG_SEQUENCES_DECODER,
               is_classifier = traits->kind == HG_SEQUENCES_CLASSIFIER;
    int32_t tokens[2][EXPORT_TOKENS], done[2] = {0};
    uint8_t types[EXPORT_TOKENS];
    for (int s = 0; s < 2; s++) {
        for (int i = 0; i < EXPORT_TOKENS; i++) tokens[s][i] = token_at(s, i), types[i] = type_at(i);
        out[s] = (hg_tensor){HG_F32, {1, {(is_classifier ? 1 : counts[s]) * traits->row_width}}, NULL};
        out[s].data = hg_arena_bytes(&e->arena, hg_tensor_bytes(&out[s]), &e->err);
        if (!out[s].data) return HG_NO_MEMORY;
    }
    for (size_t turn = 0; done[0] < counts[0] || done[1] < counts[1]; turn++) {
        hg_piece pieces[2];
        size_t count = 0;
        for (int s = 0; s < 2; s++) {
            const int32_t size =
                (int32_t)hg_min(counts[s] - done[s], is_decoder ? sizes[(turn + s) % HG_COUNT(sizes)] : EXPORT_TOKENS);
            if (size > 0)
                pieces[count++] = (hg_piece){tokens[s] + done[s],
                                             is_decoder ? NULL : types,
                                             size,
                                             done[s],
                                             pages[s],
                                             .wanted_count = is_classifier ? 1 : size};
            done[s] += size;
        }
        hg_forward_result result;
        HG_TRY(hg_forward_run(e->forward, pieces, count, &result, &e->err));
        for (const hg_piece *piece = pieces; piece < pieces + count;
             result.rows += piece++->wanted_count * traits->row_width)
            memcpy((float *)out[piece->pages == pages[1]].data + piece->first_position * traits->row_width, result.rows,
                   piece->wanted_count * traits->row_width * sizeof *result.rows);
    }
    return HG_OK;
}

/* Whisper's weights, in ONNX files named as Optimum names them, give the answers of their checkpoint. */
#include <onnx.pb-c.h>

#include "models/checkpoint/safetensors.h"
#include "tests/models/run/subject.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/onnx_writer.h"
#include "tests/support/tensor_text.h"

/* A matrix goes in without its name, and transposed unless it is the encoder's table of positions. */
static void add_weight(test_onnx *model, hg_arena *arena, const char *name, const hg_constant *stored) {
    hg_error err;
    hg_tensor tensor = stored->tensor;
    float *items = tensor.data = hg_arena_bytes(arena, hg_tensor_bytes(&tensor), &err);
    expect_ok(hg_weight_file_read(stored->file, stored->file_offset, hg_tensor_bytes(&tensor), items, &err), &err);
    const bool is_positions = strcmp(name, "embed_positions.weight") == 0;
    if (tensor.shape.rank != 2 || (strstr(name, "embed_") && !is_positions)) {
        test_onnx_add_initializer(model, name, &tensor);
        return;
    }
    const int64_t rows = tensor.shape.dims[0], columns = tensor.shape.dims[1];
    if (!is_positions) {
        float *turned = hg_arena_bytes(arena, hg_tensor_bytes(&tensor), &err);
        for (int64_t i = 0; i < rows * columns; i++) turned[i % columns * rows + i / columns] = items[i];
        tensor = (hg_tensor){HG_F32, {2, {columns, rows}}, turned};
    }
    Onnx__GraphProto *graph = test_onnx_proto(model)->graph;
    char nameless[32], *node = hg_arena_array(arena, strlen(name) + sizeof "/MatMul", 1, &err);
    snprintf(nameless, sizeof nameless, "matrix_%zu", graph->n_node);
    test_onnx_add_initializer(model, nameless, &tensor);
    test_onnx_add(model, "%s_out = %s(x, %s)", nameless, is_positions ? "Add" : "MatMul", nameless);
    sprintf(node, is_positions ? "/Add_2" : "/%.*sMatMul", (int)(strlen(name) - strlen("weight")), name);
    for (char *dot = node; (dot = strchr(dot + 1, '.'));)
        if (dot[1] > '9') *dot = '/';
    graph->node[graph->n_node - 1]->name = node;
}

/* Of the checkpoint in `folder`, into its onnx/. */
static void write_export(const char *folder, const char *left_out) {
    hg_graph holder = {0};
    hg_safetensors tensors;
    hg_error err;
    expect_ok(hg_safetensors_open(folder, "model.safetensors", &holder, &tensors, &err), &err);
    test_onnx *files[] = {test_onnx_create(), test_onnx_create()};
    const char *name, *encoder = "model.encoder.";
    json_t *entry;
    json_object_foreach(tensors.entries, name, entry) {
        hg_constant stored;
        expect_ok(hg_safetensors_get(&tensors, name, &stored, &err), &err);
        const bool is_encoder = strncmp(name, encoder, strlen(encoder)) == 0;
        if (!strstr(name, left_out))
            add_weight(files[!is_encoder], &holder.arena, is_encoder ? name + strlen(encoder) : name, &stored);
    }
    mkdir(scratch_join(folder, "onnx").text, 0700);
    for (int i = 0; i < 2; i++) {
        test_onnx_add(files[i], "input x FP32; output x FP32");
        test_onnx_save(files[i], scratch_join(folder, i ? "onnx/decoder_model.onnx" : "onnx/encoder_model.onnx").text);
        test_onnx_destroy(files[i]);
    }
    hg_safetensors_fini(&tensors);
    hg_graph_fini(&holder);
}

static hg_tensor logits_of(subject *s, const char *path) {
    expect_ok(subject_open(s, path, HG_PRECISION_F32), &s->err);
    const hg_job job = subject_run(s, subject_tensors(s, 1, "INT64[1,5]~(0,250); INT64[1,5]{1}; FP32[1,16000]~0.5"));
    expect_ok(job.status, &job.error);
    return job.outputs[0];
}

static void answers_are_the_checkpoints(void **state) {
    test_checkpoint_write(*state, &(test_checkpoint){.architecture = "WhisperForConditionalGeneration"});
    write_export(*state, "nothing");
    subject checkpoint, exported;
    const hg_tensor expected = logits_of(&checkpoint, *state);
    const hg_tensor actual = logits_of(&exported, scratch_join(*state, "onnx").text);
    assert_true(test_tensor_error(&actual, &expected) == 0);
    assert_true(hg_engine_resident_bytes(exported.engine, 0) <= hg_engine_resident_bytes(checkpoint.engine, 0));
    subject_close(&checkpoint);
    subject_close(&exported);
}

static void a_missing_weight_is_named(void **state) {
    test_checkpoint_write(*state, &(test_checkpoint){.architecture = "WhisperForConditionalGeneration"});
    write_export(*state, "decoder.layers.1.fc2.weight");
    subject s;
    expect_error(subject_open(&s, scratch_join(*state, "onnx").text, HG_PRECISION_F32), HG_INVALID, &s.err,
                 "decoder.layers.1.fc2.weight");
    subject_close(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(answers_are_the_checkpoints),
                                       scratch_test(a_missing_weight_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

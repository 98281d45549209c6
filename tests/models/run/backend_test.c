/* ONNX's own test cases. Each is answered rightly or refused as unsupported, and each of our operators that the set
 * covers passes somewhere. A case runs three ways: as it is, with all inputs but the first as weights, and with all.
 * HELMGEMM_TEST_ONNX_CASES names another set of cases than the installed one. */
#include <glob.h>
#include <math.h>
#include <onnx.pb-c.h>

#include "models/onnx/reader.h"
#include "models/ops/op.h"
#include "tests/models/run/subject.h"
#include "tests/support/files.h"
#include "tests/support/tensor_text.h"

enum { MOST_TENSORS = 16 };

typedef struct {
    const char *scratch;
    size_t passed, refused, wrong;
    char passed_ops[1 << 14], met_ops[1 << 14];
} tally;

typedef struct {
    const char *folder;
    hg_arena arena;
    size_t input_count, output_count;
    hg_tensor inputs[MOST_TENSORS], outputs[MOST_TENSORS];
} test_case;

static scratch_path tensor_path(const test_case *c, const char *kind, size_t index) {
    char name[64];
    snprintf(name, sizeof name, "test_data_set_0/%s_%zu.pb", kind, index);
    return scratch_join(c->folder, name);
}

static hg_status read_tensors(test_case *c, const char *kind, hg_tensor *tensors, size_t *count, hg_error *err) {
    for (struct stat status; stat(tensor_path(c, kind, *count).text, &status) == 0; ++*count) {
        assert_true(*count < MOST_TENSORS);
        HG_TRY(hg_onnx_read_tensor(tensor_path(c, kind, *count).text, &c->arena, &tensors[*count], err));
    }
    return HG_OK;
}

static Onnx__ModelProto *unpack_model(const test_case *c) {
    size_t bytes;
    char *data = test_file_read(scratch_join(c->folder, "model.onnx").text, &bytes);
    Onnx__ModelProto *model = onnx__model_proto__unpack(NULL, bytes, (uint8_t *)data);
    free(data);
    assert_non_null(model);
    return model;
}

/* Saves the model with an initializer for each input from `first` on. Cases from before opset 7 are relabelled: where
 * an operator changed, it mostly lost an attribute, so they are refused. */
static void save_with_weights(const test_case *c, size_t first, const char *path) {
    Onnx__ModelProto *model = unpack_model(c);
    Onnx__GraphProto *graph = model->graph;
    for (size_t i = 0; i < model->n_opset_import; i++)
        model->opset_import[i]->version = hg_max(model->opset_import[i]->version, 7);
    graph->initializer = realloc(graph->initializer, (graph->n_initializer + MOST_TENSORS) * sizeof(void *));
    for (size_t i = first, bytes; i < c->input_count; i++) {
        char *data = test_file_read(tensor_path(c, "input", i).text, &bytes);
        Onnx__TensorProto *tensor = onnx__tensor_proto__unpack(NULL, bytes, (uint8_t *)data);
        free(data);
        free(tensor->name);
        tensor->name = strdup(graph->input[i]->name);
        graph->initializer[graph->n_initializer++] = tensor;
    }
    uint8_t *packed = malloc(onnx__model_proto__get_packed_size(model));
    test_file_write(path, packed, onnx__model_proto__pack(model, packed));
    free(packed);
    onnx__model_proto__free_unpacked(model, NULL);
}

/* ONNX's own tolerances. */
static bool agrees(const hg_tensor *actual, const hg_tensor *expected) {
    if (actual->type != expected->type || !hg_shape_equal(&actual->shape, &expected->shape)) return false;
    for (int64_t i = 0; i < hg_shape_elements(&actual->shape); i++) {
        double a = test_tensor_value(actual, i), e = test_tensor_value(expected, i);
        double tolerance = hg_type_is_float(actual->type) ? 1e-6 + 1e-3 * fabs(e) : 0;
        if (a != e && !(isnan(a) && isnan(e)) && !(isfinite(e) && fabs(a - e) <= tolerance)) return false;
    }
    return true;
}

static hg_status run_model(const test_case *c, const char *path, hg_error *err) {
    subject s;
    hg_job job = {.status = subject_open(&s, path, HG_PRECISION_F32)};
    job.error = s.err;
    if (job.status == HG_OK) job = subject_run(&s, c->inputs);
    for (size_t i = 0; i < c->output_count && job.status == HG_OK; i++)
        if (!agrees(&job.outputs[i], &c->outputs[i]))
            job.status = hg_fail(&job.error, HG_INVALID, "output %zu differs", i);
    subject_close(&s);
    *err = job.error;
    return job.status;
}

static hg_status run_case(test_case *c, const char *scratch, hg_error *err) {
    hg_model *model;
    scratch_path path = scratch_join(scratch, "model.onnx");
    save_with_weights(c, 0, path.text);
    HG_TRY(hg_model_load(path.text, NULL, &model, err));
    hg_model_destroy(model);
    HG_TRY(read_tensors(c, "input", c->inputs, &c->input_count, err));
    HG_TRY(read_tensors(c, "output", c->outputs, &c->output_count, err));
    const size_t firsts[] = {c->input_count, 1, 0};
    for (size_t i = 0; i < HG_COUNT(firsts); i++) {
        save_with_weights(c, firsts[i], path.text);
        hg_status status = run_model(c, path.text, err);
        if (status != HG_OK) return hg_context(err, i == 0 ? status : HG_INVALID, "weights from input %zu", firsts[i]);
    }
    return HG_OK;
}

static bool lists(const char *list, const char *op) {
    char word[128];
    snprintf(word, sizeof word, " %s ", op);
    return strstr(list, word);
}

static void note_ops(const test_case *c, char *list) {
    Onnx__ModelProto *model = unpack_model(c);
    for (size_t i = 0; i < model->graph->n_node; i++)
        if (!lists(list, model->graph->node[i]->op_type))
            sprintf(list + strlen(list), " %s ", model->graph->node[i]->op_type);
    onnx__model_proto__free_unpacked(model, NULL);
}

static void try_case(tally *t, const char *folder) {
    /* Later releases of ONNX corrected these: they truncate to BF16, and align corners to a fractional length. */
    if (strstr(folder, "BFLOAT16") || (strstr(folder, "downsample_scales") && strstr(folder, "align_corners"))) return;
    /* PRelu's slopes broadcast otherwise before opset 7. */
    if (strstr(folder, "d_multiparam")) return;
    test_case c = {.folder = folder};
    hg_error err;
    hg_status status = run_case(&c, t->scratch, &err);
    note_ops(&c, t->met_ops);
    if (status == HG_OK) note_ops(&c, t->passed_ops);
    ++*(status == HG_OK ? &t->passed : status == HG_UNSUPPORTED ? &t->refused : &t->wrong);
    if (status != HG_OK && status != HG_UNSUPPORTED) print_message("%s: %s\n", folder, err.text);
    hg_arena_fini(&c.arena);
}

static void every_case_passes_or_is_refused(void **state) {
    /* The set has CumSum only in FP64, so operators_test.c has it instead. */
    tally *t = &(tally){.scratch = *state, .passed_ops = " CumSum "};
    const char *folder = getenv("HELMGEMM_TEST_ONNX_CASES");
    glob_t found;
    assert_int_equal(glob(scratch_join(folder ? folder : ONNX_TEST_DATA, "*/*/model.onnx").text, 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        *strrchr(found.gl_pathv[i], '/') = '\0';
        try_case(t, found.gl_pathv[i]);
    }
    globfree(&found);
    print_message("%zu passed, %zu refused\n", t->passed, t->refused);
    assert_int_equal(t->wrong, 0);
    assert_true(t->passed >= 680);
    for (const hg_op_family *const *family = hg_op_families; *family; family++)
        for (const hg_op *op = (*family)->ops; op < (*family)->ops + (*family)->count; op++)
            if (lists(t->met_ops, op->name) && !lists(t->passed_ops, op->name)) fail_msg("%s never passed", op->name);
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(every_case_passes_or_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* ONNX's own test cases. At least 97% pass, the rest are refused by an operator's name, and each of our operators that
 * the set covers passes somewhere. A case runs as it is, with all inputs but the first as weights, and with all.
 * HELMGEMM_TEST_ONNX_CASES names another set of cases than the installed one. HELMGEMM_TEST_ONNX_ONLY is a pattern
 * for the names of those to run. */
#include <glob.h>
#include <inttypes.h>
#include <math.h>
#include <onnx.pb-c.h>
#include <unistd.h>

#include "models/onnx/reader.h"
#include "models/ops/op.h"
#include "tests/models/run/subject.h"
#include "tests/support/files.h"
#include "tests/support/tensor_text.h"

enum { MOST_TENSORS = 32, LEAST_PERCENT = 97, FEWEST_CASES = 900 };

/* An imprecise answer misses ONNX's tolerance by rounding alone. It does not pass, and is not wrong. */
typedef enum { PASSED, IMPRECISE, REFUSED, WRONG, VERDICT_COUNT } verdict;

typedef struct {
    const char *scratch;
    size_t counts[VERDICT_COUNT];
    char passed_ops[1 << 14], met_ops[1 << 14];
} tally;

typedef struct {
    const char *folder;
    hg_arena arena;
    double relative, absolute;
    bool is_imprecise;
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

/* Saves the model with an initializer for each input from `first` on. */
static void save_with_weights(const test_case *c, size_t first, const char *path) {
    Onnx__ModelProto *model = unpack_model(c);
    Onnx__GraphProto *graph = model->graph;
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
    remove(path); /* ext4 sends a file that is overwritten to the disk at once */
    test_file_write(path, packed, onnx__model_proto__pack(model, packed));
    free(packed);
    onnx__model_proto__free_unpacked(model, NULL);
}

/* ONNX's own tolerances, unless the case has others. Its runner allows BF16 two steps. */
static void read_tolerances(test_case *c) {
    c->relative = 1e-3, c->absolute = 1e-7;
    const scratch_path path = scratch_join(c->folder, "tolerances");
    if (access(path.text, R_OK) != 0) return;
    char *text = test_file_read(path.text, NULL), *end;
    c->relative = strtod(text, &end);
    c->absolute = strtod(end, NULL);
    free(text);
}

/* The index of the first element that is too far off, or -1. */
static int64_t first_difference(const test_case *c, const hg_tensor *actual, const hg_tensor *expected, double slack) {
    const double relative = actual->type == HG_BF16 ? fmax(c->relative, 0x1p-6) : c->relative;
    for (int64_t i = 0; i < hg_shape_elements(&actual->shape); i++) {
        double a = test_tensor_value(actual, i), e = test_tensor_value(expected, i);
        double tolerance = hg_type_is_float(actual->type) ? c->absolute + relative * fabs(e) + slack : 0;
        const size_t bytes = hg_type_bytes(actual->type);
        if (a == e && bytes == sizeof(int64_t) && !hg_type_is_float(actual->type) &&
            memcmp((char *)actual->data + i * bytes, (char *)expected->data + i * bytes, bytes) != 0)
            return i;
        if (a != e && !(isnan(a) && isnan(e)) && !(isfinite(e) && fabs(a - e) <= tolerance)) return i;
    }
    return -1;
}

/* A few roundings of the largest element: a sum that should cancel can be that far from zero. */
static double rounding_of(const hg_tensor *tensor) {
    double largest = 0;
    for (int64_t i = 0; i < hg_shape_elements(&tensor->shape); i++)
        if (isfinite(test_tensor_value(tensor, i))) largest = fmax(largest, fabs(test_tensor_value(tensor, i)));
    return largest * (tensor->type == HG_F16   ? 0x1p-9
                      : tensor->type == HG_F32 ? 0x1p-21
                      : tensor->type == HG_F64 ? 0x1p-50
                                               : 0);
}

static hg_status compare(test_case *c, size_t index, const hg_tensor *actual, hg_error *err) {
    const hg_tensor *expected = &c->outputs[index];
    if (actual->type != expected->type || !hg_shape_equal(&actual->shape, &expected->shape))
        return hg_fail(err, HG_INVALID, "output %zu is %s%s; expected %s%s", index, hg_type_name(actual->type),
                       hg_shape_format(&actual->shape).text, hg_type_name(expected->type),
                       hg_shape_format(&expected->shape).text);
    c->is_imprecise |= first_difference(c, actual, expected, 0) >= 0;
    const int64_t at = first_difference(c, actual, expected, rounding_of(expected));
    if (at < 0) return HG_OK;
    return hg_fail(err, HG_INVALID, "output %zu has %.9g at %" PRId64 "; expected %.9g", index,
                   test_tensor_value(actual, at), at, test_tensor_value(expected, at));
}

static hg_status run_model(test_case *c, const char *path, hg_error *err) {
    subject s;
    hg_job job = {.status = subject_open(&s, path, HG_PRECISION_F32)};
    job.error = s.err;
    if (job.status == HG_OK) job = subject_run(&s, c->inputs);
    for (size_t i = 0; i < c->output_count && job.status == HG_OK; i++)
        job.status = compare(c, i, &job.outputs[i], &job.error);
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
        const bool was_imprecise = c->is_imprecise;
        hg_status status = run_model(c, path.text, err);
        /* With no input left each node is folded alone, and a spelt-out LogSoftmax meets its case only when fused. ONNX
         * does not run a case that way, so rounding there does not fail it. */
        if (i > 0 && firsts[i] == 0) c->is_imprecise = was_imprecise;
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

/* As in "operator Name is" or "node n (Name):", with or without a domain. */
static bool names_an_operator(const test_case *c, const char *text) {
    Onnx__ModelProto *model = unpack_model(c);
    bool is_named = false;
    for (size_t i = 0; i < model->graph->n_node; i++) {
        const char *op = model->graph->node[i]->op_type;
        for (const char *at = strstr(text, op); at; at = strstr(at + 1, op))
            is_named |= at > text && strchr(" (.", at[-1]) && strchr(" )", at[strlen(op)]);
    }
    onnx__model_proto__free_unpacked(model, NULL);
    return is_named;
}

static bool has_only_numbers(Onnx__ValueInfoProto *const *ports, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (ports[i]->type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE ||
            ports[i]->type->tensor_type->elem_type == ONNX__TENSOR_PROTO__DATA_TYPE__STRING)
            return false;
    return true;
}

/* Cases count if their ports are numeric or boolean tensors, and they neither train nor draw at random. */
static bool counts(const test_case *c) {
    static const char others[] = " Adagrad Adam Momentum Gradient Bernoulli RandomUniformLike ";
    Onnx__ModelProto *model = unpack_model(c);
    const Onnx__GraphProto *graph = model->graph;
    bool is_counted = has_only_numbers(graph->input, graph->n_input) &&
                      has_only_numbers(graph->output, graph->n_output) && !strstr(c->folder, "training_dropout");
    for (size_t i = 0; i < graph->n_node; i++) is_counted &= !lists(others, graph->node[i]->op_type);
    onnx__model_proto__free_unpacked(model, NULL);
    return is_counted;
}

/* Later releases of ONNX corrected these: they truncate to BF16, index an unpooled image by another shape than its
 * own, and align corners to a fractional length. */
static bool was_corrected(const char *folder) {
    return strncmp(folder, ONNX_TEST_DATA, strlen(ONNX_TEST_DATA)) == 0 &&
           (strstr(folder, "BFLOAT16") || strstr(folder, "maxunpool_export_with_output_shape") ||
            (strstr(folder, "downsample_scales") && strstr(folder, "align_corners")));
}

static void try_case(tally *t, const char *folder) {
    static const char *const words[VERDICT_COUNT] = {"passed", "imprecise", "refused", "WRONG"};
    test_case c = {.folder = folder};
    if (was_corrected(folder) || !counts(&c)) return;
    read_tolerances(&c);
    hg_error err = {""};
    const hg_status status = run_case(&c, t->scratch, &err);
    note_ops(&c, t->met_ops);
    if (status == HG_OK) note_ops(&c, t->passed_ops);
    const bool is_refused = status == HG_UNSUPPORTED && names_an_operator(&c, err.text);
    const verdict v = is_refused ? REFUSED : status != HG_OK ? WRONG : c.is_imprecise ? IMPRECISE : PASSED;
    t->counts[v]++;
    if (v != PASSED) print_message("%s %s: %s\n", words[v], strrchr(folder, '/') + 1, status == HG_OK ? "" : err.text);
    hg_arena_fini(&c.arena);
}

static void every_case_passes_or_is_refused(void **state) {
    tally *t = &(tally){.scratch = *state};
    const char *folder = getenv("HELMGEMM_TEST_ONNX_CASES");
    const char *only = getenv("HELMGEMM_TEST_ONNX_ONLY");
    char pattern[256];
    snprintf(pattern, sizeof pattern, "*/%s/model.onnx", only ? only : "*");
    glob_t found;
    assert_int_equal(glob(scratch_join(folder ? folder : ONNX_TEST_DATA, pattern).text, GLOB_BRACE, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        *strrchr(found.gl_pathv[i], '/') = '\0';
        try_case(t, found.gl_pathv[i]);
    }
    globfree(&found);
    const size_t *n = t->counts;
    print_message("%zu passed, %zu imprecise, %zu refused, %zu wrong\n", n[PASSED], n[IMPRECISE], n[REFUSED], n[WRONG]);
    assert_int_equal(n[WRONG], 0);
    if (only) return;
    const size_t counted = n[PASSED] + n[IMPRECISE] + n[REFUSED];
    assert_true(counted >= FEWEST_CASES);
    assert_true(100 * n[PASSED] >= LEAST_PERCENT * counted);
    for (const hg_op_family *const *family = hg_op_families; *family; family++)
        for (const hg_op *op = (*family)->ops; op < (*family)->ops + (*family)->count; op++)
            if (lists(t->met_ops, op->name) && !lists(t->passed_ops, op->name)) fail_msg("%s never passed", op->name);
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(every_case_passes_or_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

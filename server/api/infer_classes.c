#include "server/api/infer_classes.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "gemm/reference.h"

typedef struct {
    double value;
    int64_t index;
} candidate;

/* NaN comes last. */
static int larger_first(const void *a, const void *b) {
    const candidate *x = a, *y = b;
    if (x->value > y->value || x->value < y->value) return x->value > y->value ? -1 : 1;
    if (!isnan(x->value) != !isnan(y->value)) return isnan(x->value) ? 1 : -1;
    return x->index < y->index ? -1 : 1;
}

static void print_class(hg_text *text, const hg_labels *labels, bool is_real, candidate class) {
    size_t start = hg_wire_strings_open(text);
    hg_text_print(text, "%.*f:%" PRId64, is_real ? 6 : 0, class.value, class.index);
    if (class.index < (int64_t)labels->count && labels->names[class.index])
        hg_text_print(text, ":%s", labels->names[class.index]);
    hg_wire_strings_close(text, start);
}

static hg_status classify(const hg_served_model *served, hg_wire_tensor *output, hg_arena *arena, hg_error *err) {
    const hg_tensor *scores = &output->tensor;
    const bool has_rows = scores->shape.rank > 1 && !served->signature->is_unbatched;
    const int64_t rows = has_rows ? scores->shape.dims[0] : 1,
                  classes = hg_shape_elements(&scores->shape) / hg_max(rows, 1);
    const int64_t kept = hg_min(output->class_count, classes);
    /* A checkpoint's labels are not for its other outputs, such as its features. */
    const hg_labels *labels = &hg_signature_find(&served->signature->outputs, output->name)->labels;
    if (!labels->count && classes == (int64_t)served->labels.count) labels = &served->labels;
    const hg_operand values = {scores->data, .type = scores->type};
    candidate *sorted = hg_arena_array(arena, classes, sizeof *sorted, err);
    if (!sorted) return HG_NO_MEMORY;
    hg_text text = {.arena = arena, .err = err};
    for (int64_t row = 0; kept && row < rows && !text.has_failed; row++) {
        for (int64_t i = 0; i < classes; i++) sorted[i] = (candidate){hg_reference_real(&values, row * classes + i), i};
        qsort(sorted, classes, sizeof *sorted, larger_first);
        for (int64_t i = 0; i < kept; i++) print_class(&text, labels, hg_type_is_float(scores->type), sorted[i]);
    }
    HG_TRY(hg_text_status(&text));
    output->is_strings = true;
    output->strings = (hg_wire_strings){text.data, text.bytes};
    output->tensor.shape = has_rows ? (hg_shape){2, {rows, kept}} : (hg_shape){1, {kept}};
    return HG_OK;
}

hg_status hg_api_classify(const hg_served_model *served, hg_wire_tensor *outputs, hg_arena *arena, hg_error *err) {
    for (hg_wire_tensor *output = outputs; output; output = output->next)
        if (output->class_count && !output->is_strings) HG_TRY(classify(served, output, arena, err));
    return HG_OK;
}

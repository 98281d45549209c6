#include "models/onnx/functions.h"

#include <stdlib.h>
#include <string.h>

const char *hg_onnx_plain_domain(const char *domain) { return domain && strcmp(domain, "ai.onnx") != 0 ? domain : ""; }

static int compare_texts(const char *a, const char *b) { return strcmp(a ? a : "", b ? b : ""); }

static int compare_functions(const void *first, const void *second) {
    const Onnx__FunctionProto *a = *(Onnx__FunctionProto *const *)first, *b = *(Onnx__FunctionProto *const *)second;
    int order = compare_texts(a->name, b->name);
    if (order == 0) order = strcmp(hg_onnx_plain_domain(a->domain), hg_onnx_plain_domain(b->domain));
    return order ? order : compare_texts(a->overload, b->overload);
}

hg_status hg_onnx_index_functions(const Onnx__ModelProto *model, hg_onnx_functions *out, hg_error *err) {
    *out = (hg_onnx_functions){model->n_functions, model->functions};
    for (size_t i = 0; i < out->count; i++)
        if (compare_texts(out->sorted[i]->name, "") == 0) return hg_fail(err, HG_INVALID, "a function has no name");
    if (out->count > 1) qsort(out->sorted, out->count, sizeof *out->sorted, compare_functions);
    for (size_t i = 1; i < out->count; i++)
        if (compare_functions(&out->sorted[i - 1], &out->sorted[i]) == 0)
            return hg_fail(err, HG_INVALID, "function %.300s is defined twice", out->sorted[i]->name);
    return HG_OK;
}

const Onnx__FunctionProto *hg_onnx_find_function(const hg_onnx_functions *functions, const Onnx__NodeProto *node) {
    if (functions->count == 0) return NULL;
    const Onnx__FunctionProto *key =
        &(Onnx__FunctionProto){.name = node->op_type, .domain = node->domain, .overload = node->overload};
    Onnx__FunctionProto *const *found =
        bsearch(&key, functions->sorted, functions->count, sizeof key, compare_functions);
    return found ? *found : NULL;
}

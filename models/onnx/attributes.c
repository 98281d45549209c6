#include "models/onnx/attributes.h"

#include <string.h>

static void *copy_items(hg_arena *arena, const void *items, size_t bytes, hg_error *err) {
    void *copy = hg_arena_bytes(arena, bytes, err);
    return copy && bytes ? memcpy(copy, items, bytes) : copy;
}

static hg_status read_ints(hg_arena *arena, const Onnx__AttributeProto *proto, hg_attribute *out, hg_error *err) {
    bool is_list = proto->type == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS;
    out->kind = is_list ? HG_ATTRIBUTE_INTS : HG_ATTRIBUTE_INT;
    out->count = is_list ? proto->n_ints : 1;
    out->ints = copy_items(arena, is_list ? proto->ints : &proto->i, out->count * sizeof *out->ints, err);
    return out->ints ? HG_OK : HG_NO_MEMORY;
}

static hg_status read_floats(hg_arena *arena, const Onnx__AttributeProto *proto, hg_attribute *out, hg_error *err) {
    bool is_list = proto->type == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOATS;
    out->kind = is_list ? HG_ATTRIBUTE_FLOATS : HG_ATTRIBUTE_FLOAT;
    out->count = is_list ? proto->n_floats : 1;
    out->floats = copy_items(arena, is_list ? proto->floats : &proto->f, out->count * sizeof *out->floats, err);
    return out->floats ? HG_OK : HG_NO_MEMORY;
}

static hg_status read_texts(hg_arena *arena, const Onnx__AttributeProto *proto, hg_attribute *out, hg_error *err) {
    const char **texts = hg_arena_array(arena, proto->n_strings, sizeof *texts, err);
    if (!texts) return HG_NO_MEMORY;
    out->kind = HG_ATTRIBUTE_TEXTS;
    out->count = proto->n_strings;
    out->texts = texts;
    for (size_t i = 0; i < proto->n_strings; i++) {
        texts[i] = hg_arena_text(arena, (const char *)proto->strings[i].data, proto->strings[i].len, err);
        if (!texts[i]) return HG_NO_MEMORY;
    }
    return HG_OK;
}

static hg_status read_tensor(hg_onnx_source *source, const Onnx__AttributeProto *proto, hg_attribute *out,
                             hg_error *err) {
    if (!proto->t) return hg_fail(err, HG_INVALID, "its type is TENSOR, but it holds none");
    hg_constant *tensor = hg_arena_array(&source->graph->arena, 1, sizeof *tensor, err);
    out->kind = HG_ATTRIBUTE_TENSOR;
    out->tensor = tensor;
    return tensor ? hg_onnx_tensor_in_memory(source, proto->t, tensor, err) : HG_NO_MEMORY;
}

static hg_status read_value(hg_onnx_source *source, const Onnx__AttributeProto *proto, hg_attribute *out,
                            hg_error *err) {
    hg_arena *arena = &source->graph->arena;
    switch (proto->type) {
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__UNDEFINED: return hg_fail(err, HG_INVALID, "it has no type");
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT:
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS: return read_ints(arena, proto, out, err);
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT:
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOATS: return read_floats(arena, proto, out, err);
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__TENSOR: return read_tensor(source, proto, out, err);
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRINGS: return read_texts(arena, proto, out, err);
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING:
        out->kind = HG_ATTRIBUTE_TEXT;
        out->text = hg_arena_text(arena, (const char *)proto->s.data, proto->s.len, err);
        return out->text ? HG_OK : HG_NO_MEMORY;
    default: out->kind = HG_ATTRIBUTE_OTHER; return HG_OK;
    }
}

hg_status hg_onnx_attribute(hg_onnx_source *source, const Onnx__AttributeProto *proto, hg_attribute *out,
                            hg_error *err) {
    if (!proto->name || !*proto->name) return hg_fail(err, HG_INVALID, "an attribute has no name");
    *out = (hg_attribute){.name = hg_arena_text(&source->graph->arena, proto->name, strlen(proto->name), err)};
    hg_status status = out->name ? read_value(source, proto, out, err) : HG_NO_MEMORY;
    return status == HG_OK ? HG_OK : hg_context(err, status, "attribute %s", proto->name);
}

static hg_status read_numbers(hg_onnx_source *source, const Onnx__AttributeProto *proto, hg_tensor *out,
                              hg_error *err) {
    static const struct {
        const char *name;
        hg_attribute_kind kind;
        int rank;
    } forms[] = {{"value_int", HG_ATTRIBUTE_INT, 0},
                 {"value_ints", HG_ATTRIBUTE_INTS, 1},
                 {"value_float", HG_ATTRIBUTE_FLOAT, 0},
                 {"value_floats", HG_ATTRIBUTE_FLOATS, 1}};
    hg_attribute numbers;
    HG_TRY(hg_onnx_attribute(source, proto, &numbers, err));
    for (size_t i = 0; i < HG_COUNT(forms); i++) {
        if (numbers.kind != forms[i].kind || strcmp(numbers.name, forms[i].name) != 0) continue;
        *out = (hg_tensor){.type = numbers.ints ? HG_I64 : HG_F32,
                           .shape = {forms[i].rank, {forms[i].rank ? (int64_t)numbers.count : 0}},
                           .data = numbers.ints ? (void *)numbers.ints : (void *)numbers.floats};
        return HG_OK;
    }
    if (strcmp(numbers.name, "value_string") == 0 || strcmp(numbers.name, "value_strings") == 0)
        return hg_fail(err, HG_UNSUPPORTED, "element type STRING is not supported");
    return hg_fail(err, HG_INVALID, "attribute %s is not one of Constant's, or has the wrong type", numbers.name);
}

hg_status hg_onnx_constant_node(hg_onnx_source *source, const Onnx__NodeProto *proto, hg_constant *out, hg_error *err) {
    if (proto->n_attribute != 1 || proto->n_input != 0 || proto->n_output != 1 || !*proto->output[0])
        return hg_fail(err, HG_INVALID, "Constant takes one attribute and no input, and has one output");
    const Onnx__AttributeProto *value = proto->attribute[0];
    const char *name = value->name ? value->name : "";
    if (value->t && strcmp(name, "value") == 0) return hg_onnx_tensor(source, value->t, out, err);
    if (value->sparse_tensor && strcmp(name, "sparse_value") == 0)
        return hg_onnx_sparse_tensor(source, value->sparse_tensor, out, err);
    *out = (hg_constant){0};
    return read_numbers(source, value, &out->tensor, err);
}

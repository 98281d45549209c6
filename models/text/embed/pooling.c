/* Reads modules.json and the folders that it lists. */
#include "models/text/embed/pooling.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/wire/json_file.h"
#include "gemm/reference.h"
#include "models/checkpoint/safetensors.h"

/* Each mode's name as a value of `pooling_mode`, and as a flag of its own. */
static const char *const mode_names[HG_POOL_MODE_COUNT][2] = {
    {"cls", "pooling_mode_cls_token"},
    {"max", "pooling_mode_max_tokens"},
    {"mean", "pooling_mode_mean_tokens"},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {"weightedmean", "pooling_mode_weightedmean_tokens"},
    {"lasttoken", "pooling_mode_lasttoken"},
};

typedef struct {
    hg_pooling *pooling;
    hg_arena *arena;
    char folder[PATH_MAX];
    json_t *config; /* or NULL */
    hg_error *err;
} module;

/* "Tanh", of "torch.nn.modules.activation.Tanh". */
static const char *class_name(const json_t *path, const char *absent) {
    const char *text = json_is_string(path) ? json_string_value(path) : absent, *dot = strrchr(text, '.');
    return dot ? dot + 1 : text;
}

static void set_width(hg_pooling *pooling, size_t width) {
    pooling->width = width;
    pooling->widest = hg_max(pooling->widest, width);
}

static hg_status add_named_mode(module *m, const json_t *name) {
    for (hg_pool_mode mode = 0; mode < HG_POOL_MODE_COUNT && m->pooling->mode_count < HG_POOL_MODE_COUNT; mode++) {
        if (strcmp(class_name(name, ""), mode_names[mode][0]) != 0) continue;
        m->pooling->modes[m->pooling->mode_count++] = mode;
        return HG_OK;
    }
    return hg_fail(m->err, HG_UNSUPPORTED, "the pooling_mode '%s' is not supported", class_name(name, ""));
}

static hg_status read_modes(module *m) {
    hg_pooling *pooling = m->pooling;
    const json_t *named = hg_json_member(m->config, "pooling_mode");
    if (!m->config) return hg_fail(m->err, HG_INVALID, "it has no config.json");
    for (size_t i = 0; named && i < (json_is_array(named) ? json_array_size(named) : 1); i++)
        HG_TRY(add_named_mode(m, json_is_array(named) ? json_array_get(named, i) : named));
    for (hg_pool_mode mode = 0; !named && mode < HG_POOL_MODE_COUNT; mode++)
        if (json_is_true(json_object_get(m->config, mode_names[mode][1]))) pooling->modes[pooling->mode_count++] = mode;
    set_width(pooling, pooling->mode_count * pooling->row_width);
    return pooling->mode_count ? HG_OK : hg_fail(m->err, HG_INVALID, "it names no pooling mode");
}

/* Its first dimension is `*rows`, or any if that is 0. A vector has no `columns`. */
static hg_status read_floats(module *m, const hg_safetensors *file, const char *name, size_t *rows, size_t columns,
                             const float **out) {
    hg_constant stored;
    if (!hg_safetensors_has(file, name)) return hg_fail(m->err, HG_INVALID, "it has no tensor %s", name);
    HG_TRY(hg_safetensors_get(file, name, &stored, m->err));
    const hg_shape *shape = &stored.tensor.shape;
    hg_shape expected = {columns ? 2 : 1, {*rows ? (int64_t)*rows : hg_max(shape->dims[0], 1), (int64_t)columns}};
    if (!hg_shape_equal(shape, &expected))
        return hg_fail(m->err, HG_INVALID, "%s has shape %s; expected %s", name, hg_shape_format(shape).text,
                       hg_shape_format(&expected).text);
    *rows = shape->dims[0];
    size_t count = hg_shape_elements(shape);
    float *values = hg_arena_bytes(m->arena, count * sizeof *values, m->err);
    if (!values) return HG_NO_MEMORY;
    HG_TRY(hg_weight_file_read(stored.file, stored.file_offset, hg_tensor_bytes(&stored.tensor), values, m->err));
    /* Widened in place, so from the end. */
    const hg_operand as_stored = {values, .type = stored.tensor.type};
    for (int64_t i = (int64_t)count; as_stored.type != HG_F32 && i-- > 0;)
        values[i] = (float)hg_reference_real(&as_stored, i);
    *out = values;
    return HG_OK;
}

static hg_status read_dense(module *m, hg_pooling_stage *stage) {
    const char *activation = class_name(hg_json_member(m->config, "activation_function"), "Tanh");
    *stage = (hg_pooling_stage){.has_tanh = strcmp(activation, "Tanh") == 0};
    if (!stage->has_tanh && strcmp(activation, "Identity") != 0)
        return hg_fail(m->err, HG_UNSUPPORTED, "the activation %s is not supported", activation);
    hg_graph holder = {.arena.budget = m->arena->budget};
    hg_safetensors file;
    hg_status status = hg_safetensors_open(m->folder, "model.safetensors", &holder, &file, m->err);
    if (status == HG_OK)
        status = read_floats(m, &file, "linear.weight", &stage->width, m->pooling->width, &stage->weights);
    if (status == HG_OK && hg_safetensors_has(&file, "linear.bias"))
        status = read_floats(m, &file, "linear.bias", &stage->width, 0, &stage->bias);
    hg_safetensors_fini(&file);
    hg_graph_fini(&holder);
    set_width(m->pooling, stage->width);
    return status;
}

static hg_status read_module(module *m, const char *type) {
    hg_pooling *pooling = m->pooling;
    if (strcmp(type, "Pooling") == 0 && !pooling->mode_count) return read_modes(m);
    bool is_dense = strcmp(type, "Dense") == 0;
    if ((!is_dense && strcmp(type, "Normalize") != 0) || !pooling->mode_count ||
        pooling->stage_count == HG_MAX_POOLING_STAGES)
        return hg_fail(m->err, HG_UNSUPPORTED, "we support one Pooling, and after it up to %d of Dense and Normalize",
                       HG_MAX_POOLING_STAGES);
    hg_pooling_stage *stage = &pooling->stages[pooling->stage_count++];
    stage->width = pooling->width;
    return is_dense ? read_dense(m, stage) : HG_OK;
}

static hg_status read_modules(hg_pooling *pooling, const char *folder, const json_t *list, hg_arena *arena,
                              hg_error *err) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        const char *type = class_name(json_object_get(entry, "type"), "");
        const char *path = json_string_value(json_object_get(entry, "path"));
        if (i == 0 && strcmp(type, "Transformer") == 0) continue;
        if (!path || strstr(path, ".."))
            return hg_fail(err, HG_INVALID, "modules.json: module %zu needs a path inside the model's folder", i);
        module m = {pooling, arena, .err = err};
        snprintf(m.folder, sizeof m.folder, "%s/%s", folder, path);
        hg_status status = hg_json_file_load(m.folder, "config.json", &m.config, err);
        if (status == HG_OK) status = read_module(&m, type);
        json_decref(m.config);
        if (status != HG_OK) return hg_context(err, status, "modules.json: %s, in '%s'", type, path);
    }
    return pooling->mode_count ? HG_OK : hg_fail(err, HG_INVALID, "modules.json lists no Pooling");
}

static hg_status read_text_settings(hg_pooling *pooling, const char *folder, size_t *max_tokens, hg_error *err) {
    json_t *settings;
    HG_TRY(hg_json_file_load(folder, "sentence_bert_config.json", &settings, err));
    double length = json_number_value(json_object_get(settings, "max_seq_length"));
    *max_tokens = length >= 1 && length <= INT32_MAX ? (size_t)length : 0;
    pooling->lowers_case = json_is_true(json_object_get(settings, "do_lower_case"));
    json_decref(settings);
    return HG_OK;
}

hg_status hg_pooling_load(const char *folder, const hg_sequence_traits *traits, hg_arena *arena, const hg_pooling **out,
                          size_t *max_tokens, hg_error *err) {
    hg_pooling *pooling = hg_arena_array(arena, 1, sizeof *pooling, err);
    if (!pooling) return HG_NO_MEMORY;
    *out = pooling;
    pooling->is_classifier = traits->kind == HG_SEQUENCES_CLASSIFIER;
    set_width(pooling, pooling->row_width = traits->row_width);
    HG_TRY(read_text_settings(pooling, folder, max_tokens, err));
    json_t *modules = NULL;
    if (!pooling->is_classifier) HG_TRY(hg_json_file_load(folder, "modules.json", &modules, err));
    if (!modules) {
        pooling->modes[pooling->mode_count++] = pooling->is_classifier ? HG_POOL_FIRST : HG_POOL_MEAN;
        if (!pooling->is_classifier) pooling->stages[pooling->stage_count++].width = pooling->width;
        return HG_OK;
    }
    hg_status status = read_modules(pooling, folder, modules, arena, err);
    json_decref(modules);
    return status;
}

size_t hg_pooling_width(const hg_pooling *pooling) { return pooling->width; }

bool hg_pooling_lowers_case(const hg_pooling *pooling) { return pooling->lowers_case; }

bool hg_pooling_normalises(const hg_pooling *pooling) {
    return pooling->stage_count && !pooling->stages[pooling->stage_count - 1].weights;
}

#include "models/onnx/external.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/small_types.h"
#include "models/onnx/foreign.h"

static const char *find_entry(const Onnx__TensorProto *proto, const char *key) {
    for (size_t i = 0; i < proto->n_external_data; i++) {
        const Onnx__StringStringEntryProto *entry = proto->external_data[i];
        if (entry->key && strcmp(entry->key, key) == 0) return entry->value;
    }
    return NULL;
}

/* Leaves `*out` as it is if the key is absent. */
static hg_status read_count(const Onnx__TensorProto *proto, const char *key, uint64_t *out, hg_error *err) {
    const char *text = find_entry(proto, key);
    if (!text) return HG_OK;
    size_t digits = strspn(text, "0123456789");
    if (digits == 0 || digits > 18 || text[digits])
        return hg_fail(err, HG_INVALID, "its external data's %s, \"%.40s\", is not a count of bytes", key, text);
    *out = strtoull(text, NULL, 10);
    return HG_OK;
}

static bool climbs(const char *location) {
    for (const char *dots = strstr(location, ".."); dots; dots = strstr(dots + 1, ".."))
        if ((dots == location || dots[-1] == '/') && (dots[2] == '/' || !dots[2])) return true;
    return false;
}

/* Both are real paths. */
static bool is_inside(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || !path[length] || length == 1);
}

/* In a snapshot of the Hugging Face cache, the model and its data are all links into the repository's one `blobs`. */
static bool shares_blobs(const char *path, const char *model_path) {
    char model[PATH_MAX];
    if (!realpath(model_path, model)) return false;
    const char *folder = dirname(model);
    return strcmp(strrchr(folder, '/'), "/blobs") == 0 && is_inside(path, folder);
}

static hg_status resolve(const char *model_path, const char *location, char out[PATH_MAX], hg_error *err) {
    if (location[0] == '/' || climbs(location))
        return hg_fail(err, HG_INVALID, "it must be a relative path inside the model's folder");
    char joined[PATH_MAX], folder[PATH_MAX];
    snprintf(joined, sizeof joined, "%s", model_path);
    if (!realpath(dirname(joined), folder)) return hg_fail(err, HG_IO, "the model's folder: %s", strerror(errno));
    if (snprintf(joined, sizeof joined, "%s/%s", folder, location) >= (int)sizeof joined)
        return hg_fail(err, HG_INVALID, "the path is too long");
    if (!realpath(joined, out)) {
        if (errno == ENOENT) return hg_fail(err, HG_NOT_FOUND, "it is missing from %s", folder);
        return hg_fail(err, HG_IO, "%s", strerror(errno));
    }
    if (is_inside(out, folder) || shares_blobs(out, model_path)) return HG_OK;
    return hg_fail(err, HG_INVALID, "it is a link that leads out of the model's folder");
}

static hg_status place(const char *model_path, hg_weight_file **files, const char *location, hg_constant *constant,
                       hg_error *err) {
    char path[PATH_MAX];
    hg_weight_file *file;
    HG_TRY(resolve(model_path, location, path, err));
    HG_TRY(hg_weight_file_open(files, path, &file, err));
    constant->file = file;
    uint64_t end = constant->file_offset + hg_tensor_packed_bytes(&constant->tensor);
    bool fits = end <= hg_weight_file_bytes(file);
    if (fits && !hg_onnx_is_lfs_pointer(file)) return HG_OK;
    const char *format = hg_onnx_foreign_format(file);
    if (format) return hg_fail(err, HG_INVALID, "the file is %s", format);
    return hg_fail(err, HG_INVALID, "truncated: the tensor ends at byte %" PRIu64 ", but the file has %" PRIu64, end,
                   hg_weight_file_bytes(file));
}

hg_status hg_onnx_place_external(const char *model_path, hg_weight_file **files, const Onnx__TensorProto *proto,
                                 hg_constant *constant, hg_error *err) {
    const char *location = find_entry(proto, "location");
    if (!location || !*location) return hg_fail(err, HG_INVALID, "its external data has no location");
    const hg_tensor *tensor = &constant->tensor;
    uint64_t length = hg_tensor_packed_bytes(tensor);
    HG_TRY(read_count(proto, "offset", &constant->file_offset, err));
    HG_TRY(read_count(proto, "length", &length, err));
    if (length != hg_tensor_packed_bytes(tensor))
        return hg_fail(err, HG_INVALID, "%s %s needs %zu bytes, but its external data's length is %" PRIu64,
                       hg_type_name(tensor->type), hg_shape_format(&tensor->shape).text, hg_tensor_packed_bytes(tensor),
                       length);
    hg_status status = place(model_path, files, location, constant, err);
    return status == HG_OK ? HG_OK : hg_context(err, status, "external data %s", location);
}

/* With no `names`, it only counts. */
typedef struct {
    const char **names;
    size_t count;
} location_list;

static void note_tensor(location_list *list, const Onnx__TensorProto *proto) {
    if (!proto || proto->data_location != ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL) return;
    const char *location = find_entry(proto, "location");
    if (location && list->names) list->names[list->count] = location;
    list->count += location != NULL;
}

static void note_sparse(location_list *list, const Onnx__SparseTensorProto *proto) {
    if (!proto) return;
    note_tensor(list, proto->values);
    note_tensor(list, proto->indices);
}

static void note_graph(location_list *list, const Onnx__GraphProto *graph);

static void note_attributes(location_list *list, Onnx__AttributeProto *const *attributes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        note_tensor(list, attributes[i]->t);
        note_sparse(list, attributes[i]->sparse_tensor);
        if (attributes[i]->g) note_graph(list, attributes[i]->g);
    }
}

static void note_nodes(location_list *list, Onnx__NodeProto *const *nodes, size_t count) {
    for (size_t n = 0; n < count; n++) note_attributes(list, nodes[n]->attribute, nodes[n]->n_attribute);
}

static void note_graph(location_list *list, const Onnx__GraphProto *graph) {
    for (size_t i = 0; i < graph->n_initializer; i++) note_tensor(list, graph->initializer[i]);
    for (size_t i = 0; i < graph->n_sparse_initializer; i++) note_sparse(list, graph->sparse_initializer[i]);
    note_nodes(list, graph->node, graph->n_node);
}

static void note_model(location_list *list, const Onnx__ModelProto *model) {
    note_graph(list, model->graph);
    for (size_t i = 0; i < model->n_functions; i++) {
        note_nodes(list, model->functions[i]->node, model->functions[i]->n_node);
        note_attributes(list, model->functions[i]->attribute_proto, model->functions[i]->n_attribute_proto);
    }
}

static int compare_names(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

hg_status hg_onnx_list_external(const Onnx__ModelProto *model, hg_arena *arena, const char ***names, size_t *count,
                                hg_error *err) {
    location_list list = {0};
    note_model(&list, model);
    list = (location_list){.names = hg_arena_array(arena, list.count, sizeof *list.names, err)};
    if (!list.names) return HG_NO_MEMORY;
    note_model(&list, model);
    qsort(list.names, list.count, sizeof *list.names, compare_names);
    *names = list.names;
    *count = 0;
    for (size_t i = 0; i < list.count; i++)
        if (*count == 0 || strcmp(list.names[*count - 1], list.names[i]) != 0) list.names[(*count)++] = list.names[i];
    return HG_OK;
}

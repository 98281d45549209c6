/* A file is the length of its header in eight bytes, the header as JSON, and then the tensors' bytes. */
#include "models/checkpoint/safetensors.h"

#include <endian.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/wire/json_file.h"
#include "models/checkpoint/reader.h"
#include "models/onnx/foreign.h"

/* For all shards together. A model of 400 billion parameters has 150 kB. */
enum { MAX_HEADER_BYTES = 4 << 20 };

struct hg_shard {
    hg_weight_file *file;
    uint64_t data_offset;
};

static hg_status list_shards(const json_t *index, json_t *seen, hg_arena *arena, const char ***names, size_t *count,
                             hg_error *err) {
    json_t *map = json_object_get(index, "weight_map"), *value;
    const char *key;
    if (json_object_size(map) == 0) return hg_fail(err, HG_INVALID, "the index has no weight_map");
    json_object_foreach(map, key, value) {
        const char *name = json_string_value(value);
        if (!name || !*name || strchr(name, '/'))
            return hg_fail(err, HG_INVALID, "the index must put %.200s in a file of its own folder", key);
        if (json_object_set(seen, name, value) != 0) return hg_fail(err, HG_NO_MEMORY, "out of memory");
    }
    *count = 0;
    if (!(*names = hg_arena_array(arena, json_object_size(seen), sizeof **names, err))) return HG_NO_MEMORY;
    json_object_foreach(seen, key, value) {
        if (!((*names)[(*count)++] = hg_arena_text(arena, key, strlen(key), err))) return HG_NO_MEMORY;
    }
    return HG_OK;
}

hg_status hg_checkpoint_shards(const char *folder, const char *name, hg_arena *arena, const char ***names,
                               size_t *count, hg_error *err) {
    json_t *index;
    HG_TRY(hg_json_file_load(folder, name, &index, err));
    if (!index) return hg_fail(err, HG_NOT_FOUND, "%s is missing", name);
    json_t *seen = json_object();
    hg_status status = list_shards(index, seen, arena, names, count, err);
    json_decref(seen);
    json_decref(index);
    return status;
}

static hg_status find_data(struct hg_shard *shard, hg_error *err) {
    struct {
        uint64_t length;
        char first;
    } start = {0};
    uint64_t bytes = hg_weight_file_bytes(shard->file);
    if (bytes > sizeof start.length) HG_TRY(hg_weight_file_read(shard->file, 0, sizeof start.length + 1, &start, err));
    uint64_t length = le64toh(start.length);
    if (start.first != '{' || length > UINT32_MAX) {
        const char *format = hg_onnx_foreign_format(shard->file);
        return hg_fail(err, HG_INVALID, "the file is %s", format ? format : "not in the safetensors format");
    }
    shard->data_offset = sizeof length + length;
    if (shard->data_offset > bytes) return hg_fail(err, HG_INVALID, "truncated: the file ends inside its header");
    return HG_OK;
}

static hg_status read_header(const struct hg_shard *shard, hg_memory_budget *budget, json_t **out, hg_error *err) {
    hg_arena scratch = {.budget = budget};
    size_t bytes = shard->data_offset - sizeof(uint64_t);
    char *text = hg_arena_bytes(&scratch, bytes, err);
    hg_status status = text ? hg_weight_file_read(shard->file, sizeof(uint64_t), bytes, text, err) : HG_NO_MEMORY;
    json_error_t fault;
    if (status == HG_OK && !(*out = json_loadb(text, bytes, JSON_REJECT_DUPLICATES, &fault)))
        status = hg_fail(err, HG_INVALID, "the header is not JSON: %s", fault.text);
    hg_arena_fini(&scratch);
    return status;
}

static hg_status add_entries(hg_safetensors *tensors, json_t *header, size_t shard, hg_error *err) {
    const char *name;
    json_t *entry;
    json_object_del(header, "__metadata__");
    json_object_foreach(header, name, entry) {
        if (!json_is_object(entry)) return hg_fail(err, HG_INVALID, "tensor %.200s has no description", name);
        if (hg_safetensors_has(tensors, name))
            return hg_fail(err, HG_INVALID, "tensor %.200s is in another shard too", name);
        if (json_object_set_new(entry, "shard", json_integer((json_int_t)shard)) != 0 ||
            json_object_set(tensors->entries, name, entry) != 0)
            return hg_fail(err, HG_NO_MEMORY, "out of memory");
    }
    return HG_OK;
}

static hg_status open_shard(hg_safetensors *tensors, size_t shard, const char *path, hg_graph *graph,
                            uint64_t *header_bytes, hg_error *err) {
    json_t *header = NULL;
    hg_status status = hg_weight_file_open(&graph->files, path, &tensors->shards[shard].file, err);
    if (status == HG_NOT_FOUND) hg_error_set(err, "the file is missing");
    if (status == HG_OK) status = find_data(&tensors->shards[shard], err);
    if (status == HG_OK && (*header_bytes += tensors->shards[shard].data_offset) > MAX_HEADER_BYTES)
        status = hg_fail(err, HG_UNSUPPORTED, "the headers add up to more than %d bytes", MAX_HEADER_BYTES);
    if (status == HG_OK) status = read_header(&tensors->shards[shard], graph->arena.budget, &header, err);
    if (status == HG_OK) status = add_entries(tensors, header, shard, err);
    json_decref(header);
    return status == HG_OK ? HG_OK : hg_context(err, status, "%s", tensors->shard_names[shard]);
}

static hg_status join(char path[PATH_MAX], const char *folder, const char *name, hg_error *err) {
    bool fits = snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
    return fits ? HG_OK : hg_fail(err, HG_INVALID, "the path of %.200s is too long", name);
}

hg_status hg_safetensors_open(const char *folder, const char *name, hg_graph *graph, hg_safetensors *out,
                              hg_error *err) {
    *out = (hg_safetensors){.entries = json_object()};
    char path[PATH_MAX];
    size_t count = 1;
    if (fnmatch("*.json", name, 0) == 0) {
        HG_TRY(hg_checkpoint_shards(folder, name, &graph->arena, &out->shard_names, &count, err));
    } else {
        if (!(out->shard_names = hg_arena_array(&graph->arena, 1, sizeof *out->shard_names, err))) return HG_NO_MEMORY;
        out->shard_names[0] = name;
    }
    if (!(out->shards = hg_arena_array(&graph->arena, count, sizeof *out->shards, err))) return HG_NO_MEMORY;
    uint64_t header_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        HG_TRY(join(path, folder, out->shard_names[i], err));
        HG_TRY(open_shard(out, i, path, graph, &header_bytes, err));
    }
    return HG_OK;
}

void hg_safetensors_fini(hg_safetensors *tensors) {
    json_decref(tensors->entries);
    hg_arena_fini(&tensors->arena);
}

bool hg_safetensors_is_transposed(const hg_safetensors *tensors, const char *name) {
    return tensors->exported &&
           tensors->exported[json_integer_value(json_object_get(tensors->entries, name))].is_transposed;
}

bool hg_safetensors_has(const hg_safetensors *tensors, const char *name) {
    return json_object_get(tensors->entries, name) != NULL;
}

static bool read_counts(const json_t *list, size_t most, int64_t *out) {
    if (!json_is_array(list) || json_array_size(list) > most) return false;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (!json_is_integer(item) || (out[i] = json_integer_value(item)) < 0) return false;
    }
    return true;
}

static hg_status read_type(const char *name, hg_type *out, hg_error *err) {
    static const char *const names[] = {[HG_F32] = "F32", [HG_F16] = "F16", [HG_BF16] = "BF16"};
    for (*out = 0; *out < HG_COUNT(names); ++*out)
        if (strcmp(name, names[*out]) == 0) return HG_OK;
    return hg_fail(err, HG_UNSUPPORTED, "it is %.20s, not F32, F16 or BF16%s", name,
                   strcmp(name, "F64") == 0 ? "" : "; serve the unquantised checkpoint, with --precision w8 or w4");
}

static hg_status describe(const json_t *entry, const struct hg_shard *shard, hg_constant *out, hg_error *err) {
    const json_t *dims = json_object_get(entry, "shape"), *offsets = json_object_get(entry, "data_offsets");
    const char *type = json_string_value(json_object_get(entry, "dtype"));
    int64_t range[2] = {0};
    *out = (hg_constant){.tensor.shape.rank = (int)json_array_size(dims), .file = shard->file};
    hg_tensor *tensor = &out->tensor;
    if (!type || !read_counts(dims, HG_MAX_RANK, tensor->shape.dims) || hg_shape_elements(&tensor->shape) < 0 ||
        json_array_size(offsets) != 2 || !read_counts(offsets, 2, range))
        return hg_fail(err, HG_INVALID, "it needs a valid dtype, shape and data_offsets");
    HG_TRY(read_type(type, &tensor->type, err));
    if (range[1] - range[0] != (int64_t)hg_tensor_bytes(tensor))
        return hg_fail(err, HG_INVALID, "%s %s needs %zu bytes, but its data_offsets span %" PRId64, type,
                       hg_shape_format(&tensor->shape).text, hg_tensor_bytes(tensor), range[1] - range[0]);
    out->file_offset = shard->data_offset + range[0];
    uint64_t end = shard->data_offset + range[1], bytes = hg_weight_file_bytes(shard->file);
    if (end <= bytes) return HG_OK;
    return hg_fail(err, HG_INVALID, "truncated: the tensor ends at byte %" PRIu64 ", but the file has %" PRIu64, end,
                   bytes);
}

hg_status hg_safetensors_get(const hg_safetensors *tensors, const char *name, hg_constant *out, hg_error *err) {
    const json_t *entry = json_object_get(tensors->entries, name);
    if (tensors->exported) {
        *out = tensors->exported[json_integer_value(entry)].constant;
        return HG_OK;
    }
    json_int_t shard = json_integer_value(json_object_get(entry, "shard"));
    hg_status status = describe(entry, &tensors->shards[shard], out, err);
    return status == HG_OK ? HG_OK : hg_context(err, status, "%s: tensor %s", tensors->shard_names[shard], name);
}

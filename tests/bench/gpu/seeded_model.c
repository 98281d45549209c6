/* Carries a real graph to another machine without its weights. `strip` replaces each large f32 tensor with a reference
 * to a file, and keeps only its size, mean and deviation. `fill` then writes that file with seeded values. */
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <onnx.pb-c.h>

#include "tests/support/files.h"

/* Biases and norms' parameters are smaller than this, and keep their values. */
enum { SMALLEST_STRIPPED_BYTES = 16 * 1024 };

static const char usage[] = "usage: seeded_model strip MODEL.onnx FOLDER\n"
                            "       seeded_model fill FOLDER\n";

/* recipe.bin is an array of these, in the order of weights.bin. */
typedef struct {
    uint64_t count;
    double mean, deviation;
} recipe;

typedef struct {
    char text[PATH_MAX];
} path;

static path path_in(const char *folder, const char *name) {
    path joined;
    snprintf(joined.text, sizeof joined.text, "%s/%s", folder, name);
    return joined;
}

static void *allocate(size_t count, size_t item_bytes) {
    void *memory = calloc(count + 1, item_bytes);
    if (!memory) abort();
    return memory;
}

static recipe measure(const float *values, uint64_t count) {
    double sum = 0, squares = 0;
    for (uint64_t i = 0; i < count; i++) {
        sum += values[i];
        squares += (double)values[i] * values[i];
    }
    double mean = sum / (double)count;
    return (recipe){count, mean, sqrt(fmax(squares / (double)count - mean * mean, 0))};
}

/* The message owns the entries, as it does those that were parsed. */
static Onnx__StringStringEntryProto *create_entry(const char *key, const char *value) {
    Onnx__StringStringEntryProto *entry = allocate(1, sizeof *entry);
    onnx__string_string_entry_proto__init(entry);
    entry->key = strdup(key);
    entry->value = strdup(value);
    return entry;
}

static Onnx__StringStringEntryProto *create_number_entry(const char *key, size_t value) {
    char text[24];
    snprintf(text, sizeof text, "%zu", value);
    return create_entry(key, text);
}

static void refer_to_file(Onnx__TensorProto *tensor, size_t offset) {
    tensor->n_external_data = 3;
    tensor->external_data = allocate(tensor->n_external_data, sizeof *tensor->external_data);
    tensor->external_data[0] = create_entry("location", "weights.bin");
    tensor->external_data[1] = create_number_entry("offset", offset);
    tensor->external_data[2] = create_number_entry("length", tensor->raw_data.len);
    tensor->has_raw_data = 0;
    tensor->has_data_location = 1;
    tensor->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
}

static int strip(const char *source, const char *folder) {
    size_t bytes, count = 0, offset = 0;
    char *file = test_file_read(source, &bytes);
    Onnx__ModelProto *model = onnx__model_proto__unpack(NULL, bytes, (const uint8_t *)file);
    free(file);
    if (!model || !model->graph) {
        fprintf(stderr, "seeded_model: %s is not an ONNX model\n", source);
        return EXIT_FAILURE;
    }
    recipe *recipes = allocate(model->graph->n_initializer, sizeof *recipes);
    for (size_t i = 0; i < model->graph->n_initializer; i++) {
        Onnx__TensorProto *tensor = model->graph->initializer[i];
        if (tensor->data_type != ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT || tensor->raw_data.len < SMALLEST_STRIPPED_BYTES)
            continue;
        recipes[count++] = measure((const float *)tensor->raw_data.data, tensor->raw_data.len / sizeof(float));
        refer_to_file(tensor, offset);
        offset += tensor->raw_data.len;
    }
    uint8_t *packed = allocate(onnx__model_proto__get_packed_size(model), 1);
    test_file_write(path_in(folder, "model.onnx").text, packed, onnx__model_proto__pack(model, packed));
    test_file_write(path_in(folder, "recipe.bin").text, recipes, count * sizeof *recipes);
    free(packed);
    free(recipes);
    onnx__model_proto__free_unpacked(model, NULL);
    return EXIT_SUCCESS;
}

static int fill(const char *folder) {
    size_t bytes, total = 0;
    recipe *recipes = (recipe *)test_file_read(path_in(folder, "recipe.bin").text, &bytes);
    const recipe *end = recipes + bytes / sizeof *recipes;
    for (const recipe *each = recipes; each < end; each++) total += each->count;
    float *weights = allocate(total, sizeof *weights), *next = weights;
    unsigned short seed[3] = {1, 2, 3};
    for (const recipe *each = recipes; each < end; each++)
        for (uint64_t i = 0; i < each->count; i++)
            *next++ = (float)(each->mean + each->deviation * sqrt(12) * (erand48(seed) - 0.5));
    test_file_write(path_in(folder, "weights.bin").text, weights, total * sizeof *weights);
    free(weights);
    free(recipes);
    return EXIT_SUCCESS;
}

int main(int count, char **words) {
    if (count == 4 && strcmp(words[1], "strip") == 0) return strip(words[2], words[3]);
    if (count == 3 && strcmp(words[1], "fill") == 0) return fill(words[2]);
    fputs(usage, stderr);
    return EXIT_FAILURE;
}

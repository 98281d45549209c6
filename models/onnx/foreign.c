#include "models/onnx/foreign.h"

#include <string.h>
#include <strings.h>

enum { MAX_POINTER_BYTES = 1024 };

static const char lfs_pointer[] = "a Git LFS pointer; fetch the real file with `git lfs pull`";

static const struct {
    size_t offset;
    const char *magic, *description;
} formats[] = {
    {0, "version https://git-lfs", lfs_pointer},
    {0, "GGUF", "a GGUF file; look for the model's ONNX export"},
    {0, "PK\3\4", "a zip archive, as PyTorch checkpoints are; unpack it, or export the model to ONNX"},
    {0, "\x80\2", "a pickle, as older PyTorch checkpoints are; export the model to ONNX"},
    {0, "\x1f\x8b", "a gzip archive; unpack it"},
    {0, "\x89HDF", "an HDF5 file, as Keras saves; export the model to ONNX"},
    {4, "TFL3", "a TensorFlow Lite model; convert it to ONNX"},
    {4, "ORTM", "a model in ONNX Runtime's own format; use the .onnx file that it was made from"},
};

const char *hg_onnx_foreign_format(const hg_weight_file *file) {
    char head[256] = "";
    hg_error ignored;
    size_t bytes = hg_min(hg_weight_file_bytes(file), sizeof head - 1);
    if (hg_weight_file_read(file, 0, bytes, head, &ignored) != HG_OK) return NULL;
    if (bytes == 0) return "empty";
    /* The length of a JSON header in eight bytes, then the header. */
    if (memcmp(head + 4, "\0\0\0\0{", 5) == 0)
        return "a safetensors file, which has weights but no graph; export the model to ONNX";
    for (size_t i = 0; i < HG_COUNT(formats); i++)
        if (memcmp(head + formats[i].offset, formats[i].magic, strlen(formats[i].magic)) == 0)
            return formats[i].description;
    const char *text = head + strspn(head, " \t\r\n");
    if (strncasecmp(text, "<!doctype html", 14) == 0 || strncasecmp(text, "<html", 5) == 0)
        return "an HTML page; download the file itself, not the page that shows it";
    return text[0] == '{' && strchr(text, '"') ? "a JSON document" : NULL;
}

bool hg_onnx_is_lfs_pointer(const hg_weight_file *file) {
    return hg_weight_file_bytes(file) <= MAX_POINTER_BYTES && hg_onnx_foreign_format(file) == lfs_pointer;
}

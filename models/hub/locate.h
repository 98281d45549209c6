/* From what a user types to a model's file on this machine. */
#pragma once

#include <limits.h>

#include "base/status.h"

typedef struct {
    char path[PATH_MAX]; /* an .onnx file, a checkpoint's safetensors or their index, or the folder of Whisper's export
                          */
    char folder[PATH_MAX]; /* where its tokenizer.json, config.json and the like are, if it has them */
    char repository[256];  /* "OWNER/NAME" if it came from the hub, or empty */
    char name[256];        /* the default name to serve it under */
    hg_error warning;      /* empty, or why a cached revision stands in for the hub's newest */
} hg_model_location;

/* Told of a download as it goes; the last call for a file has `done_bytes == total_bytes`. */
typedef void hg_download_progress(void *context, const char *file, uint64_t done_bytes, uint64_t total_bytes);

/* `source` is such a file, a folder, or hf:OWNER/NAME[@REVISION][:FILE], which is downloaded unless it is cached.
 * A checkpoint that we can build wins over ONNX files, and among those the unquantised model.onnx. `progress` may be
 * NULL. */
HG_MUST_CHECK hg_status hg_model_locate(const char *source, hg_download_progress *progress, void *context,
                                        hg_model_location *out, hg_error *err);

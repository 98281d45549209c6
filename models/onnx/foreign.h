/* Recognises the files that people mistake for ONNX. */
#pragma once

#include <stdbool.h>

#include "models/weight_file.h"

/* What the file is, with advice ("a Git LFS pointer; ..."), or NULL. It judges by the first bytes alone, so ask only
 * about a file that has already failed. */
const char *hg_onnx_foreign_format(const hg_weight_file *file);

/* This one is sure enough to ask of any file. */
bool hg_onnx_is_lfs_pointer(const hg_weight_file *file);

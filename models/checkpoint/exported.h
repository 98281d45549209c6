/* Optimum exports Whisper as an encoder's file and a decoder's. They are read only for their weights, under the names
 * that a checkpoint has for them, and the graph is built from config.json. */
#pragma once

#include "models/checkpoint/safetensors.h"

/* As hg_safetensors_open, for the export in `folder`. */
HG_MUST_CHECK hg_status hg_exported_open(const char *folder, hg_graph *graph, hg_safetensors *out, hg_error *err);

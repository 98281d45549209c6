/* Builds a Hugging Face checkpoint, which is a config.json beside safetensors files, into the graph IR. */
#pragma once

#include "models/graph/graph.h"

#define HG_CHECKPOINT_CONFIG "config.json"
#define HG_CHECKPOINT_WEIGHTS "model.safetensors"
#define HG_CHECKPOINT_INDEX HG_CHECKPOINT_WEIGHTS ".index.json"
#define HG_CHECKPOINT_SHARD_PATTERN "*-[0-9]*-of-[0-9]*.safetensors"
/* Optimum's export of Whisper. Its folder is read as a checkpoint is, with config.json there or one folder up. */
#define HG_EXPORTED_ENCODER "encoder_model.onnx"
#define HG_EXPORTED_DECODER "decoder_model.onnx"
#define HG_EXPORTED_MERGED_DECODER "decoder_model_merged.onnx"

/* Whether the path is a folder, or is named like a safetensors file or the index of several. */
bool hg_checkpoint_is(const char *path);

/* Fills a graph that is zeroed but for its arena's budget; the caller finishes it, on failure too. The graph is in the
 * form of models/ops/sequence.h, and all its weights stay in their files. */
HG_MUST_CHECK hg_status hg_checkpoint_read(const char *path, hg_graph *graph, hg_error *err);

/* Fails as hg_checkpoint_read would for anything in the folder's config.json, but needs no weights. */
HG_MUST_CHECK hg_status hg_checkpoint_check(const char *folder, hg_error *err);

/* The files of the folder that its index names, each once. The list lives in `arena`. */
HG_MUST_CHECK hg_status hg_checkpoint_shards(const char *folder, const char *index, hg_arena *arena,
                                             const char ***names, size_t *count, hg_error *err);

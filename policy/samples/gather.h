/* Where samples come from, other than live requests. Each call adds to a set that the caller finishes, on failure too.
 * Too few samples is no failure here: the search says so. */
#pragma once

#include <limits.h>

#include "models/engine.h"
#include "policy/samples/sample.h"

/* Told of each file that gave no sample, by its path within the folder. */
typedef void hg_skip_listener(void *context, const char *name, const char *reason);

/* Reads the files of `folder` and of the folders in it, or an even choice of them if there are many; `folder` may also
 * be one file. It fails if the folder cannot be listed, or for want of memory. docs/plans.md lists the formats. */
HG_MUST_CHECK hg_status hg_samples_read(const hg_subject *subject, const char *folder, hg_skip_listener *on_skip,
                                        void *context, hg_sample_set *set, hg_error *err);

typedef struct {
    char text[PATH_MAX + sizeof "/samples"];
} hg_samples_path;

/* Whether a model's folder has a samples/ folder. */
bool hg_samples_find(const char *model_folder, hg_samples_path *out);

/* Called between runs, with the share of a stage that is done. It may wait, which pauses the work. False cancels that,
 * with HG_BUSY. `busy_ns` is each device's time since the last call. */
typedef bool hg_progress_listener(void *context, const char *stage, double share, const uint64_t *busy_ns);

/* Text of our own for an embedding or reranking model; and for a language model, what `exact` writes from that. It is
 * the same each time. Any other model gets none. */
HG_MUST_CHECK hg_status hg_samples_invent(const hg_subject *subject, hg_engine *exact,
                                          hg_progress_listener *on_progress, void *context, hg_sample_set *set,
                                          hg_error *err);

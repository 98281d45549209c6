/* Runs a graph in sequence form with all pieces as one row of tokens. A binding depends only on how many tokens there
 * are and how many are wanted; whose they are is run-time data. Only models/ includes this. */
#pragma once

#include <string.h>

#include "models/ops/sequence.h"
#include "models/run/cache.h"
#include "models/text/forward/kv_cache.h"
#include "models/text/forward/parts.h"

enum { HG_MAX_SEQUENCE_INPUTS = 3, HG_MAX_PACKED_INPUTS = HG_MAX_SEQUENCE_INPUTS + HG_PACKED_INPUTS };

static inline int64_t hg_pages_for(int64_t tokens) { return hg_divide_up(tokens, HG_PAGE_TOKENS); }
static inline bool hg_is_source(const hg_port *input) { return strcmp(input->name, HG_INPUT_AUDIO) == 0; }

typedef struct {
    int64_t tokens, pages, picks, source_rows;
} hg_packed_size;

/* The types and shapes of a run's inputs. `inputs` has room for HG_MAX_PACKED_INPUTS. */
void hg_packed_shapes(const hg_graph *graph, hg_packed_size size, hg_tensor *inputs);

/* Host memory that only grows. */
typedef struct {
    hg_arena arena;
    char *data;
    size_t bytes;
} hg_host_buffer;

/* It may not move. Taps may be added to its `packing` before the first run. */
typedef struct {
    hg_sequence_kind kind;
    int64_t row_width, frames;
    bool uses_card;
    hg_kv_cache kv;
    hg_packing packing;
    hg_binding_cache cache;
    hg_host_buffer staged, downloaded;

    /* The latest run: */
    const hg_binding *binding;
    hg_tensor inputs[HG_MAX_PACKED_INPUTS];
    int64_t tokens, wanted; /* true counts; the inputs' shapes may be larger */
} hg_packed_runner;

/* Finish it on failure too. */
HG_MUST_CHECK hg_status hg_packed_init(hg_packed_runner *runner, const hg_engine *engine, size_t max_pages,
                                       size_t max_sources, int64_t max_positions, hg_error *err);
void hg_packed_fini(hg_packed_runner *runner);
void hg_packed_trim(hg_packed_runner *runner);

typedef struct {
    const hg_piece *pieces;
    size_t count; /* at least one */

    /* With cross-attention: */
    const size_t *sources; /* which one each piece sees */
    bool stores_source;    /* the run makes the first piece's source from these, and ignores its tokens: */
    const float *samples;
    size_t sample_count;
} hg_packed_batch;

/* As hg_forward_run and hg_forward_profile. `out` comes zeroed. */
HG_MUST_CHECK hg_status hg_packed_run(hg_packed_runner *runner, const hg_packed_batch *batch, hg_forward_result *out,
                                      hg_error *err);
HG_MUST_CHECK hg_status hg_packed_profile(hg_packed_runner *runner, const hg_packed_batch *batch, int repeats,
                                          hg_arena *arena, hg_step_report **reports, size_t *report_count,
                                          hg_error *err);

/* Copies `rows` rows of each of the latest run's taps to `taps`, one tap after another. It adds to the result's time.
 */
HG_MUST_CHECK hg_status hg_packed_fetch_taps(hg_packed_runner *runner, int64_t first_row, int64_t rows, float *taps,
                                             hg_forward_result *out, hg_error *err);

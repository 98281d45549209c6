/* What the files of this folder share. */
#pragma once

#include "policy/error/tester.h"
#include "policy/search/search.h"

/* Samples with the exact model's answers. */
typedef struct {
    const hg_sample *samples[HG_MAX_SAMPLES / 2];
    const hg_reference *references[HG_MAX_SAMPLES / 2];
    size_t count;
} hg_exam;

/* A device and a precision other than f32, and what each layer loses in it. */
typedef struct {
    hg_placement placement;
    hg_engine *holder; /* of the uniform plan. It keeps the packed weights, for the other plans to share */
    double uniform_error;
    double *errors; /* for each layer, as errors add; NAN if it is no candidate */
    size_t *group_sizes;
} hg_format;

/* The first quarter of the samples calibrates, the second guides the search, and the rest is held out. A plan does
 * better on what it was calibrated with, so those samples would be a poor guide. */
typedef struct {
    const hg_search_request *request;
    hg_book *book;
    hg_arena arena;
    hg_error *err;
    size_t layer_count;
    const hg_layer *layers;
    double seconds;

    hg_exam guide, held_out;
    double sample_seconds; /* the exact engine's mean */
    const hg_costs *costs;
    double phase_costs[HG_PHASE_COUNT]; /* of the exact plan, by the objective */
    hg_format formats[HG_MAX_DEVICES * HG_PRECISION_COUNT];
    size_t format_count;
    hg_error refusal; /* why a plan could not be run, if any could not */

    const char *stage;
    double share;
    uint64_t start_ns, paused_ns, busy_ns[HG_MAX_DEVICES];
} hg_searcher;

/* Relative L2 errors add in their squares. */
static inline double hg_as_errors_add(const hg_searcher *self, double error) {
    return self->book->key.measure == HG_MEASURE_L2 ? error * error : error;
}

/* The bound that `times` as many samples would give, widened by the request's margin. */
static inline double hg_searcher_bound(const hg_searcher *self, const hg_evidence *evidence, double times) {
    return hg_evidence_foreseen_bound(evidence, times) * (1 + self->request->margin);
}

/* Since the start, pauses apart. */
double hg_searcher_elapsed_seconds(const hg_searcher *self);
/* Reports the stage and its share. HG_BUSY if the search is cancelled. */
HG_MUST_CHECK hg_status hg_searcher_tell(hg_searcher *self);

/* Fills both exams, as far as time and memory allow. */
HG_MUST_CHECK hg_status hg_searcher_record(hg_searcher *self);
HG_MUST_CHECK hg_status hg_searcher_calibrate(hg_searcher *self);

/* The exact plan with the calibration, in `arena`. */
HG_MUST_CHECK hg_status hg_searcher_start_plan(hg_searcher *self, hg_arena *arena, hg_plan *out);
/* In all phases, if that is possible. */
void hg_searcher_place(const hg_searcher *self, hg_plan *plan, size_t layer, hg_placement placement);
/* Runs the exam's first `count` samples. A plan that does not fit, or cannot run, has an infinite error. If `kept` is
 * not NULL, it gets the plan's engine or NULL. */
HG_MUST_CHECK hg_status hg_searcher_run(hg_searcher *self, const hg_plan *plan, const hg_exam *exam, size_t count,
                                        hg_evidence *out, hg_engine **kept);

/* The widest first. Plans must then pack their own weights in that format. False if there is none. */
bool hg_searcher_release_holder(hg_searcher *self);

/* Lists the formats in which some layer is cheaper than in f32, with an error of zero for each such layer. */
HG_MUST_CHECK hg_status hg_searcher_list_formats(hg_searcher *self);
/* Measures those errors. None below `finest` matters, nor how far one is above `widest`. */
HG_MUST_CHECK hg_status hg_searcher_probe(hg_searcher *self, double finest, double widest);
/* Of precisions that come to the same for a layer, as they do for an attention, asks for the one that was measured. */
void hg_searcher_name_precisions(const hg_searcher *self, hg_plan *plan);
/* An hg_error_source, whose context is the searcher. */
double hg_searcher_layer_error(const void *context, hg_phase phase, size_t layer, hg_placement placement);
HG_MUST_CHECK hg_status hg_searcher_list_alternatives(hg_searcher *self);

/* Fills the plans, the curve and the reasons of a book whose verdicts are by rising limit. */
HG_MUST_CHECK hg_status hg_searcher_choose(hg_searcher *self);

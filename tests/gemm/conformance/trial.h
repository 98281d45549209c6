/* A trial is one seeded case: a step whose operands are in host memory, which is run by the reference and by a device.
 */
#pragma once

#include "base/arena.h"
#include "gemm/device.h"

enum { TRIAL_OUT = HG_STEP_INPUTS, TRIAL_OPERANDS, TRIAL_UNTOUCHED = 0xa5 };

/* The memory from an operand's lowest element to its highest. What its strides skip is NaN, or TRIAL_UNTOUCHED. */
typedef struct {
    char *bytes;
    int64_t count;
    bool *is_used;
} trial_buffer;

typedef struct {
    hg_device *device;
    hg_device *twin; /* one that promises the same bits: the CPU, with other threads; or NULL */
    bool is_full;
    hg_precision precision;
    int number;
    uint64_t random;

    hg_arena arena;
    hg_step step;
    const hg_weights *weights;    /* of a packed step */
    int64_t *run_ends, run_count; /* of self-attention: a device gets a step for each run of rows */
    int64_t first_reader;         /* if above zero, the rows from it on have no k and v */
    trial_buffer buffers[TRIAL_OPERANDS];
    char *result;  /* the device's copy of the output's buffer */
    double *slack; /* the error allowed to each element of that buffer */

    char label[400];
    hg_error failure; /* the first; empty if none */
    bool is_declined;
} trial;

/* Zeroed, and freed with the trial. Exits if there is no memory. */
void *trial_array(trial *t, int64_t count, size_t item_bytes);
void trial_describe(trial *t, const char *format, ...) HG_PRINTF(2, 3);
void trial_fail(trial *t, const char *format, ...) HG_PRINTF(2, 3);
/* Fails the trial unless `status` is HG_OK. */
bool trial_ok(trial *t, hg_status status, const hg_error *err);
static inline hg_operand *trial_operand(hg_step *step, int which) {
    return which == TRIAL_OUT ? &step->out : &step->in[which];
}

/* ---- Seeded choices (draw.c) */
uint64_t draw_bits(trial *t);
int64_t draw_between(trial *t, int64_t least, int64_t most);
bool draw_one_in(trial *t, int64_t count);
double draw_real(trial *t, double size); /* even from -size to size */
/* From one to the limit of this run's size, often small and often at the edge of a vector or a tile. */
int64_t draw_size(trial *t, int64_t small_limit, int64_t full_limit);
hg_type draw_real_type(trial *t); /* one that the device takes for activations */
hg_function draw_activation(trial *t);
/* Strides that keep the last axis dense, but may order the others anyhow and leave gaps. */
void draw_strides(trial *t, const hg_shape *shape, int64_t *strides);
hg_window draw_window(trial *t, int64_t small_side, int64_t full_side, int64_t pad_after[2]);

/* ---- Operands (trial.c). NULL strides are dense. Only the strides given are stored in the operand. */
void trial_add(trial *t, int which, hg_type type, hg_shape shape, const int64_t *strides);
void trial_add_dense(trial *t, int which, hg_type type, int64_t count);
/* Element `at` of an operand's buffer. */
void trial_set(trial *t, int which, int64_t at, double value);
double trial_get(trial *t, int which, int64_t at);
void trial_fill(trial *t, int which, double middle, double size);
/* Puts `value` in about one of each `one_in` elements. */
void trial_sprinkle(trial *t, int which, int64_t one_in, double value);
/* Moves an operand of a copy of the trial's step on by `count` elements. */
void trial_advance(hg_step *part, int which, int64_t count);

/* The trial's step, or one of its runs. */
hg_step trial_run_of(const trial *t, const hg_step *whole, int64_t index);
static inline int64_t trial_run_count(const trial *t) { return hg_max(t->run_count, 1); }

/* ---- Running (execute.c) */
/* Runs `step`, whose addresses lie in the trial's buffers, on `device`, and gives its copy of the output's buffer.
 * Writing outside that buffer fails the trial. Packing sets the step's precision. */
hg_status trial_execute(trial *t, hg_device *device, hg_step *step, char **result, hg_error *err);

/* ---- Judging (judge.c) */
/* Runs the step on the device. False if that fails or the device declines it. */
bool trial_run(trial *t);
/* Compares with the reference, allowing `slack`, these two, and the rounding of a narrow output. Zeros mean exact. */
void trial_judge(trial *t, double absolute, double relative);
/* If there is a twin, another run on `device` must give the bits of the first. */
void trial_judge_again(trial *t, hg_device *device, const char *what);
/* On the twin, the whole step and then `part` of it must give the bits that the device gave. */
void trial_judge_part(trial *t, hg_step *part);
/* Half a unit in the last place of one, or of a quantised format's largest value. */
double type_rounding(hg_type type);
double precision_rounding(hg_precision precision);

/* ---- The cases */
typedef void trial_case(trial *t);
trial_case case_layer, case_convolution, case_matmul, case_f64, case_experts, case_depthwise, case_pool, case_attention,
    case_packed_attention, case_cached_attention, case_hidden_tokens, case_cross_attention, case_norm, case_softmax,
    case_reduce, case_gather, case_bad_index, case_function, case_chain, case_copy, case_transpose, case_transfer,
    case_program;

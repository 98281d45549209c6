/* A product for the core: operands as plain matrices, their way into card memory, and the answer by plain loops. */
#pragma once

#include "fpga/core.h"
#include "fpga/sim/core_model.h"

typedef struct {
    hg_core_build build;
    hg_core_mode mode;
    int rows, columns, depth, block;
    int8_t levels[16];
    uint16_t *activations;    /* [rows][depth]: a byte, or a float's bits */
    uint16_t *weights;        /* [depth][columns]: likewise, or a nibble */
    float *activation_scales; /* [rows][blocks] */
    uint8_t *weight_scales;   /* [blocks of 32][columns] */
    uint32_t *results;        /* [rows][columns], as the core made them */
} problem;

uint64_t draw(void);

/* With random operands. Floats lie within a few powers of two of 1. */
problem problem_make(hg_core_build build, hg_core_mode mode, int rows, int columns, int depth, int block);
void problem_free(problem *p);

/* A problem in card memory. Each buffer begins at a random beat, and is just as long as fpga/core.h says. */
typedef struct {
    hg_core_layout layout;
    uint8_t *buffers[3];
    uint64_t arguments[HG_CORE_ARG_COUNT];
} placed;

placed problem_place(const problem *p, hg_core_model *model);
/* Fetches the results, and frees the buffers. */
void problem_collect(problem *p, placed *card, hg_core_model *model);

void core_start(hg_core_model *model, const uint64_t arguments[HG_CORE_ARG_COUNT]);
/* Waits for the interrupt and clears it. Returns STATUS. */
uint32_t core_wait(hg_core_model *model);

/* All of the above, and `problem_check`. */
void problem_run(problem *p, hg_core_model *model);

double float_value(hg_core_build build, uint16_t bits);
/* Fails unless every result has the bits that plain C gives it. */
void problem_check(const problem *p);

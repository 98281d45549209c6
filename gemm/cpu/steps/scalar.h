/* Element-wise work that has no vector form: casts, strided copies, and links on doubles and integers. */
#pragma once

#include "gemm/cpu/steps/kernels.h"

/* Elements at even distances. */
typedef struct {
    void *data;
    hg_type type;
    int64_t stride;
} hg_run;

/* Converts as a map does. Between equal types it copies the bits. */
void hg_convert_run(hg_run to, hg_run from, int64_t count);

void hg_link_doubles(const hg_link_tile *tile);
void hg_link_integers(const hg_link_tile *tile);
/* HG_FN_SIN, HG_FN_COS, HG_FN_POW, HG_FN_FMOD or HG_FN_MOD. */
float hg_rare_function(hg_function function, float x, float y);

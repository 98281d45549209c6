/* Where a call runs and in what precision: the cheapest way whose usual error its budget allows. */
#pragma once

#include <stdatomic.h>

#include "models/plan.h"
#include "store/row.h"

typedef struct {
    size_t device;
    hg_type type;           /* in which the device gets the operands */
    hg_precision precision; /* HG_PRECISION_F32 with HG_F64 */
} hg_gemm_way;

/* All that a choice is made from. Safe from any thread. */
typedef struct {
    const hg_device_list *devices;
    const char *named_device; /* which takes every call that it can; or NULL */
    bool seeks_latency;       /* in place of energy */
    /* Operations a second. Each is measured when a call first has to compare it, and is negative if that failed. */
    _Atomic double peaks[HG_MAX_DEVICES][HG_PRECISION_COUNT];
} hg_gemm_chooser;

typedef struct {
    int64_t m, n, k;
    hg_type type;
    bool is_b_resident;
    double most_usual_error; /* 0 keeps the caller's precision */
    uint32_t barred_devices; /* the CPU never is */
} hg_gemm_question;

/* False if it needs a peak that is not known yet: `out` then says which, for hg_gemm_measure. */
bool hg_gemm_choose(const hg_gemm_chooser *chooser, const hg_gemm_question *question, hg_gemm_way *out);
/* It takes about a tenth of a second. */
void hg_gemm_measure(hg_gemm_chooser *chooser, hg_gemm_way way);

/* The relative error of a product of normally distributed numbers of that type. It is 0 in their own precision. */
double hg_gemm_way_usual_error(hg_gemm_way way, hg_type type);
/* "cpu-f64", "cuda:0-tf32". */
void hg_gemm_way_name(hg_gemm_way way, const hg_device_list *devices, char name[HG_ROW_PLAN_BYTES]);

/* A plan's error over independent samples, and how high its true mean may be. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A decoder's prompt and its generated tokens may run in different precisions, and a budget holds for each. Any other
 * model has only the first part. */
typedef enum { HG_PART_FIRST, HG_PART_GENERATED, HG_PART_COUNT } hg_part;

/* One sample's error. Infinity stands for an output that is NaN, or has another shape. */
typedef struct {
    bool has[HG_PART_COUNT];
    double errors[HG_PART_COUNT];
} hg_deviation;

/* Empty when zeroed. Each sample counts the same, however long it is. */
typedef struct {
    struct hg_error_sums {
        double count, sums[3]; /* of the errors, their squares and their cubes */
    } parts[HG_PART_COUNT];
} hg_evidence;

void hg_evidence_add(hg_evidence *evidence, const hg_deviation *deviation);
/* The worse part's. */
double hg_evidence_mean(const hg_evidence *evidence);
/* A one-sided 99% confidence bound on that: Student's, widened for skew. Infinity with fewer than four samples. */
double hg_evidence_bound(const hg_evidence *evidence);
/* The bound that `times` as many samples like these would give. */
double hg_evidence_foreseen_bound(const hg_evidence *evidence, double times);

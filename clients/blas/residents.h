/* Which operands the server keeps, and under what names. An operand is named only if all of its bytes hash as the kept
 * one's did. A few samples decide which operands are worth that hash, so one that never repeats costs nothing. */
#pragma once

#include <pthread.h>

#include "clients/blas/product.h"

enum { HG_BLAS_RESIDENT_SETS = 1024, HG_BLAS_RESIDENT_WAYS = 4 };

typedef struct {
    uint64_t samples; /* their hash, with the size's; 0 for an operand that is not followed */
    uint64_t content[2];
} hg_blas_identity;

typedef struct {
    hg_blas_identity identity;
    uint8_t name[HG_GEMM_NAME_BYTES];
    uint64_t seen_at;
    int rest_count; /* sightings for which it is only sent */
    bool has_content, has_name;
} hg_blas_resident;

/* Ready once the first three are set and the rest is zero. The functions take the lock. */
typedef struct {
    pthread_mutex_t *lock;
    int first_rest_count; /* repeats that are only sent, before an operand is kept */
    uint64_t seed, sightings;
    hg_blas_resident sets[HG_BLAS_RESIDENT_SETS][HG_BLAS_RESIDENT_WAYS];
} hg_blas_residents;

/* Sets the source and the name of `operand`. */
hg_blas_identity hg_blas_residents_choose(hg_blas_residents *residents, const hg_blas_runs *runs,
                                          hg_gemm_operand *operand);
/* The server keeps it under `name`, or, if that is NULL, does not keep it. */
void hg_blas_residents_note(hg_blas_residents *residents, const hg_blas_identity *identity, const uint8_t *name);

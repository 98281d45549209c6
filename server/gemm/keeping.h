/* Operands in a tenant's store: the matrices themselves, and the blocks that devices have packed from them. */
#pragma once

#include <openssl/types.h>

#include "gemm/device.h"
#include "server/gemm/residents.h"
#include "server/gemm/view.h"

/* A tenant's way into the store. */
typedef struct {
    hg_residents *residents;
    const char *tenant;
    size_t limit_bytes;
} hg_locker;

/* Dense rows, as they were sent. */
typedef struct {
    hg_resident base;
    hg_device *cpu;
    char *data;
} hg_kept_matrix;

/* Held, or NULL. */
hg_kept_matrix *hg_kept_matrix_find(const hg_locker *locker, const uint8_t name[HG_DIGEST_BYTES]);

/* A matrix on its way in. It is named after the server's own copy, so a client that rewrites it meanwhile gets a name
 * that is true of what was kept. Ready when zeroed. */
typedef struct {
    hg_kept_matrix *copy;
    EVP_MD_CTX *hash;
    size_t done_bytes;
} hg_keeper;

/* Takes in the next megabyte of `stored`, whose rows are dense. True once it has ended, and `*out` is then held,
 * or NULL if there was no room. */
bool hg_keeper_advance(hg_keeper *keeper, const hg_locker *locker, hg_device *cpu, hg_matrix_view stored,
                       hg_kept_matrix **out);
void hg_keeper_fini(hg_keeper *keeper);

typedef struct {
    hg_resident base;
    hg_device *device;
    hg_packed *packed;
} hg_packed_block;

/* From b[k, n]. It is in no store: its maker adds it to one, or calls `base.destroy`. */
HG_MUST_CHECK hg_status hg_packed_block_create(hg_device *device, hg_precision precision, hg_matrix_view b,
                                               hg_packed_block **out, hg_error *err);

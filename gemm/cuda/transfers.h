/* Copies between the host's memory and a card's, through a ring of pinned slots. The host fills or empties one slot
 * while the card moves another, and pinned copies overlap the kernels of other streams. */
#pragma once

#include "gemm/cuda/copier.h"
#include "gemm/cuda/executor.h"

enum { HG_CUDA_SLOTS = 4, HG_CUDA_SLOT_DELIVERIES = 16 };

/* Downloaded bytes that have yet to go from a slot to the caller. */
typedef struct {
    void *host;
    const void *pinned;
    size_t bytes;
} hg_cuda_delivery;

typedef struct {
    cudaEvent_t moved; /* follows the slot's last copy, once the ring has gone on to the next */
    size_t used_bytes, delivery_count;
    hg_cuda_delivery deliveries[HG_CUDA_SLOT_DELIVERIES];
} hg_cuda_slot;

typedef struct {
    cudaStream_t stream;
    hg_copier *copier;
    char *pinned;
    int current;
    hg_cuda_slot slots[HG_CUDA_SLOTS];
} hg_cuda_transfers;

/* `transfers` starts zeroed. */
cudaError_t hg_cuda_transfers_init(hg_cuda_transfers *transfers, cudaStream_t stream, hg_copier *copier);
void hg_cuda_transfers_fini(hg_cuda_transfers *transfers);

cudaError_t hg_cuda_transfers_upload(hg_cuda_transfers *transfers, void *memory, const void *host, size_t bytes);
cudaError_t hg_cuda_transfers_download(hg_cuda_transfers *transfers, void *host, const void *memory, size_t bytes);
/* Empties the ring once the stream has stopped. Downloads are delivered only if it `succeeded`. */
void hg_cuda_transfers_settle(hg_cuda_transfers *transfers, bool succeeded);

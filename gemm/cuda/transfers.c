#include "gemm/cuda/transfers.h"

enum { SLOT_BYTES = 2 << 20, PIECE_ALIGNMENT = 256 };

cudaError_t hg_cuda_transfers_init(hg_cuda_transfers *transfers, cudaStream_t stream, hg_copier *copier) {
    transfers->copier = copier;
    transfers->stream = stream;
    cudaError_t result =
        cudaHostAlloc((void **)&transfers->pinned, (size_t)HG_CUDA_SLOTS * SLOT_BYTES, cudaHostAllocDefault);
    for (int i = 0; i < HG_CUDA_SLOTS && result == cudaSuccess; i++)
        result = cudaEventCreateWithFlags(&transfers->slots[i].moved, cudaEventDisableTiming);
    return result;
}

void hg_cuda_transfers_fini(hg_cuda_transfers *transfers) {
    for (int i = 0; i < HG_CUDA_SLOTS; i++)
        if (transfers->slots[i].moved) cudaEventDestroy(transfers->slots[i].moved);
    if (transfers->pinned) cudaFreeHost(transfers->pinned);
}

static void empty_slot(hg_copier *copier, hg_cuda_slot *slot, bool delivers) {
    for (size_t i = 0; delivers && i < slot->delivery_count; i++)
        hg_copier_copy(copier, slot->deliveries[i].host, slot->deliveries[i].pinned, slot->deliveries[i].bytes);
    slot->used_bytes = slot->delivery_count = 0;
}

static cudaError_t advance(hg_cuda_transfers *transfers) {
    cudaError_t result = cudaEventRecord(transfers->slots[transfers->current].moved, transfers->stream);
    int next = (transfers->current + 1) % HG_CUDA_SLOTS;
    hg_cuda_slot *slot = &transfers->slots[next];
    if (result == cudaSuccess && slot->used_bytes > 0) result = cudaEventSynchronize(slot->moved);
    if (result != cudaSuccess) return result;
    empty_slot(transfers->copier, slot, true);
    transfers->current = next;
    return cudaSuccess;
}

/* Finds room in the current slot for the first piece of `bytes`. */
static cudaError_t reserve(hg_cuda_transfers *transfers, size_t bytes, char **pinned, size_t *piece_bytes) {
    *piece_bytes = bytes < SLOT_BYTES ? bytes : SLOT_BYTES;
    hg_cuda_slot *slot = &transfers->slots[transfers->current];
    if (slot->used_bytes + *piece_bytes > SLOT_BYTES || slot->delivery_count == HG_CUDA_SLOT_DELIVERIES) {
        cudaError_t result = advance(transfers);
        if (result != cudaSuccess) return result;
        slot = &transfers->slots[transfers->current];
    }
    *pinned = transfers->pinned + (size_t)transfers->current * SLOT_BYTES + slot->used_bytes;
    slot->used_bytes += hg_round_up((int64_t)*piece_bytes, PIECE_ALIGNMENT);
    return cudaSuccess;
}

cudaError_t hg_cuda_transfers_upload(hg_cuda_transfers *transfers, void *memory, const void *host, size_t bytes) {
    for (size_t done = 0, piece; done < bytes; done += piece) {
        char *pinned;
        cudaError_t result = reserve(transfers, bytes - done, &pinned, &piece);
        if (result != cudaSuccess) return result;
        hg_copier_copy(transfers->copier, pinned, (const char *)host + done, piece);
        result = cudaMemcpyAsync((char *)memory + done, pinned, piece, cudaMemcpyHostToDevice, transfers->stream);
        if (result != cudaSuccess) return result;
    }
    return cudaSuccess;
}

cudaError_t hg_cuda_transfers_download(hg_cuda_transfers *transfers, void *host, const void *memory, size_t bytes) {
    for (size_t done = 0, piece; done < bytes; done += piece) {
        char *pinned;
        cudaError_t result = reserve(transfers, bytes - done, &pinned, &piece);
        if (result != cudaSuccess) return result;
        result = cudaMemcpyAsync(pinned, (const char *)memory + done, piece, cudaMemcpyDeviceToHost, transfers->stream);
        if (result != cudaSuccess) return result;
        hg_cuda_slot *slot = &transfers->slots[transfers->current];
        slot->deliveries[slot->delivery_count++] = (hg_cuda_delivery){(char *)host + done, pinned, piece};
    }
    return cudaSuccess;
}

void hg_cuda_transfers_settle(hg_cuda_transfers *transfers, bool succeeded) {
    /* Oldest first, in case two downloads share their destination. */
    for (int i = 1; i <= HG_CUDA_SLOTS; i++)
        empty_slot(transfers->copier, &transfers->slots[(transfers->current + i) % HG_CUDA_SLOTS], succeeded);
}

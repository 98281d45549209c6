/* A queue is a stream, with the pinned memory, cuBLASLt workspace and timers that its work needs. */
#pragma once

#include "gemm/cuda/card.h"
#include "gemm/cuda/transfers.h"

enum { HG_CUDA_TIMERS = 8 };

/* Numbers for some steps, by which a kernel can say which of them met a bad index or a wrong sum. */
typedef struct hg_cuda_numbering {
    struct hg_cuda_numbering *next;
    const hg_step *steps;
    int64_t first, count;
} hg_cuda_numbering;

typedef struct {
    hg_queue base;
    cudaStream_t stream;
    hg_cuda_transfers transfers;
    void *workspace;

    /* A ring of events around each submit, so that the gaps between submits do not count as busy. */
    struct {
        cudaEvent_t start, stop;
    } timers[HG_CUDA_TIMERS];
    uint64_t timers_stopped, timers_read, busy_ns;

    hg_cuda_fault *fault, *fault_on_card; /* one piece of mapped memory, by its two addresses */
    hg_cuda_numbering *numberings;
    int64_t next_number;
    hg_status reported; /* what the next `wait` returns */
    hg_error report;
} hg_cuda_queue;

/* The device's operations. */
hg_status hg_cuda_queue_create(hg_device *device, hg_queue **out, hg_error *err);
void hg_cuda_queue_destroy(hg_queue *base);
hg_status hg_cuda_upload(hg_queue *queue, void *memory, const void *host, size_t bytes, hg_error *err);
hg_status hg_cuda_download(hg_queue *queue, void *host, const void *memory, size_t bytes, hg_error *err);
hg_status hg_cuda_wait(hg_queue *base, uint64_t *busy_ns, hg_error *err);

/* What the stream is given between these two counts as busy time. */
cudaError_t hg_cuda_queue_start_timer(hg_cuda_queue *queue);
cudaError_t hg_cuda_queue_stop_timer(hg_cuda_queue *queue);

/* Borrows `numbering` and the steps until they are forgotten, which waits for the stream. */
void hg_cuda_queue_number(hg_cuda_queue *queue, hg_cuda_numbering *numbering, const hg_step *steps, size_t count);
void hg_cuda_queue_forget(hg_cuda_queue *queue, hg_cuda_numbering *numbering);

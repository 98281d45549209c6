#include "gemm/cuda/queue.h"

#include <inttypes.h>
#include <stdlib.h>

#include "gemm/check/record.h"
#include "gemm/cuda/meter.h"

static cudaError_t start_queue(hg_cuda_queue *queue) {
    hg_copier *copier = ((hg_cuda_device *)queue->base.device)->copier;
    cudaError_t result = cudaStreamCreateWithFlags(&queue->stream, cudaStreamNonBlocking);
    if (result == cudaSuccess) result = hg_cuda_transfers_init(&queue->transfers, queue->stream, copier);
    if (result == cudaSuccess) result = cudaMalloc(&queue->workspace, HG_BLAS_WORKSPACE_BYTES);
    for (int i = 0; i < HG_CUDA_TIMERS && result == cudaSuccess; i++) {
        result = cudaEventCreateWithFlags(&queue->timers[i].start, cudaEventDefault);
        if (result == cudaSuccess) result = cudaEventCreateWithFlags(&queue->timers[i].stop, cudaEventDefault);
    }
    if (result == cudaSuccess)
        result = cudaHostAlloc((void **)&queue->fault, sizeof *queue->fault, cudaHostAllocMapped);
    if (result != cudaSuccess) return result;
    *queue->fault = (hg_cuda_fault){0};
    return cudaHostGetDevicePointer((void **)&queue->fault_on_card, queue->fault, 0);
}

hg_status hg_cuda_queue_create(hg_device *device, hg_queue **out, hg_error *err) {
    *out = NULL;
    HG_TRY(hg_cuda_select(device, err));
    hg_cuda_queue *queue = calloc(1, sizeof *queue);
    if (!queue) return hg_fail(err, HG_NO_MEMORY, "no memory for a queue of %s", device->name);
    queue->base.device = device;
    hg_status status = hg_cuda_check(start_queue(queue), "making a queue", err);
    if (status != HG_OK) {
        hg_cuda_queue_destroy(&queue->base);
        return hg_context(err, status, "%s", device->name);
    }
    *out = &queue->base;
    return HG_OK;
}

void hg_cuda_queue_destroy(hg_queue *base) {
    hg_cuda_queue *queue = (hg_cuda_queue *)base;
    if (!queue) return;
    hg_cuda_select_quietly(base->device);
    if (queue->stream) cudaStreamSynchronize(queue->stream);
    if (queue->fault) cudaFreeHost(queue->fault);
    for (int i = 0; i < HG_CUDA_TIMERS; i++) {
        if (queue->timers[i].start) cudaEventDestroy(queue->timers[i].start);
        if (queue->timers[i].stop) cudaEventDestroy(queue->timers[i].stop);
    }
    cudaFree(queue->workspace);
    hg_cuda_transfers_fini(&queue->transfers);
    if (queue->stream) cudaStreamDestroy(queue->stream);
    free(queue);
}

hg_status hg_cuda_upload(hg_queue *queue, void *memory, const void *host, size_t bytes, hg_error *err) {
    HG_TRY(hg_cuda_select(queue->device, err));
    return hg_cuda_check(hg_cuda_transfers_upload(&((hg_cuda_queue *)queue)->transfers, memory, host, bytes),
                         "copying to the card", err);
}

hg_status hg_cuda_download(hg_queue *queue, void *host, const void *memory, size_t bytes, hg_error *err) {
    HG_TRY(hg_cuda_select(queue->device, err));
    return hg_cuda_check(hg_cuda_transfers_download(&((hg_cuda_queue *)queue)->transfers, host, memory, bytes),
                         "copying from the card", err);
}

/* The timer must have finished. */
static cudaError_t read_oldest_timer(hg_cuda_queue *queue) {
    size_t oldest = queue->timers_read++ % HG_CUDA_TIMERS;
    float elapsed_ms;
    cudaError_t result = cudaEventElapsedTime(&elapsed_ms, queue->timers[oldest].start, queue->timers[oldest].stop);
    if (result == cudaSuccess) queue->busy_ns += (uint64_t)(elapsed_ms * 1e6);
    return result;
}

cudaError_t hg_cuda_queue_start_timer(hg_cuda_queue *queue) {
    size_t next = queue->timers_stopped % HG_CUDA_TIMERS;
    if (queue->timers_stopped - queue->timers_read == HG_CUDA_TIMERS) {
        cudaError_t result = cudaEventSynchronize(queue->timers[next].stop);
        if (result == cudaSuccess) result = read_oldest_timer(queue);
        if (result != cudaSuccess) return result;
    }
    return cudaEventRecord(queue->timers[next].start, queue->stream);
}

cudaError_t hg_cuda_queue_stop_timer(hg_cuda_queue *queue) {
    cudaError_t result = cudaEventRecord(queue->timers[queue->timers_stopped % HG_CUDA_TIMERS].stop, queue->stream);
    if (result == cudaSuccess) queue->timers_stopped++;
    return result;
}

static const hg_step *numbered_step(const hg_cuda_queue *queue, int64_t number) {
    for (const hg_cuda_numbering *each = queue->numberings; each; each = each->next)
        if (number >= each->first && number < each->first + each->count) return &each->steps[number - each->first];
    return NULL;
}

/* Puts the kernels' reports into words, while their steps are still there. The stream must have stopped. A mismatch
 * goes first, since a wrong sum can make a bad index. */
static void note_reports(hg_cuda_queue *queue) {
    const hg_cuda_fault fault = *queue->fault;
    *queue->fault = (hg_cuda_fault){0};
    if (fault.has_doubt || fault.has_wrong_sum) {
        const hg_step *step = numbered_step(queue, fault.mismatched_step);
        queue->reported = hg_checks_refuse(queue->base.device->checks, step ? step->name : "a GEMM",
                                           fault.has_wrong_sum, &queue->report);
    }
    const hg_step *step = fault.is_set ? numbered_step(queue, fault.step_number) : NULL;
    if (!step || queue->reported != HG_OK) return;
    const int64_t length = step->gather.lanes.length;
    queue->reported = hg_fail(&queue->report, HG_INVALID, "%s: index %" PRId64 " is outside %" PRId64 " to %" PRId64,
                              step->name, fault.index, -length, length - 1);
}

hg_status hg_cuda_wait(hg_queue *base, uint64_t *busy_ns, hg_error *err) {
    hg_cuda_queue *queue = (hg_cuda_queue *)base;
    cudaError_t result = cudaSetDevice(((hg_cuda_device *)base->device)->ordinal);
    if (result == cudaSuccess) result = cudaStreamSynchronize(queue->stream);
    hg_cuda_transfers_settle(&queue->transfers, result == cudaSuccess);
    while (result == cudaSuccess && queue->timers_read < queue->timers_stopped) result = read_oldest_timer(queue);
    queue->timers_read = queue->timers_stopped;
    hg_cuda_meter_add_busy(base->device->meter, queue->busy_ns);
    *busy_ns += queue->busy_ns;
    queue->busy_ns = 0;
    HG_TRY(hg_cuda_check(result, "waiting for the card", err));

    note_reports(queue);
    const hg_status status = queue->reported;
    if (status != HG_OK) *err = queue->report;
    queue->reported = HG_OK;
    return status;
}

void hg_cuda_queue_number(hg_cuda_queue *queue, hg_cuda_numbering *numbering, const hg_step *steps, size_t count) {
    *numbering = (hg_cuda_numbering){queue->numberings, steps, queue->next_number, (int64_t)count};
    queue->numberings = numbering;
    queue->next_number += (int64_t)count;
}

void hg_cuda_queue_forget(hg_cuda_queue *queue, hg_cuda_numbering *numbering) {
    if (cudaStreamSynchronize(queue->stream) == cudaSuccess) note_reports(queue);
    for (hg_cuda_numbering **link = &queue->numberings; *link; link = &(*link)->next) {
        if (*link != numbering) continue;
        *link = numbering->next;
        return;
    }
}

#include "gemm/cuda/peak.h"

#include "gemm/cuda/products/weights.h"
#include "gemm/cuda/queue.h"

/* The GEMM grows with the card. The filler is a modest number in every format. */
enum { SIDE_PER_MULTIPROCESSOR = 64, ROUNDS = 5, FILLER = 0x2c };

static hg_status time_best(hg_cuda_queue *queue, const hg_blas_call *call, uint64_t *best_ns, hg_error *err) {
    *best_ns = UINT64_MAX;
    for (int round = 0; round < ROUNDS; round++) {
        /* The first call hides the time that the second takes to launch. */
        HG_TRY(hg_blas_launch(call, queue->stream, queue->workspace, err));
        HG_TRY(hg_cuda_check(hg_cuda_queue_start_timer(queue), "timing a GEMM", err));
        HG_TRY(hg_blas_launch(call, queue->stream, queue->workspace, err));
        HG_TRY(hg_cuda_check(hg_cuda_queue_stop_timer(queue), "timing a GEMM", err));
        uint64_t busy_ns = 0;
        HG_TRY(hg_cuda_wait(&queue->base, &busy_ns, err));
        if (busy_ns < *best_ns) *best_ns = busy_ns;
    }
    return HG_OK;
}

static hg_type output_type(hg_precision precision) {
    if (precision == HG_PRECISION_INT8) return HG_I32;
    return precision == HG_PRECISION_FP8 ? HG_BF16 : hg_cuda_real_type(precision);
}

static hg_status measure(hg_cuda_queue *queue, hg_precision precision, double *out, hg_error *err) {
    hg_cuda_device *cuda = (hg_cuda_device *)queue->base.device;
    const int64_t side = (int64_t)SIDE_PER_MULTIPROCESSOR * cuda->card.multiprocessors, depth = side / 2;
    const size_t operand_bytes = side * depth * hg_cuda_element_bytes(precision);
    const size_t bytes = operand_bytes + side * side * hg_type_bytes(output_type(precision));
    void *memory;
    HG_TRY(cuda->base.ops->allocate(&cuda->base, bytes, &memory, err));
    const hg_blas_gemm gemm = {
        .precision = precision,
        .out_type = output_type(precision),
        .batch = 1,
        .m = side,
        .n = side,
        .k = depth,
        .alpha = 1,
        .a = {memory, depth, 0},
        .b = {memory, depth, 0},
        .out = {(char *)memory + operand_bytes, side, 0},
    };
    hg_blas_call call = {0};
    uint64_t best_ns = 0;
    hg_status status = hg_cuda_check(cudaMemsetAsync(memory, FILLER, operand_bytes, queue->stream), "filling", err);
    if (status == HG_OK) status = hg_blas_call_init(&call, cuda->blas, &gemm, err);
    if (status == HG_OK) status = time_best(queue, &call, &best_ns, err);
    hg_blas_call_fini(&call);
    cuda->base.ops->release(&cuda->base, memory, bytes);
    *out = 2e9 * (double)(side * side * depth) / (double)hg_max(1, (int64_t)best_ns);
    return status;
}

hg_status hg_cuda_measure_peak(hg_device *device, hg_precision precision, double *out, hg_error *err) {
    if (!hg_device_has(device, precision))
        return hg_fail(err, HG_UNSUPPORTED, "%s has no %s", device->name, hg_precision_name(precision));
    hg_queue *queue;
    HG_TRY(hg_cuda_queue_create(device, &queue, err));
    if (hg_cuda_is_blocked(precision)) precision = hg_cuda_half_precision(device);
    hg_status status = measure((hg_cuda_queue *)queue, precision, out, err);
    hg_cuda_queue_destroy(queue);
    return status;
}

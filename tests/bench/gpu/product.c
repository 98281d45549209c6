#include "tests/bench/gpu/product.h"

#include "gemm/cuda/products/plan.h"
#include "gemm/cuda/queue.h"
#include "tests/support/module.h"

struct bench_product {
    const hg_cuda_queue *queue;
    hg_blas_call call;
    cudaEvent_t start, stop;
};

static void require(cudaError_t result) {
    hg_error err;
    test_require(hg_cuda_check(result, "timing a product", &err), &err);
}

bench_product *bench_product_create(const bench_layer *layer) {
    bench_product *product = calloc(1, sizeof *product);
    if (!product) abort();
    product->queue = (const hg_cuda_queue *)layer->queue;
    const hg_cuda_device *device = (const hg_cuda_device *)layer->queue->device;
    hg_cuda_plan plan;
    hg_cuda_plan_gemm(&plan, device, layer->steps, false);
    if (plan.route != HG_CUDA_BY_LIBRARY) abort();
    hg_error err;
    test_require(hg_blas_call_init(&product->call, device->blas, &plan.library, &err), &err);
    require(cudaEventCreateWithFlags(&product->start, cudaEventDefault));
    require(cudaEventCreateWithFlags(&product->stop, cudaEventDefault));
    return product;
}

void bench_product_destroy(bench_product *product) {
    hg_blas_call_fini(&product->call);
    require(cudaEventDestroy(product->start));
    require(cudaEventDestroy(product->stop));
    free(product);
}

double bench_product_ns(bench_product *product) {
    hg_error err;
    require(cudaEventRecord(product->start, cudaStreamPerThread));
    for (int i = 0; i < BENCH_REPEATS; i++)
        test_require(hg_blas_launch(&product->call, cudaStreamPerThread, product->queue->workspace, &err), &err);
    require(cudaEventRecord(product->stop, cudaStreamPerThread));
    require(cudaEventSynchronize(product->stop));
    float elapsed_ms;
    require(cudaEventElapsedTime(&elapsed_ms, product->start, product->stop));
    return elapsed_ms * 1e6 / BENCH_REPEATS;
}

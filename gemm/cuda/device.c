/* The module's entry point: one device for each card. */
#include <stdio.h>
#include <stdlib.h>

#include "gemm/cuda/meter.h"
#include "gemm/cuda/peak.h"
#include "gemm/cuda/products/gemm.h"
#include "gemm/cuda/products/weights.h"
#include "gemm/cuda/program.h"
#include "gemm/cuda/queue.h"

enum { OLDEST_CAPABILITY = 75, BF16_CAPABILITY = 80, FP8_CAPABILITY = 89 };

static bool supports(const hg_device *device, const hg_step *step) {
    if (!hg_device_has(device, step->precision) || step->kind == HG_STEP_HOST || step->kind == HG_STEP_RECURRENCE ||
        step->kind == HG_STEP_EXPERTS)
        return false;
    if (step->kind == HG_STEP_GEMM) return hg_cuda_gemm_supports(step);
    return hg_cuda_step_executor(step->kind)->supports(&((const hg_cuda_device *)device)->card, step);
}

static size_t scratch_bytes(const hg_device *device, const hg_step *step) {
    const hg_cuda_device *cuda = (const hg_cuda_device *)device;
    if (step->kind == HG_STEP_GEMM) return hg_cuda_gemm_scratch_bytes(cuda, step);
    return hg_cuda_step_executor(step->kind)->scratch_bytes(&cuda->card, step);
}

static hg_status allocate(hg_device *device, size_t bytes, void **out, hg_error *err) {
    *out = NULL;
    HG_TRY(hg_cuda_select(device, err));
    hg_status status = hg_cuda_check(cudaMalloc(out, bytes), "allocating", err);
    return status == HG_OK ? HG_OK : hg_context(err, status, "%zu bytes on %s", bytes, device->name);
}

static void release(hg_device *device, void *memory, size_t bytes) {
    (void)bytes;
    hg_cuda_select_quietly(device);
    cudaFree(memory);
}

static void destroy(hg_device *device) {
    hg_cuda_select_quietly(device);
    hg_blas_close(((hg_cuda_device *)device)->blas);
    hg_copier_destroy(((hg_cuda_device *)device)->copier);
    hg_cuda_meter_destroy(device->meter);
    free(device);
}

static const hg_device_ops ops = {
    .supports = supports,
    .scratch_bytes = scratch_bytes,
    .allocate = allocate,
    .release = release,
    .pack = hg_cuda_pack,
    .release_packed = hg_cuda_release_packed,
    .queue_create = hg_cuda_queue_create,
    .queue_destroy = hg_cuda_queue_destroy,
    .upload = hg_cuda_upload,
    .download = hg_cuda_download,
    .compile = hg_cuda_compile,
    .program_destroy = hg_cuda_program_destroy,
    .submit = hg_cuda_submit,
    .wait = hg_cuda_wait,
    .profile = hg_cuda_profile,
    .measure_peak = hg_cuda_measure_peak,
    .destroy = destroy,
};

static unsigned precisions_of(int capability) {
    unsigned precisions = (1u << HG_PRECISION_COUNT) - 1;
    if (capability < BF16_CAPABILITY) precisions &= ~(1u << HG_PRECISION_TF32 | 1u << HG_PRECISION_BF16);
    if (capability < FP8_CAPABILITY) precisions &= ~(1u << HG_PRECISION_FP8);
    return precisions;
}

static hg_status start_card(hg_cuda_device *cuda, hg_error *err) {
    hg_device *device = &cuda->base;
    struct cudaDeviceProp properties;
    HG_TRY(hg_cuda_check(cudaGetDeviceProperties(&properties, cuda->ordinal), "asking what the card is", err));
    cuda->card = (hg_cuda_card){.capability = properties.major * 10 + properties.minor,
                                .multiprocessors = properties.multiProcessorCount,
                                .shared_bytes = properties.sharedMemPerBlockOptin};
    if (cuda->card.capability < OLDEST_CAPABILITY)
        return hg_fail(err, HG_UNSUPPORTED, "%s has compute capability %d.%d, and 7.5 is the least", properties.name,
                       properties.major, properties.minor);
    snprintf(device->description, sizeof device->description, "%.64s, compute capability %d.%d", properties.name,
             properties.major, properties.minor);
    device->precisions = precisions_of(cuda->card.capability);

    HG_TRY(hg_cuda_select(device, err));
    HG_TRY(hg_blas_open(&cuda->blas, err));
    HG_TRY(hg_copier_create(&cuda->copier, err));
    size_t total_bytes;
    HG_TRY(hg_cuda_check(cudaMemGetInfo(&device->memory_bytes, &total_bytes), "asking for free memory", err));
    char bus_id[32];
    HG_TRY(hg_cuda_check(cudaDeviceGetPCIBusId(bus_id, sizeof bus_id, cuda->ordinal), "asking where the card is", err));
    return hg_cuda_meter_create(bus_id, &device->meter, err);
}

static hg_status open_card(int ordinal, hg_device **out, hg_error *err) {
    hg_cuda_device *cuda = calloc(1, sizeof *cuda);
    if (!cuda) return hg_fail(err, HG_NO_MEMORY, "no memory to open card %d", ordinal);
    cuda->base = (hg_device){.ops = &ops, .narrow_activations = true, .packs_halves = true};
    cuda->ordinal = ordinal;
    snprintf(cuda->base.name, sizeof cuda->base.name, "cuda:%hu", (unsigned short)ordinal);
    hg_status status = start_card(cuda, err);
    if (status != HG_OK) {
        hg_error_prefix(err, "%s", cuda->base.name);
        destroy(&cuda->base);
        return status;
    }
    *out = &cuda->base;
    return HG_OK;
}

static hg_status count_cards(int *count, hg_error *err) {
    int version = 0;
    HG_TRY(hg_cuda_check(cudaDriverGetVersion(&version), "asking for the driver's version", err));
    if (version == 0) return hg_fail(err, HG_NOT_FOUND, "no NVIDIA driver is installed");
    cudaError_t result = cudaGetDeviceCount(count);
    if (result == cudaErrorInsufficientDriver)
        return hg_fail(err, HG_UNSUPPORTED, "the NVIDIA driver is for CUDA %d.%d, and this build needs CUDA %d",
                       version / 1000, version % 1000 / 10, CUDART_VERSION / 1000);
    if (result == cudaErrorNoDevice || (result == cudaSuccess && *count == 0))
        return hg_fail(err, HG_NOT_FOUND, "the NVIDIA driver sees no card");
    return hg_cuda_check(result, "starting CUDA", err);
}

/* A card that does not open is passed over, so that an old or a full one does not hide the others. */
HG_EXPORT hg_module_open_function hg_module_open;
hg_status hg_module_open(hg_device **devices, size_t capacity, size_t *count, hg_error *err) {
    *count = 0;
    int cards = 0;
    hg_status status = count_cards(&cards, err);
    if (status != HG_OK) return status;
    *err = (hg_error){0};
    for (int ordinal = 0; ordinal < cards && *count < capacity; ordinal++) {
        hg_error why, earlier = *err;
        status = open_card(ordinal, &devices[*count], &why);
        if (status == HG_OK)
            ++*count;
        else
            hg_error_set(err, "%s%s%s", earlier.text, *earlier.text ? "; " : "", why.text);
    }
    return *count > 0 ? HG_OK : status;
}

#pragma once

#include "gemm/cpu/device.h"
#include "tests/check.h"

int test_attention(void);

static inline void run_step(hg_device *device, hg_step step) {
    hg_error err;
    hg_queue *queue;
    hg_program *program;
    size_t bytes = device->ops->scratch_bytes(device, &step) + 1;
    expect_ok(device->ops->allocate(device, bytes, &step.scratch, &err), &err);
    expect_ok(device->ops->queue_create(device, &queue, &err), &err);
    expect_ok(device->ops->compile(queue, &step, 1, &program, &err), &err);
    expect_ok(device->ops->submit(program, 0, 1, &err), &err);
    device->ops->program_destroy(program);
    device->ops->queue_destroy(queue);
    device->ops->release(device, step.scratch, bytes);
}

static inline float *noise(int64_t count, uint32_t seed) {
    float *values = test_malloc(count * sizeof *values);
    for (int64_t i = 0; i < count; i++) {
        seed = seed * 1664525 + 1013904223;
        values[i] = (float)(seed >> 8) * 0x1p-22f - 2;
    }
    return values;
}

#include "server/remote/berths.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "gemm/hosted.h"

enum { MOST_KEPT_BYTES = 16 << 20 };

typedef struct hg_berth {
    hg_queue *queue;
    void *memory;
    size_t bytes;
} berth;

static void release_memory(berth *self) {
    if (self->memory) self->queue->device->ops->release(self->queue->device, self->memory, self->bytes);
    self->memory = NULL;
    self->bytes = 0;
}

static void destroy(berth *self) {
    if (self && self->queue) {
        release_memory(self);
        self->queue->device->ops->queue_destroy(self->queue);
    }
    free(self);
}

static hg_status run_in(berth *self, hg_device *device, const hg_step *step, uint64_t *busy_ns, hg_error *err) {
    if (!self->queue) HG_TRY(device->ops->queue_create(device, &self->queue, err));
    const size_t bytes = hg_hosted_bytes(device, step);
    if (bytes > self->bytes) {
        release_memory(self);
        void *memory;
        HG_TRY(device->ops->allocate(device, bytes, &memory, err));
        self->memory = memory;
        self->bytes = bytes;
    }
    hg_hosted_gemm hosted;
    HG_TRY(hg_hosted_init(&hosted, self->queue, step, self->memory, err));
    const hg_status status = hg_hosted_run(&hosted, busy_ns, err);
    hg_hosted_fini(&hosted);
    if (self->bytes > MOST_KEPT_BYTES) release_memory(self);
    return status;
}

hg_status hg_berths_run(hg_berths *berths, hg_device *device, size_t index, const hg_step *step, uint64_t *busy_ns,
                        hg_error *err) {
    berth *self = NULL;
    for (size_t i = 0; i < HG_BERTHS && !self; i++) self = atomic_exchange(&berths->idle[index][i], NULL);
    if (!self) self = calloc(1, sizeof *self);
    if (!self) return hg_fail(err, HG_NO_MEMORY, "no memory for a queue");
    const hg_status status = run_in(self, device, step, &busy_ns[index], err);
    if (self->queue) {
        busy_ns[0] += self->queue->host_ns;
        self->queue->host_ns = 0;
    }
    for (size_t i = 0; i < HG_BERTHS && self && status == HG_OK; i++)
        self = atomic_exchange(&berths->idle[index][i], self);
    destroy(self);
    return status;
}

void hg_berths_clear(hg_berths *berths) {
    for (size_t device = 0; device < HG_MAX_DEVICES; device++)
        for (size_t i = 0; i < HG_BERTHS; i++) destroy(atomic_exchange(&berths->idle[device][i], NULL));
}

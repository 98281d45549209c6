/* The interface of everything that executes steps.
 *
 * A device is safe from any thread. A queue, with the programs compiled on it, belongs to one thread at a time, and
 * does its work in order; work on different queues may overlap. Running a compiled program allocates nothing.
 * Exhausted memory is HG_NO_MEMORY and leaves the device usable; a fault is HG_DEVICE. */
#pragma once

#include "gemm/meter.h"
#include "gemm/step.h"

enum { HG_MAX_DEVICES = 17, HG_DEVICE_ALIGNMENT = 256 };

typedef struct hg_device hg_device;
typedef struct hg_checks hg_checks;

/* Both are the first member of the device's own type. */
typedef struct {
    hg_device *device;
    uint64_t host_ns; /* the CPU's time in doing part of another device's steps; whoever waits may take it */
} hg_queue;

typedef struct {
    hg_queue *queue;
} hg_program;

typedef struct {
    /* These two see a step before it has addresses: each `data` only says whether the operand is present. */
    bool (*supports)(const hg_device *device, const hg_step *step);
    size_t (*scratch_bytes)(const hg_device *device, const hg_step *step);

    /* Aligned to HG_DEVICE_ALIGNMENT and not cleared. `bytes` is above zero. */
    hg_status (*allocate)(hg_device *device, size_t bytes, void **out, hg_error *err);
    void (*release)(hg_device *device, void *memory, size_t bytes);

    /* Packs in `precision`, one of the device's, or in a wider one if this layer cannot take it. Keeps no pointer.
     * A device that has `only_layers` may decline with HG_UNSUPPORTED. */
    hg_status (*pack)(hg_device *device, const hg_weights *weights, hg_precision precision, hg_packed **out,
                      hg_error *err);
    void (*release_packed)(hg_device *device, hg_packed *packed);

    hg_status (*queue_create)(hg_device *device, hg_queue **out, hg_error *err);
    void (*queue_destroy)(hg_queue *queue);
    /* `host` may be reused as soon as an upload returns. A download's bytes are there after the next `wait`. */
    hg_status (*upload)(hg_queue *queue, void *memory, const void *host, size_t bytes, hg_error *err);
    hg_status (*download)(hg_queue *queue, void *host, const void *memory, size_t bytes, hg_error *err);

    /* Chooses kernels for supported steps. It runs none and touches no operand. The steps outlive the program. */
    hg_status (*compile)(hg_queue *queue, const hg_step *steps, size_t count, hg_program **out, hg_error *err);
    void (*program_destroy)(hg_program *program);
    /* Starts `count` steps from `first`. The whole program at once is the fast case. */
    hg_status (*submit)(hg_program *program, size_t first, size_t count, hg_error *err);
    /* Waits for all that the queue was given, and adds to `busy_ns` the time that the device spent on it since the
     * last wait. A CPU counts each of its threads' time. */
    hg_status (*wait)(hg_queue *queue, uint64_t *busy_ns, hg_error *err);
    /* Runs the whole program to its end, and gives each step's elapsed time. */
    hg_status (*profile)(hg_program *program, uint64_t *step_ns, hg_error *err);

    /* The device's highest rate in one of its precisions, in operations a second, a multiply-add being two. */
    hg_status (*measure_peak)(hg_device *device, hg_precision precision, double *out, hg_error *err);
    void (*destroy)(hg_device *device);
} hg_device_ops;

/* The first member of each device's own type. */
struct hg_device {
    const hg_device_ops *ops;
    char name[16];           /* "cpu", "cuda:0" */
    char description[128];   /* the hardware, and the kernels chosen for it */
    unsigned precisions;     /* a bit for each hg_precision */
    bool is_host;            /* its addresses are the host's, and its work is done when `submit` returns */
    bool narrow_activations; /* steps take HG_F16 and HG_BF16 operands, and gain by it */
    bool packs_halves;       /* `pack` takes HG_F16 and HG_BF16 weights */
    bool packs_integers;     /* and those that have `given` scales */
    bool only_layers;        /* it runs packed GEMMs alone, on operands in host memory, and only when it is named */
    size_t memory_bytes;     /* free when it was opened */
    size_t cache_bytes;      /* of the CPU: its threads' own caches together */
    hg_meter *meter;
    hg_checks *checks;          /* if it is set, before anything is packed, the device checks its GEMMs */
    bool is_remote;             /* another server does its work */
    _Atomic uint64_t *absences; /* of a remote device: the steps for which the CPU stood in */
};

static inline bool hg_device_has(const hg_device *device, hg_precision precision) {
    return device->precisions >> precision & 1;
}

static inline uint64_t hg_device_absences(const hg_device *device) { return device->is_remote ? *device->absences : 0; }

/* What a run-time module exports under the name HG_MODULE_ENTRY. It opens up to `capacity` devices, and fails if
 * there is none. Even when it succeeds, `err` says why any is absent, and is otherwise empty. */
#define HG_MODULE_ENTRY "hg_module_open"
typedef hg_status hg_module_open_function(hg_device **devices, size_t capacity, size_t *count, hg_error *err);

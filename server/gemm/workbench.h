/* What one call works with: a queue on each device that it uses, and buffers that grow. One thread at a time. */
#pragma once

#include "models/plan.h"
#include "server/gemm/view.h"

typedef enum {
    HG_BUFFER_A,
    HG_BUFFER_B,
    HG_BUFFER_PRODUCT,
    HG_BUFFER_ADDEND,
    HG_BUFFER_SCRATCH,
    HG_BUFFER_COUNT
} hg_buffer_role;

/* Ready once `devices` is set and the rest is zero. Device 0 is the CPU. */
typedef struct {
    const hg_device_list *devices;
    uint64_t busy_ns[HG_MAX_DEVICES]; /* it grows; the owner takes it */
    struct {
        hg_queue *queue;
        struct {
            void *data;
            size_t bytes;
        } buffers[HG_BUFFER_COUNT];
    } on[HG_MAX_DEVICES];
} hg_workbench;

/* It can be used again. */
void hg_workbench_fini(hg_workbench *bench);

/* Memory on that device for a dense matrix like `like`. What the role held before is lost. */
HG_MUST_CHECK hg_status hg_workbench_matrix(hg_workbench *bench, size_t device, hg_buffer_role role, hg_type type,
                                            hg_matrix_view like, hg_matrix_view *out, hg_error *err);

/* Each of the rest has finished when it returns. This one finds the step its scratch. */
HG_MUST_CHECK hg_status hg_workbench_run(hg_workbench *bench, size_t device, hg_step *step, hg_error *err);
/* On the CPU: to = factor * from + addend, in the type of `to`, whose rows are dense. `addend` may be NULL. */
HG_MUST_CHECK hg_status hg_workbench_scale(hg_workbench *bench, hg_matrix_view to, double factor, hg_matrix_view from,
                                           const hg_matrix_view *addend, hg_error *err);
/* Both matrices are dense and alike. One is on the device. */
HG_MUST_CHECK hg_status hg_workbench_upload(hg_workbench *bench, size_t device, hg_matrix_view to, hg_matrix_view from,
                                            hg_error *err);
HG_MUST_CHECK hg_status hg_workbench_download(hg_workbench *bench, size_t device, hg_matrix_view to,
                                              hg_matrix_view from, hg_error *err);

#include "gemm/hosted.h"

#include "base/clock.h"
#include "gemm/slice.h"

static bool works_in_place(const hg_device *device) { return device->is_host || device->only_layers; }

static size_t span_bytes(hg_matrix_size size) { return ((size.rows - 1) * size.stride + size.columns) * sizeof(float); }

static size_t input_bytes(const hg_step *step) { return span_bytes(hg_gemm_input_size(step)); }

/* Of the output or the residual. */
static size_t result_bytes(const hg_step *step, const hg_operand *operand) {
    return span_bytes((hg_matrix_size){step->gemm.m, step->gemm.n, operand->strides[2]});
}

static size_t aligned(size_t bytes) { return hg_round_up((int64_t)bytes, HG_DEVICE_ALIGNMENT); }

size_t hg_hosted_bytes(const hg_device *device, const hg_step *step) {
    const size_t scratch_bytes = device->ops->scratch_bytes(device, step) + 1;
    if (works_in_place(device)) return scratch_bytes;
    const hg_operand *residual = &step->in[HG_GEMM_RESIDUAL];
    return aligned(input_bytes(step)) + aligned(result_bytes(step, &step->out)) +
           (residual->data ? aligned(result_bytes(step, residual)) : 0) + scratch_bytes;
}

static char *place(hg_operand *operand, char *memory, size_t bytes) {
    operand->data = memory;
    return memory + aligned(bytes);
}

hg_status hg_hosted_init(hg_hosted_gemm *hosted, hg_queue *queue, const hg_step *step, void *memory, hg_error *err) {
    *hosted = (hg_hosted_gemm){*step, *step, NULL};
    hg_step *moved = &hosted->on_device;
    hg_operand *residual = &moved->in[HG_GEMM_RESIDUAL];
    if (!works_in_place(queue->device)) {
        memory = place(&moved->in[HG_GEMM_A], memory, input_bytes(step));
        memory = place(&moved->out, memory, result_bytes(step, &step->out));
        if (residual->data) memory = place(residual, memory, result_bytes(step, residual));
    }
    moved->scratch = memory;
    hg_program *program = NULL;
    HG_TRY(queue->device->ops->compile(queue, moved, 1, &program, err));
    hosted->program = program;
    return HG_OK;
}

void hg_hosted_fini(hg_hosted_gemm *hosted) {
    if (hosted->program) hosted->program->queue->device->ops->program_destroy(hosted->program);
    hosted->program = NULL;
}

/* What lies between an output's rows is not ours to write. */
static hg_status fetch_output(const hg_hosted_gemm *hosted, hg_error *err) {
    hg_queue *queue = hosted->program->queue;
    const hg_gemm_step *gemm = &hosted->on_host.gemm;
    const int64_t stride = hosted->on_host.out.strides[2], rows_at_once = stride == gemm->n ? gemm->m : 1;
    for (int64_t row = 0; row < gemm->m; row += rows_at_once)
        HG_TRY(queue->device->ops->download(queue, (float *)hosted->on_host.out.data + row * stride,
                                            (const float *)hosted->on_device.out.data + row * stride,
                                            rows_at_once * gemm->n * sizeof(float), err));
    return HG_OK;
}

static hg_status start(const hg_hosted_gemm *hosted, hg_error *err) {
    hg_queue *queue = hosted->program->queue;
    const hg_device_ops *ops = queue->device->ops;
    if (works_in_place(queue->device)) return ops->submit(hosted->program, 0, 1, err);
    const hg_step *step = &hosted->on_host;
    const hg_operand *from = step->in, *to = hosted->on_device.in, *residual = &from[HG_GEMM_RESIDUAL];
    HG_TRY(ops->upload(queue, to[HG_GEMM_A].data, from[HG_GEMM_A].data, input_bytes(step), err));
    if (residual->data)
        HG_TRY(ops->upload(queue, to[HG_GEMM_RESIDUAL].data, residual->data, result_bytes(step, residual), err));
    HG_TRY(ops->submit(hosted->program, 0, 1, err));
    return fetch_output(hosted, err);
}

hg_status hg_hosted_run(const hg_hosted_gemm *hosted, uint64_t *busy_ns, hg_error *err) {
    hg_queue *queue = hosted->program->queue;
    hg_error later;
    const hg_status started = start(hosted, err);
    const hg_status waited = queue->device->ops->wait(queue, busy_ns, started == HG_OK ? err : &later);
    return started == HG_OK ? waited : started;
}

hg_status hg_hosted_run_alone(hg_queue *queue, const hg_step *step, int repeats, uint64_t *best_ns, uint64_t *busy_ns,
                              hg_error *err) {
    hg_device *device = queue->device;
    const size_t bytes = hg_hosted_bytes(device, step);
    void *memory = NULL;
    HG_TRY(device->ops->allocate(device, bytes, &memory, err));
    hg_hosted_gemm hosted;
    hg_status status = hg_hosted_init(&hosted, queue, step, memory, err);
    for (int run = 0; run < repeats && status == HG_OK; run++) {
        const uint64_t start_ns = hg_now_ns();
        status = hg_hosted_run(&hosted, busy_ns, err);
        const uint64_t elapsed_ns = hg_now_ns() - start_ns;
        if (best_ns && (run == 0 || elapsed_ns < *best_ns)) *best_ns = elapsed_ns;
    }
    hg_hosted_fini(&hosted);
    device->ops->release(device, memory, bytes);
    return status;
}

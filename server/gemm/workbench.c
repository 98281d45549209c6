#include "server/gemm/workbench.h"

static void release_buffer(hg_workbench *bench, size_t index, hg_buffer_role role) {
    hg_device *device = bench->devices->devices[index];
    if (bench->on[index].buffers[role].data)
        device->ops->release(device, bench->on[index].buffers[role].data, bench->on[index].buffers[role].bytes);
    bench->on[index].buffers[role].data = NULL;
    bench->on[index].buffers[role].bytes = 0;
}

void hg_workbench_fini(hg_workbench *bench) {
    for (size_t i = 0; i < bench->devices->count; i++) {
        if (bench->on[i].queue) bench->devices->devices[i]->ops->queue_destroy(bench->on[i].queue);
        bench->on[i].queue = NULL;
        for (hg_buffer_role role = 0; role < HG_BUFFER_COUNT; role++) release_buffer(bench, i, role);
    }
}

static hg_status find_buffer(hg_workbench *bench, size_t index, hg_buffer_role role, size_t bytes, void **out,
                             hg_error *err) {
    hg_device *device = bench->devices->devices[index];
    if (bytes > bench->on[index].buffers[role].bytes) {
        release_buffer(bench, index, role);
        HG_TRY(device->ops->allocate(device, bytes, &bench->on[index].buffers[role].data, err));
        bench->on[index].buffers[role].bytes = bytes;
    }
    *out = bench->on[index].buffers[role].data;
    return HG_OK;
}

hg_status hg_workbench_matrix(hg_workbench *bench, size_t device, hg_buffer_role role, hg_type type,
                              hg_matrix_view like, hg_matrix_view *out, hg_error *err) {
    *out = hg_view_dense(NULL, type, like.rows, like.columns);
    return find_buffer(bench, device, role, hg_view_bytes(*out), (void **)&out->data, err);
}

static hg_status find_queue(hg_workbench *bench, size_t index, hg_queue **out, hg_error *err) {
    hg_device *device = bench->devices->devices[index];
    if (!bench->on[index].queue) HG_TRY(device->ops->queue_create(device, &bench->on[index].queue, err));
    *out = bench->on[index].queue;
    return HG_OK;
}

/* After a failure too, so that nothing is still at work on the buffers. */
static hg_status finish(hg_workbench *bench, size_t index, hg_status status, hg_error *err) {
    hg_queue *queue = bench->on[index].queue;
    const hg_status waited =
        queue->device->ops->wait(queue, &bench->busy_ns[index], status == HG_OK ? err : &(hg_error){""});
    bench->busy_ns[0] += queue->host_ns;
    queue->host_ns = 0;
    return status == HG_OK ? waited : status;
}

hg_status hg_workbench_run(hg_workbench *bench, size_t index, hg_step *step, hg_error *err) {
    hg_device *device = bench->devices->devices[index];
    if (!device->ops->supports(device, step))
        return hg_fail(err, HG_UNSUPPORTED, "%s cannot run %s", device->name, step->name);
    hg_queue *queue;
    hg_program *program;
    HG_TRY(find_queue(bench, index, &queue, err));
    HG_TRY(find_buffer(bench, index, HG_BUFFER_SCRATCH, device->ops->scratch_bytes(device, step), &step->scratch, err));
    HG_TRY(device->ops->compile(queue, step, 1, &program, err));
    const hg_status status = finish(bench, index, device->ops->submit(program, 0, 1, err), err);
    device->ops->program_destroy(program);
    return status;
}

static hg_operand map_operand(hg_matrix_view x) {
    return (hg_operand){x.data, x.type, {x.row_stride, x.column_stride}};
}

hg_status hg_workbench_scale(hg_workbench *bench, hg_matrix_view to, double factor, hg_matrix_view from,
                             const hg_matrix_view *addend, hg_error *err) {
    hg_step step = {.kind = HG_STEP_MAP,
                    .name = "a copy",
                    .in = {map_operand(from)},
                    .out = map_operand(to),
                    .map = {.shape = {2, {to.rows, to.columns}}, .domain = to.type}};
    hg_map_step *map = &step.map;
    if (factor != 1) map->links[map->link_count++] = (hg_link){HG_FN_MUL, -1, .scalar = factor};
    if (addend) {
        step.in[1] = map_operand(*addend);
        map->links[map->link_count++] = (hg_link){HG_FN_ADD, .input = 1};
    }
    return hg_workbench_run(bench, 0, &step, err);
}

hg_status hg_workbench_upload(hg_workbench *bench, size_t device, hg_matrix_view to, hg_matrix_view from,
                              hg_error *err) {
    hg_queue *queue;
    HG_TRY(find_queue(bench, device, &queue, err));
    return finish(bench, device, queue->device->ops->upload(queue, to.data, from.data, hg_view_bytes(from), err), err);
}

hg_status hg_workbench_download(hg_workbench *bench, size_t device, hg_matrix_view to, hg_matrix_view from,
                                hg_error *err) {
    hg_queue *queue;
    HG_TRY(find_queue(bench, device, &queue, err));
    return finish(bench, device, queue->device->ops->download(queue, to.data, from.data, hg_view_bytes(from), err),
                  err);
}

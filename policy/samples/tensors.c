/* From arrays as people save them to a model's inputs: in NumPy's default types, with no batch axis, or many in one. */
#include <math.h>

#include "base/half.h"
#include "policy/samples/parts.h"

/* One row of a table gives an output so short that its relative error is mostly chance. */
enum { SMALL_ROW_BYTES = 1024, MOST_ROWS = 64 };

static void store(const hg_tensor *tensor, int64_t index, double value) {
    const int64_t whole = fabs(value) < 0x1p63 ? (int64_t)value : 0;
    const size_t width = hg_type_bytes(tensor->type);
    switch (tensor->type) {
    case HG_F32: ((float *)tensor->data)[index] = (float)value; break;
    case HG_F64: ((double *)tensor->data)[index] = value; break;
    case HG_F16: ((uint16_t *)tensor->data)[index] = hg_f16_narrow((float)value); break;
    case HG_BF16: ((uint16_t *)tensor->data)[index] = hg_bf16_narrow((float)value); break;
    default: memcpy((char *)tensor->data + index * width, &whole, width);
    }
}

/* Bytes for a float input are most likely pixels that nobody has scaled, so they are refused. */
static hg_status convert(hg_tensor *tensor, const hg_port *port, hg_arena *arena, hg_error *err) {
    if (tensor->type == port->type || (tensor->type == HG_U8 && hg_type_is_float(port->type))) return HG_OK;
    hg_tensor converted = {port->type, tensor->shape, NULL};
    converted.data = hg_arena_bytes(arena, hg_tensor_bytes(&converted), err);
    if (!converted.data) return HG_NO_MEMORY;
    for (int64_t i = 0, count = hg_shape_elements(&tensor->shape); i < count; i++) {
        const double value = hg_tensor_value(tensor, i);
        store(&converted, i, value);
        if (!hg_type_is_float(port->type) && hg_tensor_value(&converted, i) != value)
            return hg_fail(err, HG_INVALID, "input %s is %s, which cannot hold %g", port->name,
                           hg_type_name(port->type), value);
    }
    *tensor = converted;
    return HG_OK;
}

static void add_first_axis(hg_shape *shape) {
    memmove(shape->dims + 1, shape->dims, shape->rank++ * sizeof *shape->dims);
    shape->dims[0] = 1;
}

static bool is_stack(const hg_port *port, const hg_shape *shape) {
    return port->has_shape && shape->rank == port->shape.rank + 1;
}

/* How many of the first axis's items make one sample, or 0 if the tensor is one sample whole. */
static int64_t rows_to_a_sample(const hg_port *port, const hg_tensor *tensor) {
    const hg_shape *shape = &tensor->shape;
    if (!port->has_shape || hg_shape_elements(shape) == 0) return 0;
    if (is_stack(port, shape)) return 1;
    if (shape->rank < 2 || shape->rank != port->shape.rank) return 0;
    if (port->shape.dims[0] >= 0) return port->shape.dims[0];
    const char *symbol = port->dim_names[0] ? port->dim_names[0] : "";
    if (strcasestr(symbol, "seq") || strcasestr(symbol, "time")) return 0;
    if (hg_tensor_bytes(tensor) / shape->dims[0] >= SMALL_ROW_BYTES) return 1;
    return hg_max(hg_min(shape->dims[0] / HG_MAX_SAMPLES, MOST_ROWS), 1);
}

static hg_tensor slice(const hg_port *port, hg_tensor tensor, int64_t first, int64_t rows) {
    tensor.data = (char *)tensor.data + first * (hg_tensor_bytes(&tensor) / tensor.shape.dims[0]);
    tensor.shape.dims[0] = rows;
    if (is_stack(port, &tensor.shape))
        memmove(tensor.shape.dims, tensor.shape.dims + 1, --tensor.shape.rank * sizeof(int64_t));
    return tensor;
}

hg_status hg_intake_tensors(hg_intake *intake, hg_tensor *tensors, hg_error *err) {
    size_t count;
    const hg_port *ports = hg_model_inputs(intake->subject->model, &count);
    int64_t rows = 0;
    for (size_t i = 0; i < count; i++) {
        HG_TRY(convert(&tensors[i], &ports[i], &intake->scratch, err));
        if (ports[i].has_shape && tensors[i].shape.rank == ports[i].shape.rank - 1) add_first_axis(&tensors[i].shape);
        const int64_t own_rows = rows_to_a_sample(&ports[i], &tensors[i]);
        if (!own_rows || tensors[i].shape.dims[0] < own_rows || tensors[i].shape.dims[0] != tensors->shape.dims[0])
            rows = -1;
        else if (rows >= 0)
            rows = rows ? hg_min(rows, own_rows) : own_rows;
    }
    hg_tensor *inputs = hg_arena_array(&intake->scratch, count, sizeof *inputs, err);
    if (!inputs) return HG_NO_MEMORY;
    /* Rows are often sorted by class, so those taken are spread over all. */
    const int64_t held = rows > 0 ? tensors->shape.dims[0] / rows : 1, taken = hg_min(held, intake->wanted);
    hg_status status = HG_OK;
    for (int64_t each = 0; each < taken && status != HG_NO_MEMORY; each++) {
        for (size_t i = 0; i < count; i++)
            inputs[i] = rows > 0 ? slice(&ports[i], tensors[i], each * held / taken * rows, rows) : tensors[i];
        hg_sample *sample;
        status = hg_sample_from_tensors(intake->subject, inputs, &sample, err);
        if (status == HG_OK) hg_intake_add(intake, sample);
    }
    return status;
}

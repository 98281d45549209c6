#include "models/port_check.h"

bool hg_shape_fits(const hg_shape *pattern, const hg_shape *shape) {
    if (pattern->rank != shape->rank) return false;
    for (int axis = 0; axis < pattern->rank; axis++)
        if (pattern->dims[axis] >= 0 && pattern->dims[axis] != shape->dims[axis]) return false;
    return true;
}

hg_status hg_port_check_input(const hg_port *port, const hg_tensor *input, hg_error *err) {
    const hg_shape *shape = &input->shape;
    if (input->type != port->type)
        return hg_fail(err, HG_INVALID, "input %s is %s; expected %s", port->name, hg_type_name(input->type),
                       hg_type_name(port->type));
    if (hg_shape_elements(shape) < 0)
        return hg_fail(err, HG_INVALID, "input %s: no tensor can have shape %s", port->name,
                       hg_shape_format(shape).text);
    if (port->has_shape && !hg_shape_fits(&port->shape, shape))
        return hg_fail(err, HG_INVALID, "input %s has shape %s; expected %s", port->name, hg_shape_format(shape).text,
                       hg_shape_format(&port->shape).text);
    return HG_OK;
}

hg_status hg_port_check_computed(const hg_port *output, hg_type type, hg_error *err) {
    if (type == output->type) return HG_OK;
    return hg_fail(err, HG_UNSUPPORTED, "the model declares output %s as %s but computes %s", output->name,
                   hg_type_name(output->type), hg_type_name(type));
}

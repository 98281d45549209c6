/* Whether a tensor is what a port declares. */
#pragma once

#include "base/status.h"
#include "models/port.h"

/* Whether the shape has the pattern's rank, and each size that is not -1 there. */
bool hg_shape_fits(const hg_shape *pattern, const hg_shape *shape);
HG_MUST_CHECK hg_status hg_port_check_input(const hg_port *port, const hg_tensor *input, hg_error *err);
HG_MUST_CHECK hg_status hg_port_check_computed(const hg_port *output, hg_type type, hg_error *err);

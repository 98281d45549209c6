/* The reference's maps, a row of the last axis at a time. */
#include <string.h>

#include "gemm/reference_parts.h"

/* Where each operand's present element is. */
typedef struct {
    int64_t in[HG_STEP_INPUTS], out;
} place;

static void advance(place *at, const hg_step *step, int axis, int64_t count) {
    for (int i = 0; i < HG_STEP_INPUTS; i++)
        if (step->in[i].data) at->in[i] += count * step->in[i].strides[axis];
    at->out += count * step->out.strides[axis];
}

static double round_to_domain(const hg_step *step, double value) {
    return step->map.domain == HG_F32 ? (float)value : value;
}

static double real_input(const hg_step *step, const place *at, int input) {
    const hg_operand *in = &step->in[input];
    /* By way of a double these would round twice. */
    if (step->map.domain == HG_F32 && in->type == HG_I64) return (float)((const int64_t *)in->data)[at->in[input]];
    if (step->map.domain == HG_F32 && in->type == HG_U64) return (float)((const uint64_t *)in->data)[at->in[input]];
    return round_to_domain(step, hg_reference_real(in, at->in[input]));
}

static double real_element(const hg_step *step, const place *at) {
    double x = real_input(step, at, 0);
    for (const hg_link *link = step->map.links; link < step->map.links + step->map.link_count; link++) {
        if (link->function == HG_FN_SELECT) {
            x = real_input(step, at, link->input + (x == 0));
        } else if (link->function < HG_FN_FIRST_BINARY) {
            x = hg_reference_real_function(link->function, x, 0);
        } else {
            double y = link->input < 0 ? round_to_domain(step, link->scalar) : real_input(step, at, link->input);
            x = hg_reference_real_function(link->function, link->is_swapped ? y : x, link->is_swapped ? x : y);
        }
        x = round_to_domain(step, x);
    }
    return x;
}

static int64_t integer_input(const hg_step *step, const place *at, int input) {
    return hg_reference_integer(&step->in[input], at->in[input]);
}

static int64_t integer_element(const hg_step *step, const place *at) {
    int64_t x = integer_input(step, at, 0);
    for (const hg_link *link = step->map.links; link < step->map.links + step->map.link_count; link++) {
        if (link->function == HG_FN_SELECT) {
            x = integer_input(step, at, link->input + (x == 0));
        } else if (link->function < HG_FN_FIRST_BINARY) {
            x = hg_reference_integer_function(link->function, x, 0);
        } else {
            int64_t y = integer_input(step, at, link->input);
            x = hg_reference_integer_function(link->function, link->is_swapped ? y : x, link->is_swapped ? x : y);
        }
    }
    return x;
}

static HG_INLINE void copy_strided(char *to, int64_t to_stride, const char *from, int64_t from_stride, int64_t count,
                                   const int64_t bytes) {
    for (int64_t i = 0; i < count; i++) memcpy(to + i * to_stride * bytes, from + i * from_stride * bytes, bytes);
}

static void copy_row(const hg_step *step, const place *at, int axis) {
    int64_t bytes = (int64_t)hg_type_bytes(step->out.type), count = step->map.shape.dims[axis];
    int64_t to_stride = step->out.strides[axis], from_stride = step->in[0].strides[axis];
    char *to = (char *)step->out.data + at->out * bytes;
    const char *from = (const char *)step->in[0].data + at->in[0] * bytes;
    if (to_stride == 1 && from_stride == 1)
        memcpy(to, from, count * bytes);
    else if (bytes == sizeof(float))
        copy_strided(to, to_stride, from, from_stride, count, sizeof(float));
    else
        copy_strided(to, to_stride, from, from_stride, count, bytes);
}

static void compute_row(const hg_step *step, place at, int axis) {
    for (int64_t i = 0; i < step->map.shape.dims[axis]; i++, advance(&at, step, axis, 1)) {
        if (step->map.domain == HG_I64)
            hg_reference_set_integer(&step->out, at.out, integer_element(step, &at));
        else
            hg_reference_set_real(&step->out, at.out, real_element(step, &at));
    }
}

static void walk(const hg_step *step, place at, int axis) {
    if (axis < step->map.shape.rank - 1)
        for (int64_t i = 0; i < step->map.shape.dims[axis]; i++, advance(&at, step, axis, 1)) walk(step, at, axis + 1);
    else if (step->map.link_count == 0 && step->in[0].type == step->out.type)
        copy_row(step, &at, axis);
    else
        compute_row(step, at, axis);
}

void hg_reference_map(const hg_step *step) { walk(step, (place){0}, 0); }

/* A trial's memory, messages and operands. */
#include "tests/gemm/conformance/trial.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gemm/reference_parts.h"

void *trial_array(trial *t, int64_t count, size_t item_bytes) {
    hg_error err;
    void *array = hg_arena_array(&t->arena, count, item_bytes, &err);
    if (array) return array;
    fprintf(stderr, "%s\n", err.text);
    exit(2);
}

void trial_describe(trial *t, const char *format, ...) {
    size_t used = strlen(t->label);
    if (used + 2 >= sizeof t->label) return;
    t->label[used++] = ' ';
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(t->label + used, sizeof t->label - used, format, arguments);
    va_end(arguments);
}

void trial_fail(trial *t, const char *format, ...) {
    if (*t->failure.text) return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(t->failure.text, sizeof t->failure.text, format, arguments);
    va_end(arguments);
}

bool trial_ok(trial *t, hg_status status, const hg_error *err) {
    if (status != HG_OK) trial_fail(t, "status %d: %s", status, err->text);
    return status == HG_OK;
}

static void mark_used(bool *first, const hg_shape *shape, const int64_t *strides, int axis) {
    for (int64_t i = 0; i < (strides[axis] ? shape->dims[axis] : 1); i++) {
        if (axis == shape->rank - 1)
            first[i * strides[axis]] = true;
        else
            mark_used(first + i * strides[axis], shape, strides, axis + 1);
    }
}

void trial_add(trial *t, int which, hg_type type, hg_shape shape, const int64_t *strides) {
    int64_t lowest = 0, highest = strides ? 0 : hg_shape_elements(&shape) - 1;
    for (int axis = 0; strides && axis < shape.rank; axis++)
        *(strides[axis] < 0 ? &lowest : &highest) += (shape.dims[axis] - 1) * strides[axis];
    size_t item_bytes = hg_type_bytes(type);
    trial_buffer *buffer = &t->buffers[which];
    buffer->count = highest - lowest + 1;
    buffer->bytes = trial_array(t, buffer->count, item_bytes);
    buffer->is_used = trial_array(t, buffer->count, sizeof(bool));
    memset(buffer->bytes, which == TRIAL_OUT ? TRIAL_UNTOUCHED : 0xff, buffer->count * item_bytes);
    if (which == TRIAL_OUT) t->slack = trial_array(t, buffer->count, sizeof(double));

    hg_operand *operand = trial_operand(&t->step, which);
    *operand = (hg_operand){.data = buffer->bytes - lowest * item_bytes, .type = type};
    if (strides) {
        memcpy(operand->strides, strides, shape.rank * sizeof *strides);
        mark_used(buffer->is_used - lowest, &shape, strides, 0);
    } else {
        memset(buffer->is_used, true, buffer->count);
    }
}

void trial_add_dense(trial *t, int which, hg_type type, int64_t count) {
    trial_add(t, which, type, (hg_shape){1, {count}}, NULL);
}

static hg_operand whole_buffer(trial *t, int which) {
    return (hg_operand){.data = t->buffers[which].bytes, .type = trial_operand(&t->step, which)->type};
}

void trial_set(trial *t, int which, int64_t at, double value) {
    hg_operand all = whole_buffer(t, which);
    if (t->buffers[which].is_used[at]) hg_reference_set_real(&all, at, value);
}

double trial_get(trial *t, int which, int64_t at) {
    hg_operand all = whole_buffer(t, which);
    return hg_reference_real(&all, at);
}

void trial_fill(trial *t, int which, double middle, double size) {
    hg_operand all = whole_buffer(t, which);
    for (int64_t at = 0; at < t->buffers[which].count; at++)
        if (t->buffers[which].is_used[at]) hg_reference_set_real(&all, at, middle + draw_real(t, size));
}

void trial_sprinkle(trial *t, int which, int64_t one_in, double value) {
    for (int64_t at = draw_between(t, 0, one_in - 1); at < t->buffers[which].count;
         at += draw_between(t, 1, 2 * one_in - 1))
        trial_set(t, which, at, value);
}

void trial_advance(hg_step *part, int which, int64_t count) {
    hg_operand *operand = trial_operand(part, which);
    if (operand->data) operand->data = (char *)operand->data + count * (int64_t)hg_type_bytes(operand->type);
}

hg_step trial_run_of(const trial *t, const hg_step *whole, int64_t index) {
    hg_step run = *whole;
    if (t->run_count == 0) return run;
    int64_t first = index ? t->run_ends[index - 1] : 0;
    run.self.rows = t->run_ends[index] - first;
    for (int which = HG_SELF_Q; which <= HG_SELF_V; which++)
        trial_advance(&run, which, first * run.in[which].strides[0]);
    trial_advance(&run, TRIAL_OUT, first * run.out.strides[0]);
    trial_advance(&run, HG_SELF_PLACES, first * (int64_t)(sizeof(hg_token_place) / sizeof(int32_t)));
    trial_advance(&run, HG_SELF_TURNS, first * 2 * run.self.pairs);
    if (t->first_reader > 0 && first >= t->first_reader) run.in[HG_SELF_K] = run.in[HG_SELF_V] = (hg_operand){0};
    return run;
}

/* A recurrent layer, a row and a moment at a time. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "gemm/reference_parts.h"

/* One row at one moment. */
typedef struct {
    const hg_step *step;
    const hg_weights *weights;
    const float *x, *hidden;
    float *cell; /* a GRU's holds its hidden state times the reset gate */
} moment;

static const float *reals(const hg_step *step, int input) { return step->in[input].data; }

static double apply(const hg_gate_function *function, double first) {
    double x = first;
    for (const hg_link *link = function->links; link < function->links + function->link_count; link++) {
        const double y = link->input == 0 ? first : link->scalar;
        x = link->is_swapped ? hg_reference_real_function(link->function, y, x)
                             : hg_reference_real_function(link->function, x, y);
    }
    return x;
}

static double activate(const moment *m, int function, double x) {
    const double clip = m->step->recurrence.clip;
    return apply(&m->step->recurrence.functions[function], x < -clip ? -clip : x > clip ? clip : x);
}

static double recall(const moment *m, const float *state, int64_t column) {
    const int64_t size = m->step->recurrence.size;
    const hg_weights *w = m->weights;
    const hg_operand matrix = w ? (hg_operand){(void *)w->data, .type = w->type} : m->step->in[HG_RECURRENCE_WEIGHTS];
    const float *bias = w ? w->bias : reals(m->step, HG_RECURRENCE_BIAS);
    double sum = bias ? bias[column] : 0;
    for (int64_t i = 0; i < size; i++)
        sum += state[i] *
               hg_reference_real(&matrix, w ? column * w->output_stride + i * w->channel_stride : column * size + i);
    return sum;
}

static double gate_sum(const moment *m, int gate, int64_t i) {
    const int64_t column = gate * m->step->recurrence.size + i;
    return m->x[column] + recall(m, m->hidden, column);
}

static double peeping_gate(const moment *m, int gate, int64_t i) {
    const float *peepholes = reals(m->step, HG_RECURRENCE_PEEPHOLES);
    const double peep = peepholes ? (double)peepholes[gate * m->step->recurrence.size + i] * m->cell[i] : 0;
    return activate(m, 0, gate_sum(m, gate, i) + peep);
}

static double lstm_unit(const moment *m, int64_t i) {
    const hg_recurrence_step *r = &m->step->recurrence;
    const double input = peeping_gate(m, 0, i), forget = r->couples_gates ? 1 - input : peeping_gate(m, 2, i);
    m->cell[i] = (float)(forget * m->cell[i] + input * activate(m, 1, gate_sum(m, 3, i)));
    return peeping_gate(m, 1, i) * apply(&r->functions[2], m->cell[i]);
}

static double gru_unit(const moment *m, int64_t i) {
    const hg_recurrence_step *r = &m->step->recurrence;
    const int64_t column = 2 * r->size + i;
    const double update = activate(m, 0, gate_sum(m, 0, i));
    const double recalled = r->resets_product ? activate(m, 0, gate_sum(m, 1, i)) * recall(m, m->hidden, column)
                                              : recall(m, m->cell, column);
    return (1 - update) * activate(m, 1, m->x[column] + recalled) + update * m->hidden[i];
}

static void advance(const moment *m, float *out) {
    const hg_recurrence_step *r = &m->step->recurrence;
    for (int64_t i = 0; i < r->size && r->cell == HG_RECURRENT_GRU; i++)
        m->cell[i] = (float)(activate(m, 0, gate_sum(m, 1, i)) * m->hidden[i]);
    for (int64_t i = 0; i < r->size; i++)
        out[i] = (float)(r->cell == HG_RECURRENT_LSTM  ? lstm_unit(m, i)
                         : r->cell == HG_RECURRENT_GRU ? gru_unit(m, i)
                                                       : activate(m, 0, gate_sum(m, 0, i)));
}

static void run_row(const hg_step *step, const hg_weights *weights, int64_t row, int64_t length) {
    const hg_recurrence_step *r = &step->recurrence;
    const int64_t *strides = step->in[HG_RECURRENCE_X].strides, plane = r->rows * r->size;
    const size_t bytes = r->size * sizeof(float);
    float *out = (float *)step->out.data + row * r->size, *hidden = out + r->length * plane;
    for (int64_t t = 0; t < r->length + 2; t++) memset(out + t * plane, 0, bytes);
    for (int i = 0; i < 2 && length > 0; i++)
        if (reals(step, HG_RECURRENCE_HIDDEN + i))
            memcpy(hidden + i * plane, reals(step, HG_RECURRENCE_HIDDEN + i) + row * r->size, bytes);
    for (int64_t i = 0; i < length; i++) {
        const int64_t t = r->is_reversed ? length - 1 - i : i;
        const float *x = reals(step, HG_RECURRENCE_X) + t * strides[0] + row * strides[1];
        advance(&(moment){step, weights, x, hidden, hidden + plane}, out + t * plane);
        memcpy(hidden, out + t * plane, bytes);
    }
}

hg_status hg_reference_recurrence(const hg_step *step, const hg_weights *weights, hg_error *err) {
    const hg_recurrence_step *r = &step->recurrence;
    const int64_t *lengths = step->in[HG_RECURRENCE_LENGTHS].data;
    for (int64_t row = 0; row < r->rows; row++) {
        const int64_t length = lengths ? lengths[row] : r->length;
        if (length < 0 || length > r->length)
            return hg_fail(err, HG_INVALID, "%s: a sequence's length is %" PRId64 "; expected 0 to %" PRId64,
                           step->name, length, r->length);
        run_row(step, weights, row, length);
    }
    return HG_OK;
}

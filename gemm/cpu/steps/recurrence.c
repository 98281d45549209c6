/* A recurrent layer: for each moment, one GEMM over all rows' hidden states, and then each row's gates while they are
 * in the cache. The states live in the output's last two planes. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "gemm/cpu/gemm/gemm.h"
#include "gemm/cpu/gemm/layer.h"
#include "gemm/cpu/steps/kernels.h"
#include "gemm/cpu/steps/split.h"

enum { GATE_COST = 8, ROW_COST = 256 };

typedef struct {
    hg_step step;
    void *states[2]; /* for even and odd moments */
} product;

typedef struct {
    const hg_step *step;
    const hg_step_kernels *kernels;
    float *hidden, *cell;    /* [rows][size]. A GRU's cell is its hidden state times the reset gate */
    float *sums, *gates;     /* [rows][width]: before and after their functions */
    product recall, refresh; /* of the hidden state, and of such a cell */
    hg_packed_layer parts[2];
    int64_t moment;
} recurrence;

/* One row's share of all that, at the moment in hand. */
typedef struct {
    const recurrence *all;
    int64_t size;
    const float *x;
    float *hidden, *cell, *sums, *gates, *out;
} row;

static int64_t width_of(const hg_recurrence_step *r) { return hg_gate_count(r->cell) * r->size; }
static bool refreshes(const hg_recurrence_step *r) { return r->cell == HG_RECURRENT_GRU && !r->resets_product; }

static void combine(const row *w, hg_function function, float *out, const float *x, const float *y, int64_t count) {
    w->all->kernels->link(
        &(hg_link_tile){function, 1, count, .out = {out, 0, 1}, {(void *)x, 0, 1}, {(void *)y, 0, 1}});
}

/* `out` is not `first`. */
static void apply(const row *w, const hg_gate_function *function, float *out, float *first, int64_t count) {
    for (int i = 0; i < function->link_count; i++) {
        const hg_link *link = &function->links[i];
        float scalar = (float)link->scalar;
        const hg_tile_view x = {i ? out : first, 0, 1}, y = {link->input == 0 ? first : &scalar, 0, link->input == 0};
        w->all->kernels->link(&(hg_link_tile){link->function, 1, count, .out = {out, 0, 1}, link->is_swapped ? y : x,
                                              link->is_swapped ? x : y});
    }
}

/* From the sums of `count` gates, which it clips in place. */
static void activate(const row *w, int function, int first_gate, int count) {
    const hg_recurrence_step *r = &w->all->step->recurrence;
    float *sums = w->sums + first_gate * w->size;
    if (r->clip < INFINITY) {
        const hg_gate_function clip = {2, {{HG_FN_MAX, -1, .scalar = -r->clip}, {HG_FN_MIN, -1, .scalar = r->clip}}};
        apply(w, &clip, sums, sums, count * w->size);
    }
    apply(w, &r->functions[function], w->gates + first_gate * w->size, sums, count * w->size);
}

static void peep(const row *w, const float *peepholes, int gate) {
    const int64_t at = gate * w->size;
    combine(w, HG_FN_MUL, w->gates + at, w->cell, peepholes + at, w->size);
    combine(w, HG_FN_ADD, w->sums + at, w->sums + at, w->gates + at, w->size);
    activate(w, 0, gate, 1);
}

static void advance_lstm(const row *w) {
    enum { INPUT, OUTPUT, FORGET, CANDIDATE, GATES };
    const hg_recurrence_step *r = &w->all->step->recurrence;
    const float *peepholes = w->all->step->in[HG_RECURRENCE_PEEPHOLES].data;
    const int64_t n = w->size;
    float *forget = w->gates + FORGET * n, *candidate = w->gates + CANDIDATE * n;
    combine(w, HG_FN_ADD, w->sums, w->sums, w->x, GATES * n);
    if (peepholes) {
        peep(w, peepholes, INPUT);
        peep(w, peepholes, FORGET);
    } else {
        activate(w, 0, INPUT, CANDIDATE);
    }
    if (r->couples_gates) apply(w, &(hg_gate_function){1, {{HG_FN_SUB, -1, true, 1}}}, forget, w->gates, n);
    activate(w, 1, CANDIDATE, 1);
    combine(w, HG_FN_MUL, candidate, candidate, w->gates, n);
    combine(w, HG_FN_MUL, w->cell, w->cell, forget, n);
    combine(w, HG_FN_ADD, w->cell, w->cell, candidate, n);
    if (peepholes) peep(w, peepholes, OUTPUT);
    apply(w, &r->functions[2], w->out, w->cell, n);
    combine(w, HG_FN_MUL, w->out, w->out, w->gates + OUTPUT * n, n);
}

enum { UPDATE, RESET, PROPOSAL };

static void open_gru(const row *w) {
    combine(w, HG_FN_ADD, w->sums, w->sums, w->x, PROPOSAL * w->size);
    activate(w, 0, UPDATE, PROPOSAL);
}

static void advance_gru(const row *w) {
    const int64_t n = w->size;
    float *sum = w->sums + PROPOSAL * n, *proposal = w->gates + PROPOSAL * n;
    if (w->all->step->recurrence.resets_product) {
        open_gru(w);
        combine(w, HG_FN_MUL, sum, sum, w->gates + RESET * n, n);
    }
    combine(w, HG_FN_ADD, sum, sum, w->x + PROPOSAL * n, n);
    activate(w, 1, PROPOSAL, 1);
    combine(w, HG_FN_SUB, w->out, w->hidden, proposal, n);
    combine(w, HG_FN_MUL, w->out, w->out, w->gates + UPDATE * n, n);
    combine(w, HG_FN_ADD, w->out, w->out, proposal, n);
}

static void advance_plain(const row *w) {
    combine(w, HG_FN_ADD, w->sums, w->sums, w->x, w->size);
    activate(w, 0, 0, 1);
    memcpy(w->out, w->gates, w->size * sizeof *w->out);
}

static int64_t length_of(const hg_step *step, int64_t index) {
    const int64_t *lengths = step->in[HG_RECURRENCE_LENGTHS].data;
    return lengths ? lengths[index] : step->recurrence.length;
}

/* With the bias added, if the GEMM had none. */
static row row_at(const recurrence *all, int64_t index) {
    const hg_step *step = all->step;
    const hg_recurrence_step *r = &step->recurrence;
    const hg_operand *x = &step->in[HG_RECURRENCE_X];
    const row w = {all,
                   r->size,
                   (const float *)x->data + all->moment * x->strides[0] + index * x->strides[1],
                   all->hidden + index * r->size,
                   all->cell + index * r->size,
                   all->sums + index * width_of(r),
                   all->gates + index * width_of(r),
                   (float *)step->out.data + (all->moment * r->rows + index) * r->size};
    const float *bias = step->in[HG_RECURRENCE_BIAS].data;
    if (bias) combine(&w, HG_FN_ADD, w.sums, w.sums, bias, width_of(r));
    return w;
}

static void reset_rows(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    for (int64_t index = first; index < end; index++) {
        const row w = row_at(context, index);
        open_gru(&w);
        combine(&w, HG_FN_MUL, w.cell, w.hidden, w.gates + RESET * w.size, w.size);
    }
}

/* The next product hides the wait for them. */
static void fetch_next_inputs(const row *w) {
    const hg_step *step = w->all->step;
    const int64_t ahead = step->recurrence.is_reversed ? -1 : 1, next = w->all->moment + ahead;
    if (next < 0 || next == step->recurrence.length || step->recurrence.rows > HG_TILE_ROWS) return;
    const float *x = w->x + ahead * step->in[HG_RECURRENCE_X].strides[0];
    for (int64_t i = 0; i < width_of(&step->recurrence); i += HG_LINE_BYTES / sizeof *x)
        __builtin_prefetch(x + i, 0, 2);
}

static void advance_rows(const void *context, int64_t first, int64_t end, int thread) {
    static void (*const advance[])(const row *w) = {
        [HG_RECURRENT_PLAIN] = advance_plain, [HG_RECURRENT_GRU] = advance_gru, [HG_RECURRENT_LSTM] = advance_lstm};
    (void)thread;
    const recurrence *all = context;
    for (int64_t index = first; index < end; index++) {
        const row w = row_at(all, index);
        if (all->moment >= length_of(all->step, index)) {
            memset(w.out, 0, w.size * sizeof *w.out);
            continue;
        }
        fetch_next_inputs(&w);
        advance[all->step->recurrence.cell](&w);
        memcpy(w.hidden, w.out, w.size * sizeof *w.out);
    }
}

static hg_step product_of(const hg_step *step, void *states, void *sums) {
    const hg_recurrence_step *r = &step->recurrence;
    hg_step gemm = {
        HG_STEP_GEMM,
        step->precision,
        step->name,
        {{states, HG_F32, {0, 0, r->size, 1}}, {step->in[HG_RECURRENCE_WEIGHTS].data, HG_F32, {0, 0, 1, r->size}}},
        .out = {sums, HG_F32, {0, 0, width_of(r), 1}}};
    gemm.gemm = (hg_gemm_step){{1, 1}, r->rows, width_of(r), r->size, .groups = 1, .packed = r->packed, .alpha = 1};
    return gemm;
}

static bool supports(const hg_cpu *cpu, const hg_step *step) {
    const hg_step gemm = product_of(step, step->out.data, step->out.data);
    return hg_cpu_supports_f32(cpu, step) && hg_cpu_multiplier(cpu)->supports(cpu, &gemm);
}

static size_t gate_bytes(const hg_recurrence_step *r) {
    return hg_round_up(r->rows * width_of(r) * (int64_t)sizeof(float), HG_DEVICE_ALIGNMENT);
}

/* Gives each of a GRU's two products just the weights that it needs, if they can be had apart. */
static bool divide_weights(const hg_recurrence_step *r, hg_packed_layer parts[2], hg_step *recall, hg_step *refresh) {
    if (!refreshes(r) || !r->packed || !hg_layer_cut(r->packed, PROPOSAL * r->size, parts)) return false;
    recall->gemm.packed = &parts[0].base, recall->gemm.n = parts[0].outputs;
    refresh->gemm.packed = &parts[1].base, refresh->gemm.n = parts[1].outputs;
    return true;
}

static size_t scratch_bytes(const hg_cpu *cpu, const hg_step *step) {
    hg_step recall = product_of(step, step->out.data, step->out.data), refresh = recall;
    hg_packed_layer parts[2];
    divide_weights(&step->recurrence, parts, &recall, &refresh);
    return 2 * gate_bytes(&step->recurrence) + hg_max(hg_cpu_multiplier(cpu)->scratch_bytes(cpu, &recall),
                                                      hg_cpu_multiplier(cpu)->scratch_bytes(cpu, &refresh));
}

static hg_status prepare_product(const hg_cpu *cpu, product *p, hg_arena *arena, hg_error *err) {
    for (int is_odd = 0; is_odd < 2; is_odd++) {
        HG_TRY(hg_cpu_multiplier(cpu)->prepare(cpu, &p->step, arena, &p->states[is_odd], err));
        if (!cpu->checks) hg_gemm_expect_repeats(cpu, &p->step, p->states[is_odd], is_odd);
    }
    return HG_OK;
}

static hg_status prepare(const hg_cpu *cpu, const hg_step *step, hg_arena *arena, void **state, hg_error *err) {
    const hg_recurrence_step *r = &step->recurrence;
    recurrence *all = *state = hg_arena_array(arena, 1, sizeof *all, err);
    if (!all) return HG_NO_MEMORY;
    float *hidden = (float *)step->out.data + r->length * r->rows * r->size;
    char *gates = (char *)step->scratch + gate_bytes(r);
    *all = (recurrence){step,          hg_step_kernels_for(cpu), hidden, hidden + r->rows * r->size,
                        step->scratch, .gates = (void *)gates};
    all->recall.step = product_of(step, all->hidden, all->sums);
    all->refresh.step = product_of(step, all->cell, all->sums);
    all->recall.step.scratch = all->refresh.step.scratch = gates + gate_bytes(r);
    if (divide_weights(r, all->parts, &all->recall.step, &all->refresh.step))
        all->refresh.step.out.data = all->sums + PROPOSAL * r->size;
    HG_TRY(prepare_product(cpu, &all->recall, arena, err));
    return refreshes(r) ? prepare_product(cpu, &all->refresh, arena, err) : HG_OK;
}

static hg_status start(const recurrence *all, hg_error *err) {
    const hg_recurrence_step *r = &all->step->recurrence;
    memset(all->hidden, 0, 2 * r->rows * r->size * sizeof(float));
    for (int64_t index = 0; index < r->rows; index++) {
        const int64_t length = length_of(all->step, index), at = index * r->size;
        if (length < 0 || length > r->length)
            return hg_fail(err, HG_INVALID, "%s: a sequence's length is %" PRId64 "; expected 0 to %" PRId64,
                           all->step->name, length, r->length);
        for (int is_cell = 0; is_cell < 2 && length > 0; is_cell++) {
            const float *given = all->step->in[HG_RECURRENCE_HIDDEN + is_cell].data;
            if (given) memcpy((is_cell ? all->cell : all->hidden) + at, given + at, r->size * sizeof *given);
        }
    }
    return HG_OK;
}

static hg_status run(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    const hg_recurrence_step *r = &step->recurrence;
    const int64_t row_cost = ROW_COST + width_of(r) * GATE_COST;
    recurrence *all = state;
    HG_TRY(start(all, err));
    for (int64_t i = 0; i < r->length; i++) {
        all->moment = r->is_reversed ? r->length - 1 - i : i;
        HG_TRY(hg_cpu_multiplier(cpu)->run(cpu, &all->recall.step, all->recall.states[i % 2], err));
        if (refreshes(r)) {
            hg_cpu_split(cpu, r->rows, row_cost, reset_rows, all);
            HG_TRY(hg_cpu_multiplier(cpu)->run(cpu, &all->refresh.step, all->refresh.states[i % 2], err));
        }
        hg_cpu_split(cpu, r->rows, row_cost, advance_rows, all);
        hg_pool_offer_pause(cpu->pool);
        HG_TRY(hg_cpu_check_wanted(cpu, err));
    }
    return HG_OK;
}

const hg_cpu_executor hg_cpu_recurrence = {supports, scratch_bytes, prepare, run};

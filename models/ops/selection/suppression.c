/* NonMaxSuppression, which works while shapes are bound. */
#include "models/ops/compose.h"
#include "models/ops/op.h"
#include "models/ops/selection/ranking.h"
#include "models/passes/statics.h"

enum { BOXES, SCORES, MOST_KEPT, OVERLAP, LEAST_SCORE };
/* Each candidate is held against every box kept so far. This is two seconds' work. */
enum { MOST_COMPARISONS = 1 << 30, COMPARISON_COST = 32 };

typedef struct {
    float low[2], high[2], area;
} box;

typedef struct {
    const float *boxes;
    hg_operand scores;
    int64_t classes, count, most_kept, comparisons;
    float overlap;
    uint64_t bar;
    bool is_centred;
    hg_pulse *pulse;
    hg_ranked *candidates;
    box *kept;
    int64_t *chosen, chosen_count; /* as flat indices into the scores */
} suppression;

static inline float smaller(float a, float b) { return a < b ? a : b; }
static inline float larger(float a, float b) { return a > b ? a : b; }

static box read_box(const suppression *s, int64_t index) {
    const float *numbers = s->boxes + 4 * index;
    box b;
    for (int axis = 0; axis < 2; axis++) {
        const float first = numbers[axis], second = numbers[2 + axis];
        b.low[axis] = s->is_centred ? first - second / 2 : smaller(first, second);
        b.high[axis] = s->is_centred ? first + second / 2 : larger(first, second);
    }
    b.area = (b.high[0] - b.low[0]) * (b.high[1] - b.low[1]);
    return b;
}

static inline bool suppresses(const box *a, const box *b, float overlap) {
    const float height = smaller(a->high[0], b->high[0]) - larger(a->low[0], b->low[0]);
    const float width = smaller(a->high[1], b->high[1]) - larger(a->low[1], b->low[1]);
    return smaller(height, width) > 0 && height * width / (a->area + b->area - height * width) > overlap;
}

/* A row of the scores is one class of one image. Few boxes are often enough, so more are ranked only as needed. */
static hg_status choose_in_row(suppression *s, int64_t row, hg_error *err) {
    const hg_contest contest = {&s->scores, row * s->count, 1, s->count, true, s->bar, s->pulse};
    int64_t ranked = 0, wanted = 0, kept = 0;
    for (int64_t i = 0; kept < s->most_kept; i++) {
        if (i == wanted) {
            wanted = i == 0 ? 2 * s->most_kept : 8 * wanted;
            ranked = hg_rank_best(&contest, wanted, s->candidates);
        }
        if (i == ranked) break;
        const box next = read_box(s, row / s->classes * s->count + s->candidates[i].index);
        int64_t passed = 0;
        while (passed < kept && !suppresses(&s->kept[passed], &next, s->overlap)) passed++;
        if (!hg_pulse_spend(s->pulse, (passed + 1) * COMPARISON_COST)) break;
        s->comparisons += passed;
        if (s->comparisons > MOST_COMPARISONS)
            return hg_fail(err, HG_UNSUPPORTED, "the boxes take over %d comparisons", MOST_COMPARISONS);
        const bool is_nan = s->candidates[i].key == 0;
        if (passed < kept || is_nan) continue;
        s->kept[kept++] = next;
        s->chosen[s->chosen_count++] = row * s->count + s->candidates[i].index;
    }
    return HG_OK;
}

static hg_status choose(hg_lowering *at, suppression *s, hg_arena *scratch) {
    const int64_t rows = s->most_kept > 0 ? at->in[SCORES].shape.dims[0] * s->classes : 0;
    s->candidates = hg_arena_bytes(scratch, 2 * s->count * sizeof *s->candidates, at->err);
    s->kept = hg_arena_bytes(scratch, s->most_kept * sizeof *s->kept, at->err);
    s->chosen = hg_arena_bytes(scratch, rows * s->most_kept * sizeof *s->chosen, at->err);
    if (!s->candidates || !s->kept || !s->chosen) return HG_NO_MEMORY;
    for (int64_t row = 0; row < rows; row++) {
        HG_TRY(choose_in_row(s, row, at->err));
        HG_TRY(hg_check_wanted(at));
    }
    HG_TRY(hg_new_known(at, HG_I64, &(hg_shape){2, {s->chosen_count, 3}}, &at->out[0]));
    int64_t *out = at->out[0].buffer->data;
    for (int64_t i = 0; i < s->chosen_count; i++) {
        *out++ = s->chosen[i] / s->count / s->classes;
        *out++ = s->chosen[i] / s->count % s->classes;
        *out++ = s->chosen[i] % s->count;
    }
    return HG_OK;
}

static hg_status lower_suppression(hg_lowering *at) {
    const int64_t *dims = at->in[SCORES].shape.dims;
    double most_kept, overlap, least_score;
    hg_tensor boxes, scores;
    HG_TRY(hg_check_rank(at, SCORES, 3, 3));
    HG_TRY(hg_check_has_shape(at, BOXES, "boxes", (hg_shape){3, {dims[0], dims[2], 4}}));
    HG_TRY(hg_read_number(at, MOST_KEPT, 0, &most_kept));
    HG_TRY(hg_read_number(at, OVERLAP, 0, &overlap));
    HG_TRY(hg_read_number(at, LEAST_SCORE, 0, &least_score));
    if (!(overlap >= 0 && overlap <= 1))
        return hg_fail(at->err, HG_INVALID, "iou_threshold is %g; expected 0 to 1", overlap);
    HG_TRY(hg_known_tensor(at->trace, &at->in[BOXES], HG_F32, &boxes, at->err));
    HG_TRY(hg_known_tensor(at->trace, &at->in[SCORES], HG_F32, &scores, at->err));
    suppression s = {.boxes = boxes.data,
                     .scores = {.data = scores.data, .type = HG_F32},
                     .classes = dims[1],
                     .count = dims[2],
                     .most_kept = (int64_t)fmin(fmax(most_kept, 0), (double)dims[2]),
                     .overlap = (float)overlap,
                     .bar = at->in[LEAST_SCORE].buffer ? ~hg_real_key(least_score) - !isnan(least_score) : UINT64_MAX,
                     .is_centred = hg_node_int(at->node, "center_point_box", 0),
                     .pulse = at->trace->pulse};
    hg_arena scratch = {.budget = at->trace->arena.budget};
    const hg_status status = choose(at, &s, &scratch);
    hg_arena_fini(&scratch);
    return status;
}

static const hg_op ops[] = {
    {"NonMaxSuppression",
     {2, 5},
     lower_suppression,
     "center_point_box:i",
     .bind_inputs = HG_ALL_INPUTS,
     .limits = "over 2^30 comparisons, as when 47,000 boxes of one class are all kept"},
};

const hg_op_family hg_suppression_ops = {ops, HG_COUNT(ops), "selection"};

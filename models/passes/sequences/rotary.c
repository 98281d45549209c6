/* Exporters spell rotary positions in many ways, and bake the frequencies into tables or arithmetic. So the nodes are
 * only checked to be linear in one value. The pairs and their frequencies are then measured from what the nodes make of
 * unit vectors, and confirmed on noise, at every probe's positions. */
#include <float.h>
#include <math.h>

#include "models/ops/rotary.h"
#include "models/ops/sequence.h"
#include "models/passes/sequences/rewrite.h"

enum { MOST_PAIRS = 256, MOST_ROTATIONS = 8 };

typedef struct hg_rotation {
    int64_t depth, pairs;
    bool is_interleaved;
    float scale, frequencies[MOST_PAIRS];
    hg_value_id id; /* of the frequencies, in the second graph */
    struct hg_rotation *next;
} hg_rotation;

/* The nodes from `source` to `result`. They are the first of the rewriter's `region`, last one first. */
typedef struct {
    hg_rewriter *r;
    hg_value_id source, result;
    size_t node_count, probe_count;
    int64_t width, depth; /* of a token and of a head */
} turning;

/* The one input that has tokens, if the node multiplies it by something that has none. */
static hg_value_id multiplied(const hg_rewriter *r, const hg_node *node) {
    if (!hg_node_is(node, "Mul") && !hg_node_is(node, HG_OP_TABLE_ROTARY)) return HG_NO_VALUE;
    size_t count = 0, at = 0;
    for (size_t i = 0; i < node->input_count; i++)
        if (hg_rewrite_has_tokens(r, node->inputs[i])) count++, at = i;
    return count == 1 && (at == 0 || hg_node_is(node, "Mul")) ? node->inputs[at] : HG_NO_VALUE;
}

static bool has_token_axis(const hg_rewriter *r, hg_value_id id) {
    const hg_probe *probe = &r->survey->probes[1];
    const int axis = hg_survey_token_axis(r->survey, id);
    return axis >= 0 && hg_probe_traced(probe, id)->shape.dims[axis] == probe->count;
}

/* Whether it only moves, adds or negates channels, by bounds that have no tokens. */
static bool is_linear(const hg_rewriter *r, const hg_node *node) {
    static const char *const ops[] = {"Add",   "Sub",     "Concat",  "Neg",     "Cast",      "Identity",  "Slice",
                                      "Split", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "SplitHeads"};
    enum { JOINING_OPS = 3 };
    size_t op = 0;
    while (op < HG_COUNT(ops) && !hg_node_is(node, ops[op])) op++;
    if (op == HG_COUNT(ops)) return false;
    for (size_t i = 0; i < node->input_count; i++) {
        const hg_value_id id = node->inputs[i];
        if (hg_rewrite_has_tokens(r, id) != (i == 0 || op < JOINING_OPS)) return false;
        if (hg_rewrite_has_tokens(r, id) && r->counterparts[id].meaning == HG_MEANS_PAST) return false;
    }
    return hg_node_has_output(node, 0) && has_token_axis(r, node->outputs[0]) &&
           hg_type_is_float(hg_view_type(hg_probe_traced(&r->survey->probes[0], node->outputs[0])));
}

bool hg_rewrite_turns(const hg_rewriter *r, const hg_node *node) {
    const hg_value_id operand = multiplied(r, node);
    if (operand != HG_NO_VALUE) {
        const hg_value_id factor = node->inputs[operand == node->inputs[0]];
        return hg_node_is(node, HG_OP_TABLE_ROTARY) || hg_survey_token_axis(r->survey, factor) != HG_NO_AXIS;
    }
    for (size_t i = 0; i < node->input_count; i++)
        if (hg_op_reads_input(node, i) && r->counterparts[node->inputs[i]].meaning == HG_MEANS_TURNING)
            return is_linear(r, node);
    return false;
}

static hg_status is_no_rotation(const turning *t) {
    return hg_fail(t->r->err, HG_UNSUPPORTED, "%s is not made by rotary positions with fixed frequencies",
                   t->r->first->values[t->result].name);
}

static bool can_be_source(const turning *t, hg_value_id id) {
    const hg_counterpart *known = &t->r->counterparts[id];
    return known->meaning == HG_MEANS_TOKENS && !known->is_keys && hg_shape_elements(&known->tail) == t->width &&
           has_token_axis(t->r, id);
}

/* Walks back from the result until all paths have met. */
static hg_status find_source(turning *t) {
    hg_rewriter *r = t->r;
    size_t open_count = 1;
    r->is_open[t->result] = true;
    for (int32_t n = r->first->values[t->result].producer; n >= 0; n--) {
        const hg_node *node = &r->first->nodes[n];
        size_t closed_count = 0;
        for (size_t i = 0; i < node->output_count; i++) {
            if (!hg_node_has_output(node, i) || !r->is_open[node->outputs[i]]) continue;
            r->is_open[t->source = node->outputs[i]] = false;
            closed_count++;
        }
        if (closed_count == 0) continue;
        if (open_count == 1 && can_be_source(t, t->source)) return HG_OK;
        if (multiplied(r, node) == HG_NO_VALUE && !is_linear(r, node)) break;
        open_count -= closed_count;
        r->region[t->node_count++] = node;
        for (size_t i = 0; i < node->input_count; i++) {
            if (!hg_rewrite_has_tokens(r, node->inputs[i])) continue;
            open_count += !r->is_open[node->inputs[i]];
            r->is_open[node->inputs[i]] = true;
        }
    }
    return is_no_rotation(t);
}

static hg_status count_probes(turning *t) {
    const hg_survey *survey = t->r->survey;
    const int64_t elements = survey->probes[survey->probe_count - 1].count * t->width;
    t->probe_count = 2;
    for (size_t n = 0; n < t->node_count; n++) {
        const hg_node *node = t->r->region[n];
        for (size_t i = 0, count; i < node->input_count && multiplied(t->r, node) != HG_NO_VALUE; i++) {
            if (node->inputs[i] == HG_NO_VALUE || hg_rewrite_has_tokens(t->r, node->inputs[i])) continue;
            if (survey->origins[node->inputs[i]] != HG_FROM_LENGTHS) return is_no_rotation(t);
            HG_TRY(hg_survey_probes_for(survey, node->inputs[i], elements, &count, t->r->err));
            t->probe_count = hg_max(t->probe_count, count);
        }
    }
    return HG_OK;
}

/* What the source is filled with: noise, or in each head ones in `one_count` channels that are `one_step` apart. */
typedef struct {
    int64_t one_count, one_step;
    int64_t tokens, inner, depth; /* `inner` elements follow the token axis */
} pattern;

static float pattern_at(const pattern *p, int64_t token, int64_t channel) {
    if (p->one_count == 0) return hg_probe_noise(token, channel);
    channel %= p->depth;
    return channel % p->one_step == 0 && channel / p->one_step < p->one_count;
}

static float fill_source(const void *context, int64_t index) {
    const pattern *p = context;
    return pattern_at(p, index / p->inner % p->tokens, index / p->inner / p->tokens * p->inner + index % p->inner);
}

static int64_t inner_of(const turning *t, hg_value_id id) {
    const hg_shape *shape = hg_survey_shape(t->r->survey, id);
    return hg_shape_product(shape, hg_survey_token_axis(t->r->survey, id) + 1, shape->rank);
}

typedef struct {
    hg_view view;
    int64_t tokens, inner;
} turned;

static double turned_at(const turned *y, int64_t token, int64_t channel) {
    return hg_view_real(&y->view, (channel / y->inner * y->tokens + token) * y->inner + channel % y->inner);
}

static hg_status turn(const turning *t, hg_probe *probe, pattern *p, turned *out) {
    hg_error *err = t->r->err;
    *p = (pattern){p->one_count, p->one_step, probe->count, inner_of(t, t->source), t->depth};
    HG_TRY(hg_probe_fill(probe, t->source, fill_source, p, err));
    for (size_t n = t->node_count; n-- > 0;) {
        const hg_node *node = t->r->region[n];
        for (size_t i = 0; i < node->input_count; i++)
            if (node->inputs[i] != HG_NO_VALUE) HG_TRY(hg_probe_view(probe, node->inputs[i], &out->view, err));
        HG_TRY(hg_trace_node(&probe->elements.trace, node, HG_FOLD_ALL, probe->elements.views, NULL, err));
    }
    *out = (turned){probe->elements.views[t->result], probe->count, inner_of(t, t->result)};
    return hg_view_elements(&out->view) == probe->count * t->width ? HG_OK : is_no_rotation(t);
}

static int64_t channel_of(const hg_rotation *rotation, int64_t pair, bool is_second) {
    return rotation->is_interleaved ? 2 * pair + is_second : pair + is_second * rotation->pairs;
}

/* The angle that would be measured, after each rounding of an f32 graph. */
static double rounded_angle(int64_t position, float frequency, float scale) {
    const double angle = (float)position * frequency;
    return atan2((double)((float)sin(angle) * scale), (double)((float)cos(angle) * scale));
}

/* Each measured angle corrects the frequency that the nearer ones gave. Of the f32s around that, the one is taken whose
 * angles come closest, so that answers can be a checkpoint's to the bit. */
static float fit_frequency(const int64_t *positions, const double *angles, size_t count, float scale) {
    enum { NEIGHBOURS = 3 };
    double estimate = 0, least_error = INFINITY;
    for (size_t i = 0; i < count; i++)
        estimate += remainder(angles[i] - estimate * (double)positions[i], 2 * M_PI) / (double)positions[i];
    float best = (float)estimate, candidate = best;
    for (int i = 0; i < NEIGHBOURS; i++) candidate = nextafterf(candidate, -INFINITY);
    for (int tried = 0; tried <= 2 * NEIGHBOURS && estimate != 0; tried++) {
        double error = 0;
        for (size_t i = 0; i < count; i++)
            error += fabs(remainder(angles[i] - rounded_angle(positions[i], candidate, scale), 2 * M_PI));
        if (error < least_error) best = candidate;
        least_error = fmin(error, least_error);
        candidate = nextafterf(candidate, INFINITY);
    }
    return best;
}

static hg_status measure(const turning *t, hg_rotation *out) {
    hg_probe *probes = t->r->survey->probes;
    turned ys[HG_MAX_PROBES];
    HG_TRY(turn(t, &probes[0], &(pattern){.one_count = 1, .one_step = 1}, &ys[0]));
    int64_t partner = 1;
    while (partner < t->depth && turned_at(&ys[0], 1, partner) == 0) partner++;
    *out = (hg_rotation){t->depth, partner == 1 ? t->depth / 2 : partner, partner == 1,
                         .scale = (float)turned_at(&ys[0], 0, 0)};
    if (out->pairs < 1 || out->pairs > hg_min(t->depth / 2, MOST_PAIRS)) return is_no_rotation(t);
    for (size_t i = 0; i < t->probe_count; i++)
        HG_TRY(turn(t, &probes[i], &(pattern){.one_count = out->pairs, .one_step = 1 + out->is_interleaved}, &ys[i]));
    for (int64_t pair = 0; pair < out->pairs; pair++) {
        int64_t positions[2 * HG_MAX_PROBES];
        double angles[2 * HG_MAX_PROBES];
        for (size_t i = 0; i < 2 * t->probe_count; i++) {
            const hg_probe *probe = &probes[i / 2];
            const int64_t token = i % 2 ? probe->count - 1 : probe->past == 0;
            positions[i] = probe->past + token;
            angles[i] = atan2(turned_at(&ys[i / 2], token, channel_of(out, pair, true)),
                              turned_at(&ys[i / 2], token, channel_of(out, pair, false)));
        }
        out->frequencies[pair] = fit_frequency(positions, angles, 2 * t->probe_count, out->scale);
    }
    while (out->is_interleaved && out->pairs > 1 && out->frequencies[out->pairs - 1] == 0) out->pairs--;
    return HG_OK;
}

static double precision_of(const turning *t) {
    double precision = 16 * FLT_EPSILON;
    for (size_t n = 0; n < t->node_count; n++) {
        hg_type type = hg_view_type(hg_probe_traced(&t->r->survey->probes[0], t->r->region[n]->outputs[0]));
        precision = fmax(precision, type == HG_BF16 ? 0x1p-5 : type == HG_F16 ? 0x1p-8 : 0);
    }
    return precision;
}

static bool turns_token(const turning *t, const hg_rotation *rotation, const turned *y, int64_t token,
                        int64_t position) {
    const pattern noise = {0};
    const double precision = precision_of(t) * fmax(fabs((double)rotation->scale), 1);
    for (int64_t pair = 0; pair < rotation->pairs; pair++) {
        const double angle = (float)position * rotation->frequencies[pair];
        const double c = cos(angle) * rotation->scale, s = sin(angle) * rotation->scale;
        /* A table may have been made in f64. */
        const double tolerance = precision + 4 * FLT_EPSILON * fabs(angle * rotation->scale);
        for (int64_t head = 0; head < t->width; head += t->depth) {
            const int64_t i = head + channel_of(rotation, pair, false), j = head + channel_of(rotation, pair, true);
            const double a = pattern_at(&noise, token, i), b = pattern_at(&noise, token, j);
            if (!(hypot(turned_at(y, token, i) - (a * c - b * s), turned_at(y, token, j) - (b * c + a * s)) <=
                  tolerance))
                return false;
        }
    }
    for (int64_t i = 0; i < t->width; i++)
        if (i % t->depth >= 2 * rotation->pairs &&
            !(fabs(turned_at(y, token, i) - pattern_at(&noise, token, i)) <= precision))
            return false;
    return true;
}

/* `ys` are what each probe made of noise. */
static bool explains(const turning *t, const hg_rotation *rotation, const turned *ys) {
    for (size_t i = 0; i < t->probe_count; i++)
        for (int64_t token = 0; token < ys[i].tokens; token++)
            if (rotation->depth != t->depth ||
                !turns_token(t, rotation, &ys[i], token, t->r->survey->probes[i].past + token))
                return false;
    return true;
}

/* Layers share a few rotations, so one that was measured before is tried first. */
static hg_status find_rotation(const turning *t, hg_rotation **out) {
    hg_rewriter *r = t->r;
    turned ys[HG_MAX_PROBES];
    for (size_t i = 0; i < t->probe_count; i++) HG_TRY(turn(t, &r->survey->probes[i], &(pattern){0}, &ys[i]));
    *out = r->rotations;
    for (int tried = 0; *out && tried < MOST_ROTATIONS; tried++, *out = (*out)->next)
        if (explains(t, *out, ys)) return HG_OK;
    hg_rotation *rotation = *out = hg_arena_array(&r->editor.scratch, 1, sizeof *rotation, r->err);
    if (!rotation) return HG_NO_MEMORY;
    HG_TRY(measure(t, rotation));
    if (!explains(t, rotation, ys)) return is_no_rotation(t);
    rotation->id = hg_edit_constant(&r->editor, (hg_tensor){HG_F32, {1, {rotation->pairs}}, rotation->frequencies});
    rotation->next = r->rotations;
    r->rotations = rotation;
    return HG_OK;
}

hg_status hg_rewrite_rotary(hg_rewriter *r, hg_value_id id) {
    const hg_shape *shape = hg_survey_shape(r->survey, id);
    turning t = {r, .result = id, .width = hg_shape_elements(shape) / r->survey->probes[0].count};
    if (!has_token_axis(r, id) || shape->rank < 2 || t.width == 0 || r->picks_tokens) return is_no_rotation(&t);
    t.depth = shape->dims[shape->rank - 1 - (hg_survey_token_axis(r->survey, id) == shape->rank - 1)];
    hg_rotation *rotation;
    HG_TRY(find_source(&t));
    HG_TRY(count_probes(&t));
    HG_TRY(find_rotation(&t, &rotation));
    const hg_counterpart *source = &r->counterparts[t.source];
    hg_editor *editor = &r->editor;
    hg_value_id inputs[] = {hg_rewrite_flatten(r, source->id, &source->tail), r->positions, rotation->id};
    hg_node node = hg_edit_draft(editor, HG_OP_ROTARY, inputs, HG_COUNT(inputs));
    hg_edit_set_int(editor, &node, "heads", t.width / t.depth);
    hg_edit_set_int(editor, &node, "interleaved", rotation->is_interleaved);
    hg_edit_set_float(editor, &node, "scale", rotation->scale);
    hg_value_id result = hg_edit_add(editor, &node);
    const hg_type type = hg_view_type(hg_probe_traced(&r->survey->probes[0], id));
    if (type != hg_view_type(hg_probe_traced(&r->survey->probes[0], t.source)))
        result = hg_edit_apply(editor, "CastLike", result, hg_rewrite_constant(r, type, 0));
    r->counterparts[id] = hg_counterpart_of(result, (hg_shape){1, {t.width}});
    return HG_OK;
}

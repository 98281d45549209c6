/* LinearAttention, a token at a time. It has no weights, and a head's state stays in the cache, so it is a host
 * function. That writes the output, the last states and perhaps all states, one after another. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "models/bind/chain.h"
#include "models/bind/host.h"
#include "models/ops/layers/rows.h"
#include "models/ops/matmul.h"
#include "models/ops/op.h"

enum { QUERY, KEY, VALUE, PAST, DECAY, BETA, INPUTS };
/* A run cannot pause within a head's part of a step, so a step updates only about so many elements of each state. */
enum { STEP_ELEMENTS = 1 << 20, FEWEST_STEP_TOKENS = 16 };

typedef struct {
    int64_t tokens, query_heads, key_heads, heads, output_heads; /* `heads` have states */
    int64_t depth, value_depth, decays, betas;                   /* a head's decays, and a token's betas */
    int64_t starts[4];                                           /* of each output, and their end */
    int64_t first_token, end_token;                              /* of this step */
    float scale;
} recurrence;

static const float *reals(const hg_step *step, int input) { return step->in[input].data; }

/* out = vector times state */
static void read_state(const recurrence *r, const float *state, const float *vector, float scale, float *out) {
    memset(out, 0, r->value_depth * sizeof *out);
    for (int64_t i = 0; i < r->depth; i++)
        hg_row_add(out, state + i * r->value_depth, vector[i] * scale, r->value_depth);
}

static void decay_state(const recurrence *r, const float *decays, float *state) {
    float factor = 1;
    for (int64_t i = 0; i < r->depth; i++, state += r->value_depth) {
        if (i < r->decays) factor = expf(decays[i]);
        for (int64_t j = 0; j < r->value_depth; j++) state[j] *= factor;
    }
}

/* `token` counts through the whole batch. */
static void advance(const hg_step *step, const recurrence *r, int64_t token, int64_t head, float *state, float *spare) {
    const int64_t slot = token * r->heads + head, sharers = r->output_heads / r->heads;
    const float *key = reals(step, KEY) + slot / (r->heads / r->key_heads) * r->depth;
    const float *update = reals(step, VALUE) + slot * r->value_depth;
    if (reals(step, DECAY)) decay_state(r, reals(step, DECAY) + slot * r->decays, state);
    if (reals(step, BETA)) {
        const float beta = reals(step, BETA)[r->betas == 1 ? token : slot];
        read_state(r, state, key, -beta, spare);
        hg_row_add(spare, update, beta, r->value_depth);
        update = spare;
    }
    for (int64_t i = 0; i < r->depth; i++) hg_row_add(state + i * r->value_depth, update, key[i], r->value_depth);
    for (int64_t output = slot * sharers; output < (slot + 1) * sharers; output++)
        read_state(r, state, reals(step, QUERY) + output / (r->output_heads / r->query_heads) * r->depth, r->scale,
                   (float *)step->out.data + output * r->value_depth);
}

static hg_status run_heads(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    recurrence r;
    memcpy(&r, step->host.parameters, sizeof r);
    const int64_t size = r.depth * r.value_depth;
    float *out = step->out.data;
    for (int64_t unit = range->first; unit < range->end; unit++) {
        float *state = out + r.starts[1] + unit * size;
        if (r.first_token == 0 && reals(step, PAST))
            memcpy(state, reals(step, PAST) + unit * size, size * sizeof *state);
        else if (r.first_token == 0)
            memset(state, 0, size * sizeof *state);
        const int64_t start = unit / r.heads * r.tokens;
        for (int64_t token = start + r.first_token; token < start + r.end_token; token++) {
            advance(step, &r, token, unit % r.heads, state, range->scratch);
            if (r.starts[3] > r.starts[2])
                memcpy(out + r.starts[2] + (token * r.heads + unit % r.heads) * size, state, size * sizeof *state);
        }
    }
    return HG_OK;
}

static hg_status read_heads(hg_lowering *at, recurrence *r) {
    for (int i = QUERY; i <= VALUE; i++) HG_TRY(hg_check_rank(at, i, 3, 3));
    const int64_t *query = at->in[QUERY].shape.dims, values = at->in[VALUE].shape.dims[2];
    const int64_t value_heads = hg_node_int(at->node, "v_num_heads", 0);
    *r = (recurrence){query[1], hg_node_int(at->node, "q_num_heads", 0),
                      .key_heads = hg_node_int(at->node, "kv_num_heads", 0)};
    r->heads = value_heads ? value_heads : r->key_heads;
    r->output_heads = value_heads ? value_heads : r->query_heads;
    if (r->query_heads < 1 || r->key_heads < 1 || r->heads < 1 || r->output_heads % r->key_heads != 0 ||
        (value_heads && r->query_heads != r->key_heads) || query[2] == 0 || query[2] % r->query_heads != 0 ||
        values == 0 || values % r->heads != 0)
        return hg_fail(at->err, HG_INVALID, "the numbers of heads do not fit each other, or the query and the value");
    r->depth = query[2] / r->query_heads;
    r->value_depth = values / r->heads;
    r->scale = hg_node_float(at->node, "scale", 0);
    if (r->scale == 0) r->scale = (float)(1 / sqrt((double)r->depth));
    HG_TRY(hg_check_has_shape(at, KEY, "the key", (hg_shape){3, {query[0], query[1], r->key_heads * r->depth}}));
    return hg_check_has_shape(at, VALUE, "the value", (hg_shape){3, {query[0], query[1], values}});
}

static hg_status read_rule(hg_lowering *at, recurrence *r) {
    static const char *const rules[2][2] = {{"linear", "delta"}, {"gated", "gated_delta"}};
    const char *rule = hg_node_text(at->node, "update_rule", "gated_delta");
    const bool decays = at->in[DECAY].buffer, corrects = at->in[BETA].buffer;
    if (strcmp(rule, rules[decays][corrects]) != 0)
        return hg_fail(at->err, HG_INVALID, "update_rule is \"%s\", but the inputs are those of \"%s\"", rule,
                       rules[decays][corrects]);
    const int64_t batch = at->in[QUERY].shape.dims[0];
    r->decays = at->in[DECAY].shape.dims[2] == r->heads ? 1 : r->depth;
    r->betas = at->in[BETA].shape.dims[2] == 1 ? 1 : r->heads;
    if (decays) HG_TRY(hg_check_has_shape(at, DECAY, "decay", (hg_shape){3, {batch, r->tokens, r->heads * r->decays}}));
    return corrects ? hg_check_has_shape(at, BETA, "beta", (hg_shape){3, {batch, r->tokens, r->betas}}) : HG_OK;
}

static hg_status emit_steps(hg_lowering *at, recurrence *r, int64_t batch, hg_view *out) {
    hg_host_call call = {run_heads, r, sizeof *r, batch * r->heads, .thread_bytes = r->value_depth * sizeof(float)};
    for (int i = 0; i < INPUTS; i++) {
        HG_TRY(hg_emit_f32(at, i, &call.in[i]));
        if (call.in[i].buffer) HG_TRY(hg_emit_dense(at, &call.in[i], hg_order_row_major(), &call.in[i]));
    }
    HG_TRY(hg_new_view(at, HG_F32, &(hg_shape){1, {r->starts[3]}}, hg_order_row_major(), out));
    if (batch == 0) return HG_OK;
    const int64_t size = hg_min(r->depth * r->value_depth, INT32_MAX);
    do {
        r->first_token = r->end_token;
        r->end_token = hg_min(r->first_token + hg_max(STEP_ELEMENTS / size, FEWEST_STEP_TOKENS), r->tokens);
        call.unit_cost = 4 * size * (r->end_token - r->first_token);
        HG_TRY(hg_emit_host_into(at, &call, out));
    } while (r->end_token < r->tokens);
    return HG_OK;
}

static hg_status lower_linear_attention(hg_lowering *at) {
    recurrence r;
    HG_TRY(read_heads(at, &r));
    const int64_t batch = at->in[QUERY].shape.dims[0], kept = hg_node_has_output(at->node, 2) ? r.tokens : 0;
    const hg_shape state = {4, {batch, r.heads, r.depth, r.value_depth}};
    HG_TRY(hg_check_shape(at, &state));
    HG_TRY(hg_check_shape(at, &(hg_shape){2, {r.output_heads, r.value_depth}}));
    HG_TRY(read_rule(at, &r));
    if (at->in[PAST].buffer) HG_TRY(hg_check_has_shape(at, PAST, "past_state", state));
    const hg_shape shapes[] = {{3, {batch, r.tokens, r.output_heads * r.value_depth}},
                               state,
                               {5, {batch, kept, r.heads, r.depth, r.value_depth}}};
    for (size_t i = 0; i < HG_COUNT(shapes); i++) {
        HG_TRY(hg_check_shape(at, &shapes[i]));
        r.starts[i + 1] = r.starts[i] + hg_shape_elements(&shapes[i]);
    }
    hg_view all;
    HG_TRY(emit_steps(at, &r, batch, &all));
    for (size_t i = 0; i < HG_COUNT(shapes); i++) {
        if (!hg_node_has_output(at->node, i)) continue;
        hg_view part = hg_view_dense(all.buffer, &shapes[i], hg_order_row_major());
        part.offset = r.starts[i];
        HG_TRY(
            hg_emit_cast(at, &part, hg_view_type(&at->in[i > 0 && at->in[PAST].buffer ? PAST : QUERY]), &at->out[i]));
    }
    at->kept_rows = HG_ALL_INPUTS;
    return HG_OK;
}

static const hg_op ops[] = {
    {"LinearAttention",
     {3, INPUTS},
     lower_linear_attention,
     .attributes = "chunk_size:i kv_num_heads:i q_num_heads:i v_num_heads:i scale:f update_rule:s"},
};

const hg_op_family hg_linear_attention_ops = {ops, HG_COUNT(ops), "layers"};

/* Operators that draw at random. With a `seed` every run draws the same, on any number of threads. */
#include <math.h>
#include <string.h>

#include "base/mix.h"
#include "base/random.h"
#include "gemm/reference.h"
#include "models/ops/compose.h"
#include "models/ops/op.h"
#include "models/ops/reduce.h"

enum { PAIR_COST = 200, SEARCH_COST = 100 };
enum { UNIFORM, NORMAL };

typedef struct {
    int kind;
    double offset, scale;
    int64_t count;
    bool is_seeded;
    uint64_t seed;
} noise;

/* From 0 up to 1, on a grid that the output's type can hold, so that it does not round up to 1. */
static double fraction_at(uint64_t key, int64_t index, int bits) {
    return (double)(hg_mix_bits(key + (uint64_t)index * HG_MIX_STEP) >> (64 - bits)) / (double)(INT64_C(1) << bits);
}

/* A unit is two elements, as Box and Muller's transform gives them. */
static hg_status draw(const hg_step *step, const hg_host_range *range, hg_error *err) {
    noise n;
    memcpy(&n, step->host.parameters, sizeof n);
    uint64_t key = hg_mix_bits(n.seed);
    if (!n.is_seeded) HG_TRY(hg_random_bytes(&key, sizeof key, err));
    const hg_type type = step->out.type;
    const int bits = n.kind == NORMAL || type == HG_F64 ? 53 : type == HG_F32 ? 24 : type == HG_F16 ? 11 : 8;
    for (int64_t i = 2 * range->first; i < 2 * range->end; i += 2) {
        double pair[2] = {fraction_at(key, i, bits), fraction_at(key, i + 1, bits)};
        if (n.kind == NORMAL) {
            const double radius = sqrt(-2 * log(1 - pair[0])), angle = 2 * M_PI * pair[1];
            pair[0] = radius * cos(angle);
            pair[1] = radius * sin(angle);
        }
        for (int j = 0; j < 2 && i + j < n.count; j++)
            hg_reference_set_real(&step->out, i + j, n.offset + n.scale * pair[j]);
    }
    return HG_OK;
}

/* An operator without `low` and `high` gets 0 and 1. */
static hg_status emit_noise(hg_lowering *at, int kind, hg_type type, const hg_shape *shape, hg_view *out) {
    const hg_node *node = at->node;
    if (!hg_type_is_float(type))
        return hg_fail(at->err, HG_INVALID, "dtype is %s; expected a floating-point type", hg_type_name(type));
    noise n = {kind, hg_node_float(node, kind == NORMAL ? "mean" : "low", 0), .count = hg_shape_elements(shape),
               .is_seeded = hg_node_attribute(node, "seed")};
    n.scale = kind == NORMAL ? hg_node_float(node, "scale", 1) : hg_node_float(node, "high", 1) - n.offset;
    const double seed = hg_node_float(node, "seed", 0);
    memcpy(&n.seed, &seed, sizeof seed);
    const hg_host_call call = {draw, &n, sizeof n, hg_divide_up(n.count, 2), PAIR_COST, .varies = true};
    return hg_emit_host(at, &call, type, shape, out);
}

static hg_status lower_noise(hg_lowering *at) {
    const hg_view *like = at->in[0].buffer ? &at->in[0] : NULL;
    hg_shape shape;
    hg_type type;
    HG_TRY(hg_read_shape(at, -1, "shape", &shape));
    HG_TRY(hg_read_type(at, "dtype", like ? hg_view_type(like) : HG_F32, &type));
    return emit_noise(at, at->node->op->variant, type, like ? &like->shape : &shape, &at->out[0]);
}

static hg_status lower_bernoulli(hg_lowering *at) {
    const hg_view *chances = &at->in[0];
    hg_type type;
    hg_view drawn;
    HG_TRY(hg_check_real(at, 0));
    HG_TRY(hg_read_type(at, "dtype", hg_view_type(chances), &type));
    HG_TRY(emit_noise(at, UNIFORM, HG_F64, &chances->shape, &drawn));
    hg_chain chain = hg_chain_start(&drawn);
    hg_chain_binary(&chain, HG_FN_LESS, chances);
    return hg_chain_emit(at, &chain, type, &at->out[0]);
}

/* Finds each fraction among the running sums of its row's chances. */
static hg_status pick_classes(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    const int64_t classes = step->host.parameters[0], samples = step->host.parameters[1];
    for (int64_t i = range->first; i < range->end; i++) {
        const double *sums = (const double *)step->in[0].data + i / samples * classes;
        const double wanted = ((const double *)step->in[1].data)[i] * sums[classes - 1];
        int64_t low = 0;
        for (int64_t high = classes - 1; low < high;) {
            const int64_t middle = (low + high) / 2;
            if (sums[middle] > wanted)
                high = middle;
            else
                low = middle + 1;
        }
        hg_reference_set_integer(&step->out, i, low);
    }
    return HG_OK;
}

static hg_status lower_multinomial(hg_lowering *at) {
    hg_type type;
    HG_TRY(hg_check_real(at, 0));
    HG_TRY(hg_check_rank(at, 0, 2, 2));
    HG_TRY(hg_read_type(at, "dtype", HG_I32, &type));
    const hg_shape shape = {2, {at->in[0].shape.dims[0], hg_node_int(at->node, "sample_size", 1)}};
    const int64_t sizes[] = {at->in[0].shape.dims[1], shape.dims[1]};
    if (sizes[0] == 0) return hg_fail(at->err, HG_INVALID, "there are no classes to draw from");
    hg_host_call call = {pick_classes, sizes, sizeof sizes, hg_shape_elements(&shape), .unit_cost = SEARCH_COST};
    hg_view *sums = &call.in[0];
    HG_TRY(hg_emit_cast(at, &at->in[0], HG_F32, sums));
    HG_TRY(hg_emit_softmax(at, sums, 1 << 1, false, sums));
    HG_TRY(hg_emit_cast(at, sums, HG_F64, sums));
    HG_TRY(hg_emit_reduce(at, sums, 1 << 1, HG_REDUCE_RUNNING_SUM, sums));
    HG_TRY(emit_noise(at, UNIFORM, HG_F64, &shape, &call.in[1]));
    return hg_emit_host(at, &call, type, &shape, &at->out[0]);
}

enum { LIKE = HG_OP_RANDOM | HG_OP_SHAPE_ONLY };

static const hg_op ops[] = {
    {"RandomUniform", {0, 0}, lower_noise, "dtype:i high:f low:f seed:f shape:I", UNIFORM, .flags = HG_OP_RANDOM},
    {"RandomUniformLike", {1, 1}, lower_noise, "dtype:i high:f low:f seed:f", UNIFORM, .flags = LIKE},
    {"RandomNormal", {0, 0}, lower_noise, "dtype:i mean:f scale:f seed:f shape:I", NORMAL, .flags = HG_OP_RANDOM},
    {"RandomNormalLike", {1, 1}, lower_noise, "dtype:i mean:f scale:f seed:f", NORMAL, .flags = LIKE},
    {"Bernoulli", {1, 1}, lower_bernoulli, "dtype:i seed:f", .flags = HG_OP_RANDOM},
    {"Multinomial", {1, 1}, lower_multinomial, "dtype:i sample_size:i seed:f", .flags = HG_OP_RANDOM},
};

const hg_op_family hg_random_ops = {ops, HG_COUNT(ops), "random"};

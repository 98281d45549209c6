/* Pack and Unpack: along one axis, each group of codes is a number in their radix, and those lie bit after bit. A
 * word's bytes are little-endian, so words of 32 bits differ from bytes only in their padding. */
#include <inttypes.h>
#include <string.h>

#include "models/ops/compose.h"
#include "models/ops/op.h"
#include "models/ops/quantised/cast.h"

typedef struct {
    int64_t radix, group_size, group_bits;
    int64_t codes, bytes; /* of a row */
} packing;

static hg_status pack_rows(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    packing p;
    memcpy(&p, step->host.parameters, sizeof p);
    for (int64_t row = range->first; row < range->end; row++) {
        const uint8_t *codes = (const uint8_t *)step->in[0].data + row * p.codes;
        uint8_t *bytes = memset((uint8_t *)step->out.data + row * p.bytes, 0, p.bytes);
        for (int64_t first = 0, bit = 0; first < p.codes; first += p.group_size) {
            uint64_t group = 0;
            for (int64_t i = hg_min(first + p.group_size, p.codes); i-- > first;) group = group * p.radix + codes[i];
            for (int i = 0; i < p.group_bits; i++, bit++) bytes[bit / 8] |= (group >> i & 1) << bit % 8;
        }
    }
    return HG_OK;
}

static void unpack_groups(const packing *p, const uint8_t *bytes, uint8_t *codes) {
    for (int64_t first = 0, bit = 0; first < p->codes; first += p->group_size) {
        uint64_t group = 0;
        for (int i = 0; i < p->group_bits; i++, bit++) group |= (uint64_t)(bytes[bit / 8] >> bit % 8 & 1) << i;
        for (int64_t i = first; i < hg_min(first + p->group_size, p->codes); i++, group /= p->radix)
            codes[i] = (uint8_t)(group % p->radix);
    }
}

/* Whole models' weights pass through this one. */
static void unpack_fields(const uint8_t *bytes, int64_t bits, int64_t count, uint8_t *codes) {
    const unsigned mask = (1u << bits) - 1;
    for (uint64_t i = 0, bit = 0; i < (uint64_t)count; i++, bit += bits) codes[i] = bytes[bit / 8] >> bit % 8 & mask;
}

static hg_status unpack_rows(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    packing p;
    memcpy(&p, step->host.parameters, sizeof p);
    for (int64_t row = range->first; row < range->end; row++) {
        const uint8_t *bytes = (const uint8_t *)step->in[0].data + row * p.bytes;
        uint8_t *codes = (uint8_t *)step->out.data + row * p.codes;
        if (p.group_size == 1 && 8 % p.group_bits == 0)
            unpack_fields(bytes, p.group_bits, p.codes, codes);
        else
            unpack_groups(&p, bytes, codes);
    }
    return HG_OK;
}

static hg_status read_radix(hg_lowering *at, packing *out) {
    const int64_t bits = hg_node_int(at->node, "bits", 0);
    *out = (packing){.radix = hg_node_int(at->node, "radix", 0), .group_size = hg_node_int(at->node, "group_size", 0)};
    const bool has_bits = bits >= 1 && bits <= 8 && !out->radix && !out->group_size;
    if (has_bits) *out = (packing){.radix = 1 << bits, .group_size = 1};
    bool is_valid = (has_bits || !bits) && out->radix >= 2 && out->radix <= 256 && out->group_size >= 1;
    int64_t count = 1;
    for (int64_t i = 0; is_valid && i < out->group_size; i++)
        is_valid = !__builtin_mul_overflow(count, out->radix, &count);
    if (!is_valid)
        return hg_fail(
            at->err, HG_INVALID,
            "it needs bits from 1 to 8, or else a radix from 2 to 256 whose group_size-th power is an INT64");
    out->group_bits = 64 - __builtin_clzll(count - 1);
    return HG_OK;
}

static hg_status read_packing(hg_lowering *at, int64_t codes, hg_type word, packing *out) {
    HG_TRY(read_radix(at, out));
    HG_TRY(hg_check_shape(at, &(hg_shape){1, {codes}}));
    if (word != HG_U8 && word != HG_U32)
        return hg_fail(at->err, HG_INVALID, "the words are %s; expected UINT8 or UINT32", hg_type_name(word));
    out->codes = codes;
    out->bytes = hg_round_up(hg_divide_up(codes, out->group_size) * out->group_bits, hg_type_bits(word)) / 8;
    return HG_OK;
}

/* The function works on rows, so the axis changes places with the last. */
static hg_status emit_along(hg_lowering *at, int axis, hg_host_call call, hg_type type, int64_t length) {
    const int last = at->in[0].shape.rank - 1;
    hg_order order = hg_order_row_major();
    order.axes[axis] = last, order.axes[last] = axis;
    call.in[0] = hg_view_permute(&at->in[0], order);
    hg_shape shape = call.in[0].shape;
    call.units = hg_shape_product(&shape, 0, last);
    call.unit_cost = 8 * hg_max(length, shape.dims[last]);
    shape.dims[last] = length;
    HG_TRY(hg_emit_host(at, &call, type, &shape, &at->out[0]));
    at->out[0] = hg_view_permute(&at->out[0], order);
    at->kept_rows = axis > 0;
    return HG_OK;
}

static hg_status lower_pack(hg_lowering *at) {
    const hg_view *x = &at->in[0];
    int axis;
    hg_type word;
    packing p;
    if (hg_view_type(x) != HG_U8)
        return hg_fail(at->err, HG_INVALID, "the codes are %s; expected UINT8", hg_type_name(hg_view_type(x)));
    HG_TRY(hg_resolve_axis(at, hg_node_int(at->node, "axis", -1), x->shape.rank, &axis));
    HG_TRY(hg_read_type(at, "output_type", HG_U8, &word));
    HG_TRY(read_packing(at, x->shape.dims[axis], word, &p));
    const hg_host_call call = {.function = pack_rows, .parameters = &p, .parameter_bytes = sizeof p};
    return emit_along(at, axis, call, word, p.bytes / (int64_t)hg_type_bytes(word));
}

static hg_status lower_unpack(hg_lowering *at) {
    const hg_view *x = &at->in[0], *count = &at->in[1];
    int axis;
    packing p;
    if (hg_view_type(count) != HG_I64 || hg_view_elements(count) != 1)
        return hg_fail(at->err, HG_INVALID, "count must be one INT64");
    HG_TRY(hg_resolve_axis(at, hg_node_int(at->node, "axis", -1), x->shape.rank, &axis));
    HG_TRY(read_packing(at, hg_view_integer(count, 0), hg_view_type(x), &p));
    const int64_t words = p.bytes / (int64_t)hg_type_bytes(hg_view_type(x));
    if (x->shape.dims[axis] != words)
        return hg_fail(at->err, HG_INVALID, "%" PRId64 " codes take %" PRId64 " words, but axis %d of %s has others",
                       p.codes, words, axis, hg_shape_format(&x->shape).text);
    const hg_host_call call = {.function = unpack_rows, .parameters = &p, .parameter_bytes = sizeof p};
    return emit_along(at, axis, call, HG_U8, p.codes);
}

static const hg_op ops[] = {
    {"Pack", {1, 1}, lower_pack, .attributes = "axis:i bits:i group_size:i output_type:i radix:i"},
    {"Unpack", {2, 2}, lower_unpack, "axis:i bits:i group_size:i radix:i", .bind_inputs = 1 << 1},
};

const hg_op_family hg_pack_ops = {ops, HG_COUNT(ops), "types and quantisation"};

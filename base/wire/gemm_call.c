#include "base/wire/gemm_call.h"

#include <inttypes.h>
#include <string.h>

enum { LINE_BYTES = 64, MATRICES = 4, OUT = MATRICES - 1 };

/* Far enough below the limit that a sum of a few such sizes cannot overflow. */
static const uint64_t too_many_bytes = (uint64_t)1 << 56;

typedef struct {
    const char *name;
    bool is_in_memory;
    hg_gemm_shape shape;
    hg_gemm_place *place;
} matrix;

typedef struct {
    matrix at[MATRICES];
} matrix_list;

static matrix_list list_matrices(hg_gemm_call *call, bool with_out) {
    const bool reads_operands = hg_gemm_reads_operands(call);
    const hg_gemm_shape result = {call->m, call->n};
    return (matrix_list){{
        {"a", reads_operands && call->a.source != HG_GEMM_NAMED, hg_gemm_shape_of_a(call), &call->a.place},
        {"b", reads_operands && call->b.source != HG_GEMM_NAMED, hg_gemm_shape_of_b(call), &call->b.place},
        {"c", hg_gemm_reads_c(call), result, &call->c},
        {"out", with_out && hg_gemm_has_result(call), result, &call->out},
    }};
}

static uint64_t capped_product(uint64_t a, uint64_t b) {
    uint64_t product;
    return __builtin_mul_overflow(a, b, &product) || product > too_many_bytes ? too_many_bytes : product;
}

/* From its first element to the end of its last. */
static uint64_t span_bytes(const matrix *x, uint64_t element_bytes) {
    return capped_product(capped_product(x->shape.rows - 1, x->place->stride) + x->shape.columns, element_bytes);
}

size_t hg_gemm_call_lay_out(hg_gemm_call *call, bool with_out) {
    const matrix_list matrices = list_matrices(call, with_out);
    uint64_t end = sizeof *call;
    for (const matrix *x = matrices.at; x < matrices.at + MATRICES; x++) {
        *x->place = (hg_gemm_place){0};
        if (!x->is_in_memory) continue;
        *x->place = (hg_gemm_place){hg_round_up((int64_t)end, LINE_BYTES), x->shape.columns};
        end = x->place->offset + span_bytes(x, call->element_bytes);
    }
    return end < too_many_bytes ? end : 0;
}

static hg_status check_place(const matrix *x, uint64_t element_bytes, size_t memory_bytes, hg_error *err) {
    const hg_gemm_place *place = x->place;
    if (place->stride < x->shape.columns || place->stride > HG_GEMM_MAX_SIZE)
        return hg_fail(err, HG_INVALID, "%s has the stride %" PRIu64 ": expected from its %" PRIu64 " columns to %d",
                       x->name, place->stride, x->shape.columns, HG_GEMM_MAX_SIZE);
    if (place->offset % element_bytes)
        return hg_fail(err, HG_INVALID, "%s has the offset %" PRIu64 ", which is no multiple of %" PRIu64, x->name,
                       place->offset, element_bytes);
    if (place->offset > memory_bytes || span_bytes(x, element_bytes) > memory_bytes - place->offset)
        return hg_fail(err, HG_INVALID,
                       "%s, %" PRIu64 " x %" PRIu64 " with the stride %" PRIu64 " at the offset %" PRIu64
                       ", ends past the call's %zu bytes of memory",
                       x->name, x->shape.rows, x->shape.columns, place->stride, place->offset, memory_bytes);
    return HG_OK;
}

static hg_status check_places(hg_gemm_call *call, size_t memory_bytes, bool with_out, hg_error *err) {
    const matrix_list matrices = list_matrices(call, with_out);
    const matrix *out = &matrices.at[OUT];
    for (const matrix *x = matrices.at; x <= out; x++)
        if (x->is_in_memory) HG_TRY(check_place(x, call->element_bytes, memory_bytes, err));
    for (const matrix *x = matrices.at; x < out && out->is_in_memory; x++)
        if (x->is_in_memory && x->place->offset < out->place->offset + span_bytes(out, call->element_bytes) &&
            out->place->offset < x->place->offset + span_bytes(x, call->element_bytes))
            return hg_fail(err, HG_INVALID, "out overlaps %s", x->name);
    return HG_OK;
}

static hg_status check_operand(const hg_gemm_operand *operand, const char *name, hg_error *err) {
    if (operand->source > HG_GEMM_NAMED)
        return hg_fail(err, HG_INVALID, "%s has the source %u: expected 0 (sent), 1 (keep) or 2 (named)", name,
                       operand->source);
    if (operand->is_transposed > 1)
        return hg_fail(err, HG_INVALID, "%s has is_transposed %u: expected 0 or 1", name, operand->is_transposed);
    return HG_OK;
}

static hg_status check_fields(const hg_gemm_call *call, hg_error *err) {
    if (call->magic != HG_GEMM_CALL_MAGIC) return hg_fail(err, HG_INVALID, "a GEMM call starts with \"HGC1\"");
    if (call->element_bytes != sizeof(float) && call->element_bytes != sizeof(double))
        return hg_fail(err, HG_INVALID, "element_bytes is %u: expected 4 (f32) or 8 (f64)", call->element_bytes);
    if (call->m > HG_GEMM_MAX_SIZE || call->n > HG_GEMM_MAX_SIZE || call->k > HG_GEMM_MAX_SIZE)
        return hg_fail(err, HG_INVALID, "m, n and k are %" PRIu64 ", %" PRIu64 " and %" PRIu64 ": the limit is %d",
                       call->m, call->n, call->k, HG_GEMM_MAX_SIZE);
    if (capped_product(call->m * call->n, call->element_bytes) == too_many_bytes)
        return hg_fail(err, HG_INVALID, "a result of %" PRIu64 " x %" PRIu64 " is beyond any memory", call->m, call->n);
    if (!memchr(call->budget, 0, sizeof call->budget)) return hg_fail(err, HG_INVALID, "budget is not terminated");
    if (!memchr(call->caller_id, 0, sizeof call->caller_id))
        return hg_fail(err, HG_INVALID, "caller_id is not terminated");
    HG_TRY(check_operand(&call->a, "a", err));
    return check_operand(&call->b, "b", err);
}

hg_status hg_gemm_call_read(const void *data, size_t bytes, size_t memory_bytes, bool with_out, hg_gemm_call *out,
                            hg_error *err) {
    if (bytes < sizeof *out)
        return hg_fail(err, HG_INVALID, "a GEMM call has %zu bytes, and this has only %zu", sizeof *out, bytes);
    memcpy(out, data, sizeof *out);
    HG_TRY(check_fields(out, err));
    if (out->element_bytes == sizeof(float)) out->alpha = (float)out->alpha, out->beta = (float)out->beta;
    return check_places(out, memory_bytes, with_out, err);
}

hg_status hg_gemm_reply_read(const void *data, size_t bytes, hg_gemm_reply *out, hg_error *err) {
    if (bytes >= sizeof *out) memcpy(out, data, sizeof *out);
    if (bytes < sizeof *out || out->magic != HG_GEMM_REPLY_MAGIC)
        return hg_fail(err, HG_INVALID, "the server's answer is no GEMM reply");
    out->id[sizeof out->id - 1] = out->plan[sizeof out->plan - 1] = '\0';
    out->energy_source[sizeof out->energy_source - 1] = out->message[sizeof out->message - 1] = '\0';
    return HG_OK;
}

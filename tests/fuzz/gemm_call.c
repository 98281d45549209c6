/* A GEMM call, as the start of its own memory. Each matrix that an accepted one uses lies inside that. */
#include "base/wire/gemm_call.h"
#include "tests/fuzz/require.h"

/* In 128 bits, which no field can overflow. */
static void require_inside(const hg_gemm_call *call, hg_gemm_shape shape, hg_gemm_place place, size_t bytes) {
    const unsigned __int128 elements = (unsigned __int128)(shape.rows - 1) * place.stride + shape.columns;
    fuzz_require(place.offset + elements * call->element_bytes <= bytes, "a matrix is in bounds");
    fuzz_require(place.offset % call->element_bytes == 0 && place.stride >= shape.columns, "its rows are sound");
}

static void read_call(const uint8_t *data, size_t bytes, size_t memory_bytes, bool with_out) {
    hg_gemm_call call;
    hg_error err = {""};
    if (hg_gemm_call_read(data, bytes, memory_bytes, with_out, &call, &err) != HG_OK) {
        fuzz_require(*err.text, "a refusal is explained");
        return;
    }
    const hg_gemm_shape result = {call.m, call.n};
    if (hg_gemm_reads_operands(&call) && call.a.source != HG_GEMM_NAMED)
        require_inside(&call, hg_gemm_shape_of_a(&call), call.a.place, memory_bytes);
    if (hg_gemm_reads_operands(&call) && call.b.source != HG_GEMM_NAMED)
        require_inside(&call, hg_gemm_shape_of_b(&call), call.b.place, memory_bytes);
    if (hg_gemm_reads_c(&call)) require_inside(&call, result, call.c, memory_bytes);
    if (with_out && hg_gemm_has_result(&call)) require_inside(&call, result, call.out, memory_bytes);

    const size_t dense_bytes = hg_gemm_call_lay_out(&call, with_out);
    hg_gemm_call again;
    fuzz_require(hg_gemm_call_read(&call, sizeof call, dense_bytes, with_out, &again, &err) == HG_OK,
                 "the dense layout of a call is accepted");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    read_call(data, bytes, bytes, false);
    read_call(data, bytes, (size_t)1 << 40, true);
    hg_gemm_reply reply;
    if (hg_gemm_reply_read(data, bytes, &reply, &(hg_error){""}) == HG_OK)
        fuzz_require(!reply.message[sizeof reply.message - 1], "a reply's message is terminated");
    return 0;
}

/* The server computes the bare product. Alpha and beta are applied here, so c never travels. */
#include "clients/blas/call.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

enum { MEMORY_STEP_BYTES = 2 << 20, SLOWEST_FLOPS_PER_MS = 2000000, LONGEST_WORK_MS = 1 << 30 };

size_t hg_blas_call_describe(hg_blas_call *call) {
    const hg_blas_product *product = call->product;
    call->wire = (hg_gemm_call){.magic = HG_GEMM_CALL_MAGIC,
                                .element_bytes = product->element_bytes,
                                .m = product->m,
                                .n = product->n,
                                .k = product->k,
                                .alpha = product->alpha != 0,
                                .a.is_transposed = product->a.is_transposed,
                                .b.is_transposed = product->b.is_transposed};
    const char *program = program_invocation_short_name;
    memcpy(call->wire.caller_id, program, strnlen(program, sizeof call->wire.caller_id - 1));
    return hg_gemm_call_lay_out(&call->wire, true);
}

/* The memory outlives the call, since faulting it in takes longer than filling it. */
static hg_status reserve(const hg_blas_call *call, size_t bytes, hg_error *err) {
    hg_blas_link *link = call->link;
    if (bytes <= link->memory_bytes) return HG_OK;
    const size_t mapped_bytes = hg_round_up(hg_max(bytes, link->memory_bytes * 3 / 2), MEMORY_STEP_BYTES);
    if (link->memory) munmap(link->memory, link->memory_bytes);
    link->memory = NULL;
    link->memory_bytes = 0;
    HG_TRY(call->transport->map(link, mapped_bytes, err));
    link->memory_bytes = mapped_bytes;
    madvise(link->memory, mapped_bytes, MADV_DONTFORK);
    madvise(link->memory, mapped_bytes, MADV_HUGEPAGE);
    madvise(link->memory, bytes, MADV_POPULATE_WRITE);
    return HG_OK;
}

static hg_status send_once(hg_blas_call *call, const hg_blas_runs runs[2], hg_error *err) {
    hg_gemm_call *wire = &call->wire;
    const hg_gemm_operand *operands[] = {&wire->a, &wire->b};
    HG_TRY(reserve(call, hg_gemm_call_lay_out(wire, true), err));
    for (int i = 0; i < 2; i++)
        if (operands[i]->source != HG_GEMM_NAMED)
            hg_blas_runs_copy(&runs[i], call->link->memory + operands[i]->place.offset);
    const double work_ms = 2.0 * wire->m * wire->n * wire->k / SLOWEST_FLOPS_PER_MS;
    return call->transport->exchange(call->link, wire, work_ms < LONGEST_WORK_MS ? (int)work_ms : LONGEST_WORK_MS,
                                     &call->reply, err);
}

hg_status hg_blas_call_run(hg_blas_call *call, hg_error *err) {
    const hg_blas_product *product = call->product;
    const hg_gemm_reply *reply = &call->reply;
    hg_gemm_operand *operands[] = {&call->wire.a, &call->wire.b};
    hg_blas_runs runs[2] = {0};
    if (hg_blas_reads_operands(product)) {
        runs[0] = hg_blas_runs_of(&product->a, hg_gemm_shape_of_a(&call->wire), product->element_bytes);
        runs[1] = hg_blas_runs_of(&product->b, hg_gemm_shape_of_b(&call->wire), product->element_bytes);
    }
    hg_blas_identity identities[2];
    for (int i = 0; i < 2; i++) identities[i] = hg_blas_residents_choose(call->residents, &runs[i], operands[i]);
    HG_TRY(send_once(call, runs, err));

    bool is_resent = false;
    for (int i = 0; i < 2 && reply->status == 404; i++) {
        if (operands[i]->source != HG_GEMM_NAMED) continue;
        hg_blas_residents_note(call->residents, &identities[i], NULL);
        operands[i]->source = HG_GEMM_SENT;
        is_resent = true;
    }
    if (is_resent) HG_TRY(send_once(call, runs, err));
    if (reply->status != 200) return HG_OK;

    const uint32_t is_resident[] = {reply->resident & HG_GEMM_A_IS_RESIDENT, reply->resident & HG_GEMM_B_IS_RESIDENT};
    for (int i = 0; i < 2; i++)
        if (operands[i]->source == HG_GEMM_KEEP)
            hg_blas_residents_note(call->residents, &identities[i], is_resident[i] ? reply->names[i] : NULL);
    hg_blas_finish(product, call->link->memory + call->wire.out.offset);
    return HG_OK;
}

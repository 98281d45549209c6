#include "models/bind/host.h"

#include <assert.h>
#include <string.h>

#include "models/bind/chain.h"

enum { THREAD_ALIGNMENT = 64 };

hg_status hg_emit_host_into(hg_lowering *at, const hg_host_call *call, const hg_view *target) {
    hg_traced traced = {.step.kind = HG_STEP_HOST, .out = *target};
    hg_host_step *host = &traced.step.host;
    *host = (hg_host_step){.function = call->function,
                           .units = hg_max(call->units, 1),
                           .unit_cost = hg_max(call->unit_cost, 1),
                           .thread_bytes = hg_round_up((int64_t)call->thread_bytes, THREAD_ALIGNMENT),
                           .varies = call->varies,
                           .has_long_units = call->takes_pulse && call->unit_cost > HG_LONG_UNIT_COST};
    assert(call->parameter_bytes <= sizeof host->parameters);
    if (call->parameters) memcpy(host->parameters, call->parameters, call->parameter_bytes);
    for (int i = 0; i < HG_STEP_INPUTS; i++)
        if (call->in[i].buffer && hg_view_elements(&call->in[i]) > 0)
            HG_TRY(hg_emit_dense(at, &call->in[i], hg_order_row_major(), &traced.in[i]));
    return hg_emit(at, &traced);
}

hg_status hg_emit_host(hg_lowering *at, const hg_host_call *call, hg_type type, const hg_shape *shape, hg_view *out) {
    hg_view target;
    HG_TRY(hg_new_view(at, type, shape, hg_order_row_major(), &target));
    HG_TRY(hg_emit_host_into(at, call, &target));
    *out = target;
    return HG_OK;
}

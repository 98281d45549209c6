#include "models/text/forward/parts.h"

static const hg_forward_ops *ops_of(const hg_engine *engine) {
    return hg_model_sequence_graph(engine->model) ? &hg_packed_forward : &hg_own_inputs_forward;
}

const hg_sequence_traits *hg_model_sequence_traits(const hg_model *model) { return &model->traits; }

void hg_forward_page_bytes(const hg_engine *engine, size_t bytes[HG_MAX_DEVICES]) {
    for (size_t i = 0; i < HG_MAX_DEVICES; i++) bytes[i] = 0;
    if (engine->model->traits.kind == HG_SEQUENCES_DECODER) ops_of(engine)->page_bytes(engine, bytes);
}

static hg_status complete(hg_engine *engine, hg_status status, hg_forward **made) {
    if (*made) **made = (hg_forward){.ops = ops_of(engine), .engine = engine};
    if (status == HG_OK) return HG_OK;
    hg_forward_destroy(*made);
    *made = NULL;
    return status;
}

hg_status hg_forward_create(hg_engine *engine, size_t max_pages, int64_t max_positions, hg_forward **out,
                            hg_error *err) {
    *out = NULL;
    if (engine->model->traits.kind == HG_SEQUENCES_NONE)
        return hg_fail(err, HG_UNSUPPORTED, "the model takes tensors, not sequences of tokens");
    return complete(engine, ops_of(engine)->create(engine, max_pages, max_positions, out, err), out);
}

void hg_forward_destroy(hg_forward *forward) {
    if (!forward) return;
    for (hg_forward *twin; (twin = forward->twin); twin->ops->destroy(twin)) forward->twin = twin->twin;
    forward->ops->destroy(forward);
}

hg_status hg_forward_resize(hg_forward *forward, size_t page_count, hg_error *err) {
    return forward->ops->resize(forward, page_count, err);
}

void hg_forward_trim(hg_forward *forward) {
    for (; forward; forward = forward->twin)
        if (!forward->is_running) forward->ops->trim(forward);
}

hg_status hg_forward_run(hg_forward *forward, const hg_piece *pieces, size_t count, hg_forward_result *out,
                         hg_error *err) {
    *out = (hg_forward_result){0};
    if (!count) return HG_OK;
    hg_forward *chosen = forward;
    for (; chosen->is_running; chosen = chosen->twin)
        if (!chosen->twin)
            HG_TRY(complete(forward->engine, forward->ops->create_twin(forward, &chosen->twin, err), &chosen->twin));
    chosen->is_running = true;
    const hg_status status = chosen->ops->run(chosen, pieces, count, out, err);
    chosen->is_running = false;
    return status;
}

hg_status hg_forward_profile(hg_forward *forward, const hg_piece *pieces, size_t count, int repeats, hg_arena *arena,
                             hg_step_report **reports, size_t *report_count, hg_error *err) {
    *report_count = 0;
    return count ? forward->ops->profile(forward, pieces, count, repeats, arena, reports, report_count, err) : HG_OK;
}

#include "tests/server/service/sharing_rig.h"

#include "tests/server/http/client.h"

void rig_slice_finely(rig *self) { self->options.limits.slice_ns = 1; }

call *call_sign(call *prepared, const char *share, double weight) {
    prepared->request.share = prepared->request.row.tenant = share;
    prepared->request.weight = weight;
    return prepared;
}

call *call_make_urgent(call *prepared) {
    prepared->holds_worker = true;
    return call_sign(prepared, "urgent", 1e12);
}

static void hold_once(hg_request *request, int64_t added_uj) {
    call *self = request->context;
    if (atomic_fetch_add(&self->charged_uj, added_uj) == 0) sem_wait(&self->owner->gate);
}

call *call_hold_when_charged(call *prepared) {
    prepared->request.on_charged = hold_once;
    return prepared;
}

call *call_start_and_hold(call *prepared, const char *model) {
    call_submit(call_hold_when_charged(prepared), model);
    test_wait_until(prepared->charged_uj);
    return prepared;
}

void expect_busy(call *self, const char *words) {
    call_wait(self);
    expect_error(self->request.job.status, HG_BUSY, &self->request.job.error, words);
    assert_int_equal(self->computed_count, 1);
}

static hg_status run_slice(hg_request *request, hg_slice *slice, hg_error *err) {
    (void)err;
    test_errand *self = (test_errand *)request->errand;
    slice->busy_ns[0] = self->units * TEST_UNIT_NS;
    slice->is_done = ++self->done_count == self->slice_count;
    return HG_OK;
}

test_errand *rig_prepare_errand(rig *self, int units, int slice_count) {
    hg_error err;
    call *plain = rig_prepare(self, "0");
    test_errand *made = hg_arena_array(&plain->request.arena, 1, sizeof *made, &err);
    expect_ok(made ? HG_OK : HG_NO_MEMORY, &err);
    *made = (test_errand){{.run_slice = run_slice}, plain, units, .slice_count = slice_count};
    plain->request.errand = &made->errand;
    plain->request.row.model = "errand";
    return made;
}

test_errand *errand_submit(test_errand *prepared, const char *share, double weight) {
    hg_error err;
    hg_request *request = &call_sign(prepared->call, share, weight)->request;
    expect_ok(hg_service_submit_errand(request->service, request, &err), &err);
    return prepared;
}

#include "tests/server/registry/repository.h"

#include "tests/server/http/client.h"
#include "tests/support/onnx_writer.h"

void write_version(const char *name, int version, int width, int gain) {
    test_onnx *model = test_onnx_create();
    test_onnx_add(model, "input x FP32[N,%d]; v0 = Mul(x, FP32[1]{%d})", width, gain);
    for (int i = 0; i < LAYERS; i++) /* with weights that 16 bits cannot hold */
        test_onnx_add(model, "v%d = MatMul(v%d, FP32[%d,%d]{%.15f})", i + 1, i, width, width, 1.0001 / width);
    test_onnx_add(model, "output v%d FP32[N,%d]", LAYERS, width);
    scratch_write(".", "models/.new", "");
    test_onnx_save(model, "models/.new");
    test_onnx_destroy(model);
    char path[256];
    snprintf(path, sizeof path, "models/%s/%d/model.onnx", name, version);
    scratch_write(".", path, "");
    assert_int_equal(rename("models/.new", path), 0);
}

hg_status try_start_repository(rig *self, hg_control_mode mode, const char *models, hg_error *err) {
    static const char *const folder = "models";
    mkdir(folder, 0700);
    self->options.registry.sources = (hg_source_options){.repositories = &folder, .repository_count = 1};
    self->options.registry.mode = mode;
    return rig_try_start(self, models, err);
}

void start_repository(rig *self, hg_control_mode mode) {
    hg_error err;
    expect_ok(try_start_repository(self, mode, "", &err), &err);
}

static void note_done(hg_model_order *done) { ((pending_order *)done)->is_done = true; }

void give_order(rig *self, pending_order *pending, hg_order_kind kind, const char *name) {
    *pending = (pending_order){.order = {kind, name, .on_done = note_done}};
    hg_service_order(self->service, &pending->order);
}

hg_status finish_order(rig *self, pending_order *pending, hg_error *err) {
    test_wait_until(pending->is_done);
    hg_service_release(self->service, pending->order.served);
    *err = pending->order.error;
    return pending->order.status;
}

hg_status try_order(rig *self, hg_order_kind kind, const char *name, hg_error *err) {
    pending_order pending;
    give_order(self, &pending, kind, name);
    return finish_order(self, &pending, err);
}

void order(rig *self, hg_order_kind kind, const char *name) {
    hg_error err;
    expect_ok(try_order(self, kind, name, &err), &err);
}

hg_error listing(rig *self) {
    static const char *const marks[] = {
        [HG_MODEL_LOADED] = "", [HG_MODEL_ON_DEMAND] = "~", [HG_MODEL_UNLOADED] = "-", [HG_MODEL_FAILED] = "!"};
    hg_error text = {""}, err;
    hg_arena arena = {0};
    hg_model_list list;
    expect_ok(hg_service_hold_all(self->service, HG_ALL_VERSIONS, &arena, &list, &err), &err);
    for (size_t i = 0, used = 0; i < list.count; i++) {
        const hg_served_model *each = list.items[i];
        assert_true(!each->model == (each->state != HG_MODEL_LOADED) && !each->model != !each->failure);
        used += snprintf(text.text + used, sizeof text.text - used, "%s%s/%s%s", i ? " " : "", each->name,
                         each->version, marks[each->state]);
    }
    hg_service_release_all(self->service, list);
    hg_arena_fini(&arena);
    return text;
}

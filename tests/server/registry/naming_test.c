/* Naming, finding and loading the served models. */
#include "tests/server/registry/repository.h"
#include "tests/support/onnx_writer.h"

static void write_model_in(const char *path) {
    scratch_write(".", path, "");
    rig_write_model(path, 64);
}

static void models_are_named_by_the_operator_or_after_their_source(void **state) {
    rig *self = *state;
    write_model_in("plain.onnx");
    write_model_in("lr=0.1.onnx");
    write_model_in("runs/epoch=3/model.onnx");
    rig_start(self, "plain.onnx mine=plain.onnx lr=0.1.onnx runs/epoch=3/ best=runs/epoch=3/model.onnx");
    expect_listing(self, "plain/1 mine/1 lr=0.1/1 epoch=3/1 best/1");
    assert_null(rig_model(self, "Plain"));
    expect_logged(self, "mine runs on cpu (3 layers), as plan cpu-f32");

    hg_error err;
    expect_error(rig_try_start(self, "plain.onnx plain=runs/epoch=3", &err), HG_INVALID, &err,
                 "plain.onnx and runs/epoch=3 are both named 'plain'");
    expect_error(rig_try_start(self, "=plain.onnx", &err), HG_INVALID, &err, "NAME=MODEL");
    expect_error(rig_try_start(self, "plain=", &err), HG_INVALID, &err, "NAME=MODEL");
    expect_error(rig_try_start(self, "team/plain=plain.onnx", &err), HG_INVALID, &err, "name cannot hold '/'");
}

static void a_repository_serves_the_highest_version_of_each_model(void **state) {
    rig *self = *state;
    scratch_write(".", "models/versioned/9/model.onnx", "an old one");
    write_model_in("models/versioned/010/model.onnx");
    scratch_write(".", "models/versioned/99", "a file, not a version");
    scratch_write(".", "models/versioned/config.pbtxt", "");
    write_model_in("models/bare/model.onnx");
    write_model_in("models/file.onnx");
    scratch_write(".", "models/empty/README.md", "");
    scratch_write(".", "models/README.md", "");
    scratch_write(".", "models/.git/HEAD", "");
    scratch_write(".", "models/__MACOSX/._file.onnx", "");
    write_model_in("more/last/1/model.onnx");
    const char *repositories[] = {"models", "more"};
    self->options.registry.sources = (hg_source_options){.repositories = repositories, .repository_count = 2};
    rig_start(self, "extra=models/file.onnx");
    expect_listing(self, "extra/1 bare/1 empty/1! file/1 versioned/10 last/1");
    expect_answer(rig_submit(self, "versioned", "FP32[1,64]{3}"), "cpu-f32");

    hg_error err;
    repositories[1] = "absent";
    expect_error(rig_try_start(self, "", &err), HG_IO, &err, "repository absent: No such file");
    repositories[1] = "models/empty";
    self->options.registry.mode = HG_CONTROL_NONE;
    expect_error(rig_try_start(self, "", &err), HG_NOT_FOUND, &err, "holds no model");
}

static void a_repository_and_a_folder_in_it_are_told_apart(void **state) {
    rig *self = *state;
    write_model_in("2026/net/1/model.onnx");
    write_model_in("2026/net/2/model.onnx");
    scratch_write(".", "2026/net/config.pbtxt", "");
    rig_start(self, "2026/net/ file=2026/net/2/model.onnx 2026");
    expect_listing(self, "net/2 file/1 2026/1!");
    expect_logged(self, "net is read from 2026/net/2/model.onnx");
    expect_logged(self, "2026 is a model repository; give it with --model-repository");

    hg_error err;
    const char *folder = "2026/net";
    self->options.registry.sources = (hg_source_options){.repositories = &folder, .repository_count = 1};
    expect_error(rig_try_start(self, "", &err), HG_INVALID, &err, "2026/net is one model's folder");
}

static void a_model_that_fails_is_listed_with_its_reason_while_others_serve(void **state) {
    rig *self = *state;
    rig_write_model("good.onnx", 64);
    rig_write_model("large.onnx", 1024);
    test_onnx_write("odd.onnx", "input x FP32[1]; y = Frobnicate(x); output y FP32[1]");
    self->budget.limit_bytes = 8 << 20;
    rig_start(self, "odd.onnx typos/gone.onnx large.onnx good.onnx");
    expect_listing(self, "odd/1! gone/1! large/1! good/1");
    hg_error err;
    static const char *const names[] = {"odd", "gone", "large"};
    static const char *const reasons[] = {"Frobnicate", "no such file", "does not fit in --max-memory"};
    for (size_t i = 0; i < HG_COUNT(reasons); i++) {
        const hg_served_model *model = rig_model(self, names[i]);
        expect_error(hg_service_check_model_ready(self->service, model, &err), HG_BUSY, &err, reasons[i]);
        expect_error(rig_try_submit(rig_prepare(self, "FP32[1]{0}"), model->name, &err), HG_BUSY, &err, reasons[i]);
        expect_logged(self, reasons[i]);
    }
    expect_ok(hg_service_check_ready(self->service, &err), &err);
    expect_answer(rig_submit(self, "good", "FP32[2,64]{3}"), "cpu-f32");
    expect_error(rig_try_start(self, "odd.onnx large.onnx", &err), HG_INVALID, &err, "no model loaded");
}

static void a_pin_must_match_a_layer_of_some_model(void **state) {
    rig *self = *state;
    rig_write_model("chain.onnx", 64);
    test_onnx_write("relu.onnx", "input x FP32[1]; y = Relu(x); output y FP32[1]");
    hg_pin pin;
    hg_error err;
    self->options.registry.pins = (hg_pins){.pins = &pin, .pin_count = 1};
    expect_ok(hg_pin_parse("sec*=cpu:bf16", &pin, &err), &err);
    rig_start(self, "relu.onnx chain.onnx");
    expect_answer(rig_submit(self, "chain", "FP32[1,64]{3}"), "mixed-");
    expect_logged(self, "relu runs on cpu (0 layers), as plan cpu-f32");

    expect_ok(hg_pin_parse("sec=cpu:bf16", &pin, &err), &err);
    expect_error(rig_try_start(self, "relu.onnx chain.onnx", &err), HG_INVALID, &err, "'sec' matches no layer");
    assert_non_null(strstr(err.text, "such as first"));
}

int main(void) {
    unsetenv("HELMGEMM_CUDA_MODULE");
    const struct CMUnitTest tests[] = {
        rig_test(models_are_named_by_the_operator_or_after_their_source),
        rig_test(a_repository_serves_the_highest_version_of_each_model),
        rig_test(a_repository_and_a_folder_in_it_are_told_apart),
        rig_test(a_model_that_fails_is_listed_with_its_reason_while_others_serve),
        rig_test(a_pin_must_match_a_layer_of_some_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

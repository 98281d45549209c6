#include "tests/models/run/subject.h"

#include "gemm/cpu/device.h"
#include "tests/support/onnx_writer.h"
#include "tests/support/tensor_text.h"

hg_status subject_open(subject *s, const char *path, hg_precision precision) {
    *s = (subject){.budget.limit_bytes = 1 << 30, .devices.count = 1};
    hg_cpu_options options = {.threads = 2, .budget = &s->budget};
    expect_ok(hg_cpu_open(&options, &s->devices.devices[0], &s->err), &s->err);
    HG_TRY(hg_model_load(path, &s->budget, &s->model, &s->err));
    size_t count;
    hg_model_layers(s->model, &count);
    hg_plan plan = {.layers = hg_arena_array(&s->arena, count, sizeof *plan.layers, &s->err)};
    for (size_t i = 0; i < count; i++) plan.layers[i].precision = precision;
    HG_TRY(hg_engine_create(s->model, &plan, &s->devices, &s->engine, &s->err));
    return hg_runner_create(s->engine, &s->runner, &s->err);
}

hg_status subject_open_text(subject *s, const char *folder, const char *text, hg_precision precision) {
    scratch_path path = scratch_join(folder, "model.onnx");
    test_onnx_write(path.text, "%s", text);
    return subject_open(s, path.text, precision);
}

void subject_close(subject *s) {
    hg_runner_destroy(s->runner);
    hg_engine_destroy(s->engine);
    hg_model_destroy(s->model);
    s->devices.devices[0]->ops->destroy(s->devices.devices[0]);
    hg_arena_fini(&s->arena);
    assert_int_equal(hg_memory_used_bytes(&s->budget), 0);
}

hg_tensor *subject_tensors(subject *s, uint64_t seed, const char *texts) {
    hg_tensor *tensors = hg_arena_array(&s->arena, SUBJECT_INPUTS, sizeof *tensors, &s->err);
    for (int i = 0; *texts; i++) {
        assert_true(i < SUBJECT_INPUTS);
        int length = (int)strcspn(texts, ";");
        tensors[i] = test_tensor(&s->arena, seed * SUBJECT_INPUTS + i, "%.*s", length, texts);
        texts += length + (texts[length] == ';');
    }
    return tensors;
}

hg_job subject_run(subject *s, const hg_tensor *inputs) {
    hg_job job = {.inputs = inputs, .arena = &s->arena};
    job.status = hg_model_check_inputs(s->model, inputs, &job.error);
    if (job.status == HG_OK) hg_runner_run(s->runner, &(hg_job *){&job}, 1);
    return job;
}

const char *subject_steps(subject *s, const hg_tensor *inputs) {
    hg_step_report *reports;
    size_t count;
    expect_ok(hg_runner_profile(s->runner, inputs, 1, &s->arena, &reports, &count, &s->err), &s->err);
    char *text = hg_arena_array(&s->arena, count + 1, 16, &s->err), *end = text;
    for (size_t i = 0; i < count; i++) end += sprintf(end, "%s%s", i ? " " : "", reports[i].kind);
    return text;
}

static void open_with_ports(subject *s, const char *folder, const char *ports, const char *body, hg_tensor *inputs,
                            hg_arena *arena, bool are_constant) {
    test_onnx *model = test_onnx_create();
    char name[32], tensor[256];
    for (int i = 0, used = 0; sscanf(ports, " %31s %255[^;]%n", name, tensor, &used) == 2; i++) {
        assert_true(i < SUBJECT_INPUTS);
        ports += used + (ports[used] == ';');
        inputs[i] = test_tensor(arena, i + 1, "%s", tensor);
        if (are_constant)
            test_onnx_add_initializer(model, name, &inputs[i]);
        else
            test_onnx_add(model, "input %s %s", name, hg_type_name(inputs[i].type));
    }
    test_onnx_add(model, "%s", body);
    scratch_path path = scratch_join(folder, are_constant ? "constant.onnx" : "model.onnx");
    test_onnx_save(model, path.text);
    test_onnx_destroy(model);
    if (subject_open(s, path.text, HG_PRECISION_F32) != HG_OK) fail_msg("%s\n%s", s->err.text, body);
}

void expect_same_as_unfused(const char *folder, const char *ports, const char *body, const char *steps) {
    hg_arena arena = {0};
    hg_tensor inputs[SUBJECT_INPUTS];
    subject fused, plain;
    open_with_ports(&plain, folder, ports, body, inputs, &arena, true);
    open_with_ports(&fused, folder, ports, body, inputs, &arena, false);
    hg_job expected = subject_run(&plain, NULL), actual = subject_run(&fused, inputs);
    expect_ok(expected.status, &expected.error);
    expect_ok(actual.status, &actual.error);
    size_t count;
    hg_model_outputs(fused.model, &count);
    for (size_t i = 0; i < count; i++) {
        double error = test_tensor_error(&actual.outputs[i], &expected.outputs[i]);
        if (!(error <= (actual.outputs[i].type == HG_F16 ? 3e-3 : 2e-5)))
            fail_msg("output %zu is off by %g in\n%s\n%s", i, error, ports, body);
    }
    if (steps && strcmp(subject_steps(&fused, inputs), steps) != 0)
        fail_msg("the steps are \"%s\", not \"%s\", in\n%s", subject_steps(&fused, inputs), steps, body);
    subject_close(&fused);
    subject_close(&plain);
    hg_arena_fini(&arena);
}

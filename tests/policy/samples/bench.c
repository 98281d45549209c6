#include "tests/policy/samples/bench.h"

#include <unistd.h>

#include "gemm/cpu/device.h"
#include "tests/support/files.h"
#include "tests/support/onnx_writer.h"
#include "tests/support/tensor_text.h"

void bench_open(bench *b, const char *folder) {
    *b = (bench){.memory.limit_bytes = 1 << 30, .devices.count = 1};
    hg_error *err = &b->err;
    expect_ok(hg_cpu_open(&(hg_cpu_options){.threads = 1, .budget = &b->memory}, b->devices.devices, err), err);
    scratch_path path = scratch_join(folder, "model.onnx");
    if (access(path.text, F_OK) != 0) path = scratch_join(folder, "model.safetensors");
    expect_ok(hg_model_load(path.text, &b->memory, &b->model, err), err);
    expect_ok(hg_text_model_load(folder, b->model, &b->memory, &b->text, err), err);
    expect_ok(hg_speech_model_load(folder, b->model, &b->memory, &b->speech, err), err);
    b->subject = (hg_subject){b->model, b->text, b->speech, .memory = &b->memory};
    expect_ok(hg_preprocessor_load(folder, b->model, &b->arena, &b->subject.pictures, err), err);
    b->subject.measure = hg_subject_measure(&b->subject);
    b->exact = bench_engine(b, HG_PRECISION_F32, HG_PRECISION_F32);
}

void bench_open_onnx(bench *b, const char *folder, const char *text) {
    test_onnx_write(scratch_join(folder, "model.onnx").text, "%s", text);
    bench_open(b, folder);
}

void bench_close(bench *b) {
    hg_sample_set_fini(&b->set);
    hg_engine_destroy(b->exact);
    hg_text_model_destroy(b->text);
    hg_speech_model_destroy(b->speech);
    hg_model_destroy(b->model);
    b->devices.devices[0]->ops->destroy(b->devices.devices[0]);
    hg_arena_fini(&b->arena);
    assert_int_equal(hg_memory_used_bytes(&b->memory), 0);
}

hg_engine *bench_engine(bench *b, hg_precision prefill, hg_precision decode) {
    size_t count;
    hg_model_layers(b->model, &count);
    hg_plan plan = {.layers = hg_arena_array(&b->arena, count, sizeof *plan.layers, &b->err)};
    if (decode != prefill) plan.decode_layers = hg_arena_array(&b->arena, count, sizeof *plan.layers, &b->err);
    for (size_t i = 0; i < count; i++) {
        plan.layers[i].precision = prefill;
        if (plan.decode_layers) plan.decode_layers[i].precision = decode;
    }
    hg_engine *engine;
    expect_ok(hg_engine_create(b->model, &plan, &b->devices, &engine, &b->err), &b->err);
    return engine;
}

hg_cost_table *bench_cost_table(bench *b) {
    hg_cost_table *table = hg_arena_bytes(&b->arena, sizeof *table, &b->err);
    hg_cost_table_init(table, b->devices.devices[0]);
    table->kinds = (1u << HG_WORK_KIND_COUNT) - 1;
    table->watts = 2;
    static const double ns[HG_PRECISION_COUNT] = {
        [HG_PRECISION_F32] = 1, [HG_PRECISION_W8] = 0.5, [HG_PRECISION_W4] = 0.3};
    for (hg_work_kind kind = 0; kind < HG_WORK_KIND_COUNT; kind++)
        for (hg_precision p = 0; p < HG_PRECISION_COUNT; p++)
            table->rates[kind][p] = (hg_rates){ns[p] > 0, kind <= HG_WORK_LAST_PACKED ? p : HG_PRECISION_F32,
                                               .weight_bytes = 4 * ns[p], .ns[HG_AMOUNT_OPERATIONS] = ns[p]};
    return table;
}

static void note_skipped(void *context, const char *name, const char *reason) {
    bench *b = context;
    const size_t used = strlen(b->skipped);
    snprintf(b->skipped + used, sizeof b->skipped - used, "%s: %s\n", name, reason);
}

void bench_read(bench *b, const char *folder) {
    hg_sample_set_fini(&b->set);
    b->skipped[0] = '\0';
    hg_samples_path path;
    assert_true(hg_samples_find(folder, &path));
    expect_ok(hg_samples_read(&b->subject, path.text, note_skipped, b, &b->set, &b->err), &b->err);
}

static bool go_on(void *context, const char *stage, double share, const uint64_t *busy_ns) {
    (void)context, (void)stage, (void)busy_ns;
    return share >= 0 && share <= 1;
}

void bench_invent(bench *b) {
    hg_sample_set_fini(&b->set);
    expect_ok(hg_samples_invent(&b->subject, b->exact, go_on, NULL, &b->set, &b->err), &b->err);
}

void samples_write_bytes(const char *folder, const char *name, const void *data, size_t bytes) {
    const scratch_path inner = scratch_join("samples", name);
    scratch_write(folder, inner.text, "");
    test_file_write(scratch_join(folder, inner.text).text, data, bytes);
}

void samples_write_array(const char *folder, const char *name, uint64_t seed, const char *tensor) {
    hg_arena arena = {0};
    hg_error err;
    const hg_tensor array = test_tensor(&arena, seed, "%s", tensor);
    hg_text file = {.arena = &arena, .err = &err};
    hg_text_add(&file, "\x93NUMPY\1\0\0", 10);
    const char kind = hg_type_is_float(array.type) ? 'f' : array.type < HG_U8 ? 'i' : 'u';
    hg_text_print(&file, "{'descr': '<%c%zu', 'fortran_order': False, 'shape': (", kind, hg_type_bytes(array.type));
    for (int axis = 0; axis < array.shape.rank; axis++) hg_text_print(&file, "%d, ", (int)array.shape.dims[axis]);
    hg_text_print(&file, ")}\n");
    file.data[8] = (char)(file.bytes - 10);
    hg_text_add(&file, array.data, hg_tensor_bytes(&array));
    samples_write_bytes(folder, name, file.data, file.bytes);
    hg_arena_fini(&arena);
}

void samples_write_noise(const char *folder, const char *name, uint64_t seed, double seconds) {
    enum { RATE = 16000, WHOLE_NUMBERS = 1 };
    hg_arena arena = {0};
    hg_error err;
    const hg_tensor noise = test_tensor(&arena, seed, "INT16[%d]~(-9000,9000)", (int)(seconds * RATE));
    const uint32_t bytes = hg_tensor_bytes(&noise);
    hg_text file = {.arena = &arena, .err = &err};
    hg_text_add(&file, "RIFF....WAVEfmt ", 16);
    memcpy(file.data + 4, &(uint32_t){36 + bytes}, 4);
    hg_text_add(&file, (uint32_t[]){16, WHOLE_NUMBERS | 1 << 16, RATE, 2 * RATE, 2 | 16 << 16, 0x61746164, bytes}, 28);
    hg_text_add(&file, noise.data, bytes);
    samples_write_bytes(folder, name, file.data, file.bytes);
    hg_arena_fini(&arena);
}

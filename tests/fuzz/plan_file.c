/* A plan file for a model of two layers. What is read can be written and read again, and its plans can be run. */
#include "policy/plan_file.h"

#include "gemm/cpu/device.h"
#include "models/engine.h"
#include "tests/fuzz/model_file.h"
#include "tests/support/onnx_writer.h"

static hg_model *model;
static hg_device_list devices = {.count = 1};

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    test_onnx_write(FUZZ_MODEL_PATH, "input x FP32[N,32]; up: h = MatMul(x, FP32[32,32]~1);"
                                     "down: y = MatMul(Softmax(h), FP32[32,8]~1); output y FP32[N,8]");
    hg_error err;
    fuzz_require(hg_model_load(FUZZ_MODEL_PATH, NULL, &model, &err) == HG_OK &&
                     hg_cpu_open(&(hg_cpu_options){.threads = 1}, devices.devices, &err) == HG_OK,
                 "the model loads");
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    hg_book book = {.key.hardware = {"here"}}, again = book;
    hg_error err = {""};
    if (hg_plan_file_read((hg_span){(const char *)data, bytes}, model, &devices, &book, &err) == HG_OK) {
        hg_span text;
        fuzz_require(hg_plan_file_write(&book, model, &devices, &book.arena, &text, &err) == HG_OK &&
                         hg_plan_file_read(text, model, &devices, &again, &err) == HG_OK &&
                         again.plan_count == book.plan_count,
                     "it is read back");
        for (size_t i = 0; i < book.plan_count; i++) {
            hg_engine *engine;
            fuzz_require(again.plans[i].bound == book.plans[i].bound, "a bound is neither gained nor lost");
            fuzz_require(hg_engine_create(model, &book.plans[i].plan, &devices, &engine, &err) == HG_OK, "a plan runs");
            hg_engine_destroy(engine);
        }
    } else {
        fuzz_require(*err.text && !book.plan_count, "a refusal is explained, and leaves no plan");
    }
    hg_book_fini(&book);
    hg_book_fini(&again);
    return 0;
}

/* Loads and runs any model. Nothing may crash or leak, and a request's answer must be the same, bit for bit, alone and
 * beside another. */
#include <string.h>

#include "gemm/cpu/device.h"
#include "models/ops/op.h"
#include "models/run/parts.h"
#include "models/runner.h"
#include "tests/fuzz/model_file.h"
#include "tests/support/tensor_text.h"

enum { MAX_INPUT_ELEMENTS = 4096, MAX_LAYERS = 1024, MAX_TRIPS = 50 };

/* A free first dimension gets `rows`, and any other 3. NULL if that is too much, or no valid request. */
static hg_tensor *make_inputs(const hg_model *model, int64_t rows, hg_arena *arena) {
    size_t count;
    hg_error err;
    const hg_port *ports = hg_model_inputs(model, &count);
    hg_tensor *inputs = hg_arena_array(arena, count, sizeof *inputs, &err);
    for (size_t i = 0; inputs && i < count; i++) {
        hg_shape shape = ports[i].has_shape ? ports[i].shape : (hg_shape){2, {-1, -1}};
        for (int axis = 0; axis < shape.rank; axis++)
            if (shape.dims[axis] < 0) shape.dims[axis] = axis ? 3 : rows;
        if ((uint64_t)hg_shape_elements(&shape) > MAX_INPUT_ELEMENTS) return NULL;
        /* Each of the small types takes a byte, and has the codes 0 and 1. */
        const bool is_small = hg_type_is_small(ports[i].type);
        const char *range = is_small ? "(0,1)" : hg_type_is_float(ports[i].type) ? "2" : "(0,3)";
        inputs[i] = test_tensor(arena, 100 * rows + i, "%s%s~%s", hg_type_name(is_small ? HG_U8 : ports[i].type),
                                hg_shape_format(&shape).text, range);
        inputs[i].type = ports[i].type;
    }
    return inputs && hg_model_check_inputs(model, inputs, &err) == HG_OK ? inputs : NULL;
}

static bool draws_at_random(const hg_graph *graph) {
    for (size_t n = 0; n < graph->node_count; n++)
        if (graph->nodes[n].op->flags & HG_OP_RANDOM) return true;
    return false;
}

static void require_same(const hg_model *model, const hg_job *a, const hg_job *b) {
    if (a->status == HG_NO_MEMORY || b->status == HG_NO_MEMORY || draws_at_random(&model->graph)) return;
    fuzz_require(a->status == b->status, "a request fails alone if and only if it does beside another");
    size_t count;
    hg_model_outputs(model, &count);
    for (size_t i = 0; a->status == HG_OK && i < count; i++) {
        const hg_tensor *x = &a->outputs[i], *y = &b->outputs[i];
        size_t bytes = hg_tensor_bytes(x);
        fuzz_require(hg_shape_equal(&x->shape, &y->shape), "an answer has the same shape beside another request");
        /* Which NaN an operation gives is not promised. */
        fuzz_require(!bytes || memcmp(x->data, y->data, bytes) == 0 || test_tensor_error(x, y) == 0,
                     "an answer has the same values beside another request");
    }
}

static void run_requests(const hg_model *model, hg_runner *runner, hg_arena *answers) {
    hg_arena arena = {0};
    hg_job alone[2], together[2];
    for (int i = 0; i < 2; i++) {
        alone[i] = together[i] =
            (hg_job){.inputs = make_inputs(model, i + 1, &arena), .arena = answers, .max_trips = MAX_TRIPS};
        if (alone[i].inputs) hg_runner_run(runner, (hg_job *[]){&alone[i]}, 1);
        fuzz_require(alone[i].status == HG_OK || *alone[i].error.text, "a failure has a message");
    }
    if (alone[0].inputs && alone[1].inputs && hg_model_can_join(model, alone[0].inputs, alone[1].inputs)) {
        hg_runner_run(runner, (hg_job *[]){&together[1], &together[0]}, 2);
        for (int i = 0; i < 2; i++) require_same(model, &alone[i], &together[i]);
    }
    hg_arena_fini(&arena);
}

static void run_model(const hg_model *model, hg_precision precision, hg_memory_budget *budget) {
    hg_error err;
    hg_device_list devices = {.count = 1};
    fuzz_require(hg_cpu_open(&(hg_cpu_options){.threads = 1, .budget = budget}, devices.devices, &err) == HG_OK,
                 "the CPU opens");
    hg_placement placements[MAX_LAYERS];
    for (size_t i = 0; i < MAX_LAYERS; i++)
        placements[i] = (hg_placement){0, hg_device_has(devices.devices[0], precision) ? precision : HG_PRECISION_F32};
    size_t layers;
    hg_model_layers(model, &layers);
    hg_engine *engine = NULL;
    hg_runner *runner = NULL;
    hg_arena answers = {.budget = budget};
    if (layers <= MAX_LAYERS &&
        hg_engine_create(model, &(hg_plan){.layers = placements}, &devices, &engine, &err) == HG_OK &&
        hg_runner_create(engine, &runner, &err) == HG_OK)
        run_requests(model, runner, &answers);
    hg_arena_fini(&answers);
    hg_runner_destroy(runner);
    hg_engine_destroy(engine);
    devices.devices[0]->ops->destroy(devices.devices[0]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    fuzz_write_model(data, bytes);
    hg_memory_budget budget = {.limit_bytes = 8 << 20};
    hg_model *model;
    hg_error err = {""};
    if (hg_model_load(FUZZ_MODEL_PATH, &budget, &model, &err) == HG_OK) {
        run_model(model, bytes % HG_PRECISION_COUNT, &budget);
        hg_model_destroy(model);
    } else {
        fuzz_require(*err.text, "a failure has a message");
    }
    fuzz_require(hg_memory_used_bytes(&budget) == 0, "all memory is given back");
    return 0;
}

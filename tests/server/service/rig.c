#include "tests/server/service/rig.h"

#include <unistd.h>

#include "tests/server/http/client.h"
#include "tests/support/onnx_writer.h"
#include "tests/support/tensor_text.h"

enum { MAX_MODELS = 8 };

static ssize_t keep_log(void *context, const char *text, size_t bytes) {
    rig *self = context;
    pthread_mutex_lock(&self->log_mutex);
    if (bytes < sizeof self->log - self->log_bytes) {
        *(char *)mempcpy(self->log + self->log_bytes, text, bytes) = '\0';
        self->log_bytes += bytes;
    }
    pthread_mutex_unlock(&self->log_mutex);
    return (ssize_t)fwrite(text, 1, bytes, self->real_stderr);
}

int rig_create(void **state) {
    rig *self = *state = calloc(1, sizeof *self);
    if (!self || scratch_create((void **)&self->folder) != 0) return -1;
    self->options = (hg_service_options){.limits = {.max_queue = 1000, .max_batch = 32}, .ledger_path = "ledger.db"};
    self->threads = 1;
    self->budget.limit_bytes = 1 << 30;
    pthread_mutex_init(&self->log_mutex, NULL);
    sem_init(&self->gate, 0, 0);
    self->real_stderr = stderr;
    stderr = fopencookie(self, "w", (cookie_io_functions_t){.write = keep_log});
    setvbuf(stderr, NULL, _IONBF, 0);
    return chdir(self->folder);
}

int rig_destroy(void **state) {
    rig *self = *state;
    for (size_t i = 0; i < self->call_count; i++) rig_release(self);
    rig_stop(self);
    fclose(stderr);
    stderr = self->real_stderr;
    int result = chdir("/") | scratch_remove((void **)&self->folder);
    free(self);
    return result;
}

void rig_write_model(const char *path, int width) {
    test_onnx *model = test_onnx_create();
    test_onnx_add(model, "input v0 FP32[N,%d]; output v3 FP32[N,%d]", width, width);
    static const char *const names[] = {"first", "second", "third"};
    for (int i = 0; i < 3; i++) /* the gains are 1, 2 and 4 */
        test_onnx_add(model, "%s: v%d = MatMul(v%d, FP32[%d,%d]{%.12f})", names[i], i + 1, i, width, width,
                      (double)(1 << i) / width);
    test_onnx_save(model, path);
    test_onnx_destroy(model);
}

hg_status rig_try_start(rig *self, const char *models, hg_error *err) {
    rig_stop(self);
    self->log[self->log_bytes = 0] = '\0';
    char text[1024], *rest;
    snprintf(text, sizeof text, "%s", models);
    const char *words[MAX_MODELS];
    hg_service_options options = self->options;
    options.registry.sources.models = words;
    for (char *word = strtok_r(text, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        words[options.registry.sources.model_count++] = word;

    hg_cpu_options cpu = {.threads = self->threads, .budget = &self->budget};
    expect_ok(hg_devices_open(&self->devices, &cpu, getenv("HELMGEMM_CUDA_MODULE"), err), err);
    if (self->verifies) hg_devices_verify(&self->devices);
    return hg_service_create(&options, &self->devices.list, &self->budget, &self->service, err);
}

void rig_start(rig *self, const char *models) {
    hg_error err;
    expect_ok(rig_try_start(self, models, &err), &err);
}

void rig_stop(rig *self) {
    hg_service_destroy(self->service);
    self->service = NULL;
    hg_devices_close(&self->devices);
    while (self->call_count) hg_request_fini(&self->calls[--self->call_count].request);
    assert_int_equal(hg_memory_used_bytes(&self->budget), 0);
}

const hg_served_model *rig_model(rig *self, const char *name) {
    hg_arena arena = {0};
    hg_model_list list;
    hg_error err;
    expect_ok(hg_service_hold_all(self->service, HG_HIGHEST_VERSIONS, &arena, &list, &err), &err);
    const hg_served_model *found = NULL;
    for (size_t i = 0; i < list.count && !found; i++)
        if (!name || strcmp(list.items[i]->name, name) == 0) found = list.items[i];
    hg_service_release_all(self->service, list);
    hg_arena_fini(&arena);
    return found;
}

static void note_computed(hg_request *request) {
    call *self = request->context;
    sem_t *gate = self->holds_worker ? &self->owner->gate : NULL;
    self->computed_count++; /* after this the test may use the call again */
    if (gate) sem_wait(gate);
}

static void note_recorded(hg_request *request) { ((call *)request->context)->recorded_count++; }

call *rig_prepare(rig *self, const char *input) {
    assert_true(self->call_count < RIG_MAX_CALLS);
    call *prepared = &self->calls[self->call_count++];
    *prepared = (call){.owner = self};
    hg_request *request = &prepared->request;
    hg_request_init(request, self->service);
    prepared->input = test_tensor(&request->arena, 0, "%s", input);
    request->job.inputs = &prepared->input;
    request->on_computed = note_computed;
    request->on_recorded = note_recorded;
    request->context = prepared;
    return prepared;
}

hg_status rig_try_submit(call *prepared, const char *model, hg_error *err) {
    const hg_served_model *served = rig_model(prepared->owner, model);
    assert_non_null(served);
    prepared->request.row.model = model;
    return hg_service_submit(prepared->owner->service, served, &prepared->request, err);
}

call *call_submit(call *prepared, const char *model) {
    hg_error err;
    expect_ok(rig_try_submit(prepared, model, &err), &err);
    return prepared;
}

call *rig_submit(rig *self, const char *model, const char *input) {
    return call_submit(rig_prepare(self, input), model);
}

call *rig_hold_worker(rig *self, const char *model) {
    call *holder = rig_prepare(self, "FP32[1,64]{1}");
    holder->holds_worker = true;
    call_wait(call_submit(holder, model));
    return holder;
}

void rig_release(rig *self) { sem_post(&self->gate); }

void call_wait(call *self) { test_wait_until(self->computed_count > 0); }

void expect_answer(call *self, const char *plan) {
    call_wait(self);
    const hg_job *job = &self->request.job;
    const hg_ledger_row *row = &self->request.row;
    expect_ok(job->status, &job->error);
    assert_int_equal(self->computed_count, 1);
    assert_true(hg_shape_equal(&job->outputs[0].shape, &self->input.shape));
    for (int64_t i = 0; i < hg_shape_elements(&self->input.shape); i++)
        assert_true(test_tensor_value(&job->outputs[0], i) == 8 * test_tensor_value(&self->input, i));
    if (strncmp(row->plan, plan, strlen(plan)) != 0) fail_msg("it ran under %s, not %s", row->plan, plan);
    assert_true(row->energy_uj > 0 && row->compute_us > 0 && row->queue_us >= 0 && row->batch_size > 0);
}

bool call_record(call *self, int status) {
    hg_service_record(self->owner->service, &self->request, status);
    test_wait_until(self->recorded_count > 0);
    return self->request.is_recorded;
}

int rig_count_logged(rig *self, const char *words) {
    int count = 0;
    pthread_mutex_lock(&self->log_mutex);
    for (const char *at = self->log; (at = strstr(at, words)); at++) count++;
    pthread_mutex_unlock(&self->log_mutex);
    return count;
}

/* A service in the test's own process, with a folder, a ledger and a captured log. */
#pragma once

#include <semaphore.h>
#include <stdatomic.h>

#include "server/devices.h"
#include "server/service_setup.h"
#include "tests/scratch.h"

enum { RIG_MAX_CALLS = 256 };

typedef struct rig rig;

typedef struct {
    hg_request request;
    rig *owner;
    hg_tensor input;
    bool holds_worker; /* its callback does not return until rig_release */
    atomic_int computed_count, recorded_count;
    _Atomic int64_t charged_uj;
} call;

struct rig {
    char *folder; /* also the working directory */
    hg_service_options options;
    int threads; /* of the CPU */
    hg_memory_budget budget;
    hg_devices devices;
    bool verifies;
    hg_service *service;
    call calls[RIG_MAX_CALLS];
    size_t call_count;
    sem_t gate;
    FILE *real_stderr;
    pthread_mutex_t log_mutex;
    char log[1 << 16];
    size_t log_bytes;
};

int rig_create(void **state);
int rig_destroy(void **state);
#define rig_test(test) cmocka_unit_test_setup_teardown(test, rig_create, rig_destroy)

/* Layers `first`, `second` and `third`, over rows of `width`. If a row's elements are equal, it comes out times 8. */
void rig_write_model(const char *path, int width);

/* `models` are separated by spaces. The log starts afresh. */
hg_status rig_try_start(rig *self, const char *models, hg_error *err);
void rig_start(rig *self, const char *models);
/* Checks too that all of the budget is given back. */
void rig_stop(rig *self);

/* The highest version, or with no name the first model. It is not held, so it lasts only until it is unloaded. */
const hg_served_model *rig_model(rig *self, const char *name);

/* `input` is a tensor as in tests/support/tensor_text.h. */
call *rig_prepare(rig *self, const char *input);
hg_status rig_try_submit(call *prepared, const char *model, hg_error *err);
call *call_submit(call *prepared, const char *model);
call *rig_submit(rig *self, const char *model, const char *input);
/* Runs a row of 64, whose worker then stays busy, so that later ones queue. */
call *rig_hold_worker(rig *self, const char *model);
void rig_release(rig *self);

void call_wait(call *self);
/* Waits, and expects the model of rig_write_model to have answered, under a plan whose id starts so. */
void expect_answer(call *self, const char *plan);
/* Gives `is_recorded`. */
bool call_record(call *self, int status);

/* How often the log holds these words. */
int rig_count_logged(rig *self, const char *words);
#define expect_logged(self, words) assert_int_equal(rig_count_logged(self, words), 1)

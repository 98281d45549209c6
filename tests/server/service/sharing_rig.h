/* Requests of several tenants, to the service of rig.h. */
#pragma once

#include "server/errand.h"
#include "tests/server/service/rig.h"

/* Then a run on the CPU stops before every step, and any lead counts. */
void rig_slice_finely(rig *self);

call *call_sign(call *prepared, const char *share, double weight);
/* Its weight is so high that it stays owed until it ends, and its callback then holds the worker. */
call *call_make_urgent(call *prepared);
/* The first time that it is charged, it holds the worker. */
call *call_hold_when_charged(call *prepared);
/* Also submits it, and waits for that. */
call *call_start_and_hold(call *prepared, const char *model);
/* Waits for it to fail with HG_BUSY. */
void expect_busy(call *self, const char *words);

/* An errand whose slices do nothing, and claim so many units of the CPU's time. A unit is far longer than a test. */
typedef struct {
    hg_errand errand;
    call *call;
    int units, slice_count;
    atomic_int done_count;
} test_errand;

#define TEST_UNIT_NS UINT64_C(1000000000000)

test_errand *rig_prepare_errand(rig *self, int units, int slice_count);
test_errand *errand_submit(test_errand *prepared, const char *share, double weight);

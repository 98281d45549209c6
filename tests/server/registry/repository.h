/* A model repository, "models", for the rig's service, and orders to it. */
#pragma once

#include "tests/server/service/rig.h"

/* In a budget of ROOM_FOR_TWO, two models of this width fit, and three do not. */
enum { LAYERS = 16, WIDE = 128, WIDE_BYTES = LAYERS * 4 * WIDE * WIDE, ROOM_FOR_TWO = 3 * WIDE_BYTES };

/* NAME/VERSION/model.onnx, whose answer to a row of ones is a row of `gain`. */
void write_version(const char *name, int version, int width, int gain);
/* `models` are those on the command line. */
hg_status try_start_repository(rig *self, hg_control_mode mode, const char *models, hg_error *err);
void start_repository(rig *self, hg_control_mode mode);

typedef struct {
    hg_model_order order;
    atomic_bool is_done;
} pending_order;

void give_order(rig *self, pending_order *pending, hg_order_kind kind, const char *name);
/* Waits, and releases what a demand holds. */
hg_status finish_order(rig *self, pending_order *pending, hg_error *err);
hg_status try_order(rig *self, hg_order_kind kind, const char *name, hg_error *err);
void order(rig *self, hg_order_kind kind, const char *name);

/* Each version as "name/version", and then '~' if it loads on demand, '-' if it is unloaded, or '!' if it failed. */
hg_error listing(rig *self);
#define expect_listing(self, wanted) assert_string_equal(listing(self).text, wanted)

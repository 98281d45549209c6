/* Learns a model's calibration by watching it run on real inputs. Its memory does not grow with their number. */
#pragma once

#include "models/engine.h"

typedef struct hg_calibrator hg_calibrator;

/* The model and the devices outlive the result. `budget` may be NULL. */
HG_MUST_CHECK hg_status hg_calibrator_create(const hg_model *model, const hg_device_list *devices,
                                             hg_memory_budget *budget, hg_calibrator **out, hg_error *err);
/* After whatever runs its engine. */
void hg_calibrator_destroy(hg_calibrator *calibrator);

/* The model in f32 on the CPU. All that any runner does on it is learnt from, one run at a time. */
hg_engine *hg_calibrator_engine(hg_calibrator *calibrator);

/* What has been learnt so far, in `arena`, as bytes for hg_calibration_read. */
HG_MUST_CHECK hg_status hg_calibrator_write(const hg_calibrator *calibrator, hg_arena *arena, const void **bytes,
                                            size_t *size, hg_error *err);

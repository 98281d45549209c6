/* Something that happened to the server and may explain a change in its energy. */
#pragma once

#include "base/compiler.h"

typedef struct {
    int64_t at_us; /* since the Unix epoch */
    /* "start", "stop", "crash", "load", "load_failed", "plan", "device_fault", "meter_gap", "meter_back", ... */
    const char *kind;
    const char *tenant, *model, *device; /* each NULL unless it is about one */
    const char *detail;                  /* a sentence */
} hg_event;

/* What the operator has said about budgets and the search for plans. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "base/compiler.h"

/* A flag's value: "VALUE" for every model, or "NAME=VALUE" for one. The command line has checked it. */
typedef struct {
    const char *model; /* NULL for every model */
    const char *value;
} hg_model_setting;

typedef struct {
    hg_model_setting *items;
    size_t count;
} hg_model_settings;

/* The last that names the model, or else the last for every model, or else NULL. */
static inline const char *hg_model_setting_for(hg_model_settings settings, const char *model) {
    const char *general = NULL, *own = NULL;
    for (size_t i = 0; i < settings.count; i++) {
        if (!settings.items[i].model)
            general = settings.items[i].value;
        else if (strcmp(settings.items[i].model, model) == 0)
            own = settings.items[i].value;
    }
    return own ? own : general;
}

/* Zeroed, every model is exact until a request asks for less. */
typedef struct {
    hg_model_settings budgets, samples, measures;
    bool seeks_latency;    /* the objective, in place of energy */
    double max_ns;         /* of a typical request; or 0 */
    double search_seconds; /* or 0 */
    bool takes_live_samples;
    double drift_share; /* of requests that are checked against f32 */
} hg_planning_options;

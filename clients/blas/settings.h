/* The drop-in's settings, from the environment. */
#pragma once

#include "base/wire/gemm_call.h"

typedef struct {
    char text[sizeof((hg_gemm_call){0}.budget)];
} hg_blas_budget;

typedef struct {
    char server[1024];       /* empty if every call stays in the program */
    const char *socket_path; /* within `server`, or NULL for HTTP */
    char key[sizeof((hg_gemm_hello){0}.key)];
    char ca_file[1024];
    hg_blas_budget budget;
    double threshold;
    int timeout_ms;
    bool logs;
} hg_blas_settings;

/* A wrong value is reported on standard error, and then no server is used. */
void hg_blas_settings_read(hg_blas_settings *out);
/* False, with `out` as it was, if it is no budget. */
bool hg_blas_budget_parse(const char *text, hg_blas_budget *out);
/* A line on standard error. */
void hg_blas_say(const char *format, ...) HG_PRINTF(1, 2);

/* How failure travels: a status, and a message in the caller's buffer, so that failing never allocates. */
#pragma once

#include "base/compiler.h"

typedef enum {
    HG_OK,
    HG_INVALID,     /* the input is wrong */
    HG_UNSUPPORTED, /* the input is right, but asks for something that we lack */
    HG_NOT_FOUND,
    HG_NO_MEMORY,
    HG_BUSY,
    HG_IO,
    HG_DEVICE, /* the device failed; the same work may succeed on another */
} hg_status;

typedef struct {
    char text[512];
} hg_error;

void hg_error_set(hg_error *err, const char *format, ...) HG_PRINTF(2, 3);
/* Puts "context: " before the message. */
void hg_error_prefix(hg_error *err, const char *format, ...) HG_PRINTF(2, 3);

/* Both give back `status`. They are macros so that the compiler and the analyser can see that. */
#define hg_fail(err, status, ...) (hg_error_set(err, __VA_ARGS__), (status))
#define hg_context(err, status, ...) (hg_error_prefix(err, __VA_ARGS__), (status))

/* Returns early on failure. Never use it while holding a resource. */
#define HG_TRY(call)                                                                                                   \
    do {                                                                                                               \
        hg_status tried_ = (call);                                                                                     \
        if (tried_ != HG_OK) return tried_;                                                                            \
    } while (0)

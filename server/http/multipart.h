/* multipart/form-data (RFC 7578), in time linear in the body and without copying its values. */
#pragma once

#include "base/byte_source.h"

enum { HG_FORM_MAX_PARTS = 64, HG_FORM_NAME_BYTES = 64 };

typedef struct {
    char name[HG_FORM_NAME_BYTES];
    hg_byte_source value;
} hg_form_part;

typedef struct {
    hg_form_part parts[HG_FORM_MAX_PARTS];
    size_t count;
} hg_form;

/* `content_type` is the request's header, or NULL. */
HG_MUST_CHECK hg_status hg_form_read(const char *content_type, hg_byte_source body, hg_form *out, hg_error *err);

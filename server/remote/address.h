/* One --remote: "URL[,key-file=FILE][,ca-file=FILE][,device=NAME][,compress=auto|yes|no][,patience=SECONDS]". */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "base/status.h"

typedef enum { HG_COMPRESS_IF_IT_PAYS, HG_COMPRESS_ALWAYS, HG_COMPRESS_NEVER } hg_compression;

typedef struct {
    char url[256];
    char key[256]; /* from the file, or else HELMGEMM_REMOTE_KEY; or empty */
    char ca_file[PATH_MAX];
    char device[16]; /* or empty, for the far server's first GPU or else its CPU */
    hg_compression compression;
    int patience_ms;
    bool must_verify; /* is no part of the text: it follows --verify */
} hg_remote_address;

HG_MUST_CHECK hg_status hg_remote_address_parse(const char *text, hg_remote_address *out, hg_error *err);

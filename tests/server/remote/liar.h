/* A server that greets as a peer does, says that it has every layer, and then answers a step in one of these ways. */
#pragma once

#include "server/http/server.h"

typedef enum {
    LIE_EMPTY,
    LIE_SHORT,
    LIE_LONG,
    LIE_BOMB,
    LIE_NOT_ZSTD,
    LIE_ERROR,
    LIE_BUSY,
    LIE_FORGETS,
    LIE_SILENT,
    LIE_COUNT,
    LIE_DAMAGED, /* of the right size, which only a checksum can tell */
} lie;

typedef struct {
    hg_http_server *http;
    _Atomic lie kind;
    _Atomic size_t output_bytes;
    _Atomic int run_count;
} liar;

void liar_start(liar *self);

/* A listening socket, of TCP or of a Unix path. */
#pragma once

#include <stdbool.h>

#include "base/status.h"

#define HG_UNIX_PREFIX "unix:"

typedef struct {
    int socket; /* does not block; -1 once closed */
    bool is_unix;
    bool is_public;    /* other hosts can reach it */
    char address[128]; /* as bound, with the real port: "127.0.0.1:8000", "[::1]:8000", "unix:/run/a.sock" */
} hg_listener;

/* "HOST:PORT", "[IPV6]:PORT" or "unix:PATH". Port 0 takes a free one. A path's socket may be used by whoever can reach
 * its folder, and replaces one that nobody listens on. */
HG_MUST_CHECK hg_status hg_listener_open(hg_listener *listener, const char *address, hg_error *err);
/* The same for a path, whose connections carry whole messages. */
HG_MUST_CHECK hg_status hg_listener_open_packets(hg_listener *listener, const char *path, hg_error *err);
/* Also removes a path. It accepts one that is closed, or failed to open. */
void hg_listener_close(hg_listener *listener);

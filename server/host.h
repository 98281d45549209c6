/* What the kernel says of the whole host, also inside a container. `root` is put before /proc. */
#pragma once

#include "base/compiler.h"

typedef struct {
    /* The id of this boot. Unlike a machine id, all the host's containers have it, and no image carries it away. */
    char id[64];
    char name[256];
} hg_host;

void hg_host_identify(const char *root, hg_host *out);
/* The CPU time of all processes, or 0 if it cannot be read. */
uint64_t hg_host_busy_ns(const char *root);

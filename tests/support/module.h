/* The devices of a run-time module, for programs that cannot go on without them. */
#pragma once

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "gemm/device.h"

/* Aborts on failure, after its message. */
static inline void test_require(hg_status status, const hg_error *err) {
    if (status == HG_OK) return;
    fprintf(stderr, "%s\n", err->text);
    abort();
}

/* Gives how many it opened, which is at least one. */
static inline size_t test_open_module(const char *path, hg_device **devices, size_t capacity) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    hg_module_open_function *open_devices = library ? dlsym(library, HG_MODULE_ENTRY) : NULL;
    size_t count = 0;
    hg_error err;
    test_require(open_devices ? open_devices(devices, capacity, &count, &err) : hg_fail(&err, HG_IO, "%s", dlerror()),
                 &err);
    return count;
}

#include "server/devices.h"

#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static hg_status find_module(char path[PATH_MAX], hg_error *err) {
    const char *chosen = getenv("HELMGEMM_CUDA_MODULE");
    if (chosen && *chosen) {
        if (realpath(chosen, path)) return HG_OK;
        return hg_fail(err, HG_NOT_FOUND, "HELMGEMM_CUDA_MODULE names %s: %s", chosen, strerror(errno));
    }
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program)) return hg_fail(err, HG_IO, "/proc/self/exe: %s", strerror(errno));
    snprintf(path, PATH_MAX, "%s/libhelmgemm_cuda.so", dirname(program));
    if (access(path, F_OK) == 0) return HG_OK;
    return hg_fail(err, HG_NOT_FOUND, "there is no %s, which is built only where the CUDA Toolkit is found", path);
}

static hg_status open_cards(hg_device_list *list, hg_error *err) {
    char path[PATH_MAX];
    HG_TRY(find_module(path, err));
    /* It is never unloaded: the CUDA runtime inside it has threads and exit handlers. */
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    hg_module_open_function *open_module = module ? dlsym(module, HG_MODULE_ENTRY) : NULL;
    if (!open_module) return hg_fail(err, HG_UNSUPPORTED, "%s", dlerror());
    size_t count = 0;
    HG_TRY(open_module(list->devices + list->count, HG_MAX_DEVICES - list->count, &count, err));
    list->count += count;
    return HG_OK;
}

hg_status hg_devices_open(hg_devices *devices, const hg_cpu_options *cpu, bool wants_cards, hg_error *err) {
    *devices = (hg_devices){0};
    HG_TRY(hg_cpu_open(cpu, &devices->list.devices[0], err));
    devices->list.count = 1;
    if (wants_cards) (void)open_cards(&devices->list, &devices->cuda_absence);
    return HG_OK;
}

void hg_devices_close(hg_devices *devices) {
    while (devices->list.count) {
        hg_device *device = devices->list.devices[--devices->list.count];
        device->ops->destroy(device);
    }
}

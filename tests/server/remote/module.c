/* The server that HELMGEMM_TEST_REMOTE names, as for --remote, as a module's one device. It fails the process if the
 * CPU has done any of its steps. */
#include <stdlib.h>

#include "gemm/cpu/device.h"
#include "server/remote/device.h"

static hg_device *cpu;
static const hg_device_ops *real_ops;
static hg_device_ops ops;

static void destroy(hg_device *device) {
    if (hg_device_absences(device)) abort();
    real_ops->destroy(device);
    cpu->ops->destroy(cpu);
}

HG_EXPORT hg_module_open_function hg_module_open;

hg_status hg_module_open(hg_device **devices, size_t capacity, size_t *count, hg_error *err) {
    const char *text = getenv("HELMGEMM_TEST_REMOTE");
    if (!text || !capacity) return hg_fail(err, HG_INVALID, "HELMGEMM_TEST_REMOTE must name a server");
    hg_remote_address address;
    HG_TRY(hg_remote_address_parse(text, &address, err));
    HG_TRY(hg_cpu_open(&(hg_cpu_options){.threads = 1}, &cpu, err));
    HG_TRY(hg_remote_open(&address, 0, cpu, NULL, devices, err));
    real_ops = devices[0]->ops;
    ops = *real_ops;
    ops.destroy = destroy;
    devices[0]->ops = &ops;
    *count = 1;
    return HG_OK;
}

#include "server/devices.h"

#include "base/clock.h"
#include "base/module.h"
#include "fpga/host/module.h"
#include "server/remote/device.h"

/* It leaves the CPU some of the 25 s in which requests are still answered. */
enum { SIMULATOR_GRACE_SECONDS = 15 };

static hg_status open_gpus(hg_device_list *list, hg_error *err) {
    static const hg_module module = {"libhelmgemm_cuda.so", "HELMGEMM_CUDA_MODULE", "the CUDA Toolkit is",
                                     HG_MODULE_ENTRY};
    void *entry;
    HG_TRY(hg_module_load(&module, &entry, err));
    hg_module_open_function *open_module = entry;
    size_t count = 0;
    HG_TRY(open_module(list->devices + list->count, HG_MAX_DEVICES - list->count, &count, err));
    list->count += count;
    return HG_OK;
}

hg_status hg_devices_open(hg_devices *devices, const hg_cpu_options *cpu, bool wants_cards, hg_error *err) {
    *devices = (hg_devices){0};
    HG_TRY(hg_cpu_open(cpu, &devices->list.devices[0], err));
    devices->list.count = 1;
    if (wants_cards) (void)open_gpus(&devices->list, &devices->cuda_absence);
    return HG_OK;
}

void hg_devices_add_fpgas(hg_devices *devices, const char *xclbin, hg_memory_budget *budget) {
    static const hg_module module = {"libhelmgemm_fpga.so", "HELMGEMM_FPGA_MODULE", "XRT is", HG_FPGA_ENTRY};
    void *entry;
    if (hg_module_load(&module, &entry, &devices->fpga_absence) != HG_OK) return;
    hg_fpga_open_function *open_module = entry;
    hg_device_list *list = &devices->list;
    size_t count = 0;
    const hg_fpga_options options = {
        .xclbin = xclbin, .budget = budget, .deadline_ns = &devices->simulator_deadline_ns};
    (void)open_module(&options, list->devices + list->count, HG_MAX_DEVICES - list->count, &count,
                      &devices->fpga_absence);
    list->count += count;
}

hg_status hg_devices_add_remotes(hg_devices *devices, const hg_remote_address *addresses, size_t count,
                                 hg_memory_budget *budget, hg_error *err) {
    hg_device_list *list = &devices->list;
    if (count > HG_MAX_DEVICES - list->count)
        return hg_fail(err, HG_INVALID, "--remote: a server has %d devices at most", HG_MAX_DEVICES);
    for (size_t i = 0; i < count; i++, list->count++)
        HG_TRY(hg_remote_open(&addresses[i], (int)i, list->devices[0], budget, &list->devices[list->count], err));
    return HG_OK;
}

void hg_devices_verify(hg_devices *devices) {
    hg_cpu_set_checks(devices->list.devices[0], &devices->checks[0]);
    for (size_t i = 1; i < devices->list.count; i++) devices->list.devices[i]->checks = &devices->checks[i];
}

void hg_devices_hurry(hg_devices *devices) {
    devices->simulator_deadline_ns = hg_now_ns() + SIMULATOR_GRACE_SECONDS * UINT64_C(1000000000);
}

void hg_devices_close(hg_devices *devices) {
    while (devices->list.count) {
        hg_device *device = devices->list.devices[--devices->list.count];
        device->ops->destroy(device);
    }
}

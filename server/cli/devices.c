/* `helmgemm devices`, and opening them for the other commands. */
#include <stdio.h>

#include "server/cli/commands.h"
#include "server/log.h"

hg_status hg_command_open_devices(const hg_options *options, hg_devices *devices, hg_error *err) {
    HG_TRY(hg_devices_open(devices, &options->cpu, hg_pins_allow_cards(&options->service.registry.pins), err));
    const char *absence = devices->cuda_absence.text;
    if (*absence && devices->list.count == 1) hg_log(HG_LOG_INFO, "no GPU: %s", absence);
    if (*absence && devices->list.count > 1) hg_log(HG_LOG_WARNING, "not every GPU is used: %s", absence);
    return HG_OK;
}

hg_status hg_command_devices(hg_options *options, hg_error *err) {
    hg_devices devices;
    HG_TRY(hg_devices_open(&devices, &options->cpu, true, err));
    for (size_t i = 0; i < devices.list.count; i++) {
        const hg_device *device = devices.list.devices[i];
        size_t memory_bytes = device->is_host ? options->budget.limit_bytes : device->memory_bytes;
        printf("%-8s%s\n", device->name, device->description);
        printf("        precisions  %s\n", hg_precisions_format(device->precisions).text);
        printf("        memory      %.1f GiB\n", (double)memory_bytes / (1 << 30));
        printf("        meter       %s: %s\n", device->meter->source, device->meter->note);
    }
    if (devices.cuda_absence.text[0]) printf("%-8sabsent: %s\n", "cuda", devices.cuda_absence.text);
    hg_devices_close(&devices);
    return HG_OK;
}

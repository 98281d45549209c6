/* `helmgemm devices`, and opening them for the other commands. */
#include <stdio.h>
#include <string.h>

#include "server/cli/commands.h"
#include "server/log.h"
#include "server/remote/device.h"

static bool is_fpga(const char *name) { return name && strncmp(name, "fpga", strlen("fpga")) == 0; }

/* "fpga" is the first card. Any other name is left as it is. */
static const char *resolve_fpga(const hg_options *options, const hg_devices *devices, const char *name) {
    const char *whole = strcmp(name, "fpga") == 0 ? "fpga:0" : name;
    if (strncmp(whole, "fpga:", strlen("fpga:")) != 0 || strchr(whole, '+') ||
        hg_device_index(&devices->list, whole) < devices->list.count)
        return whole;
    hg_log(HG_LOG_WARNING, "there is no %s%s, so the layers placed on it run on the CPU", whole,
           options->fpga ? "" : " without --fpga");
    return "cpu";
}

static void open_fpgas(hg_options *options, hg_devices *devices) {
    const size_t others = devices->list.count;
    if (options->fpga) hg_devices_add_fpgas(devices, options->fpga, &options->budget);
    if (*devices->fpga_absence.text)
        hg_log(HG_LOG_WARNING, "%s: %s", devices->list.count == others ? "no FPGA" : "not every FPGA is used",
               devices->fpga_absence.text);
    hg_pins *pins = &options->service.registry.pins;
    if (pins->device) pins->device = resolve_fpga(options, devices, pins->device);
    for (hg_pin *pin = options->pins; pin < options->pins + pins->pin_count; pin++) {
        const char *name = resolve_fpga(options, devices, pin->device);
        if (name != pin->device) snprintf(pin->device, sizeof pin->device, "%s", name);
    }
}

/* The CPU's int8 is then the same as an FPGA's, for which it may have to stand in. */
static bool insists_on_int8(const hg_options *options) {
    const hg_pins *pins = &options->service.registry.pins;
    bool names_fpga = options->fpga || is_fpga(pins->device);
    for (const hg_pin *pin = options->pins; pin < options->pins + pins->pin_count; pin++) {
        if (pin->has_precision && pin->precision == HG_PRECISION_INT8) return true;
        names_fpga |= is_fpga(pin->device);
    }
    return names_fpga && pins->precision == HG_PRECISION_INT8;
}

/* "remote" is the first. It closes all devices if it fails. */
static hg_status open_remotes(hg_options *options, hg_devices *devices, hg_error *err) {
    hg_pins *pins = &options->service.registry.pins;
    if (pins->device && strcmp(pins->device, "remote") == 0) pins->device = "remote:0";
    for (hg_pin *pin = options->pins; pin < options->pins + pins->pin_count; pin++)
        if (strcmp(pin->device, "remote") == 0) snprintf(pin->device, sizeof pin->device, "remote:0");
    for (size_t i = 0; i < options->remote_count; i++) options->remotes[i].must_verify = options->verifies;
    const hg_status status =
        hg_devices_add_remotes(devices, options->remotes, options->remote_count, &options->budget, err);
    if (status != HG_OK) hg_devices_close(devices);
    return status;
}

hg_status hg_command_open_devices(hg_options *options, hg_devices *devices, hg_error *err) {
    options->cpu.keeps_int8 = insists_on_int8(options);
    HG_TRY(hg_devices_open(devices, &options->cpu, hg_pins_allow_cards(&options->service.registry.pins), err));
    if (options->service.registry.pins.precision == HG_PRECISION_INT8 && devices->list.count == 1 &&
        hg_cpu_prefers_w8(devices->list.devices[0]))
        hg_log(HG_LOG_INFO, "without VNNI, plain layers run in w8, which is faster; "
                            "--place '*=cpu:int8' keeps them in int8, as an FPGA does");
    const char *absence = devices->cuda_absence.text;
    if (*absence && devices->list.count == 1) hg_log(HG_LOG_INFO, "no GPU: %s", absence);
    if (*absence && devices->list.count > 1) hg_log(HG_LOG_WARNING, "not every GPU is used: %s", absence);
    open_fpgas(options, devices);
    HG_TRY(open_remotes(options, devices, err));
    for (size_t i = devices->list.count - options->remote_count; i < devices->list.count; i++)
        hg_log(HG_LOG_INFO, "%s's link: %s", devices->list.devices[i]->name,
               hg_remote_describe_link(devices->list.devices[i]).text);
    if (options->verifies) hg_devices_verify(devices);
    return HG_OK;
}

hg_status hg_command_devices(hg_options *options, hg_error *err) {
    hg_devices devices;
    HG_TRY(hg_devices_open(&devices, &options->cpu, true, err));
    if (options->fpga) hg_devices_add_fpgas(&devices, options->fpga, &options->budget);
    HG_TRY(open_remotes(options, &devices, err));
    for (size_t i = 0; i < devices.list.count; i++) {
        const hg_device *device = devices.list.devices[i];
        size_t memory_bytes = device->is_host ? options->budget.limit_bytes : device->memory_bytes;
        printf("%-7s %s\n", device->name, device->description);
        printf("        precisions  %s\n", hg_precisions_format(device->precisions).text);
        printf("        memory      %.1f GiB\n", (double)memory_bytes / (1 << 30));
        printf("        meter       %s: %s\n", device->meter->source, device->meter->note);
        if (device->is_remote) printf("        link        %s\n", hg_remote_describe_link(device).text);
    }
    if (devices.cuda_absence.text[0]) printf("%-8sabsent: %s\n", "cuda", devices.cuda_absence.text);
    if (devices.fpga_absence.text[0]) printf("%-8sabsent: %s\n", "fpga", devices.fpga_absence.text);
    if (!options->fpga) printf("%-8s%s\n", "fpga", "not looked for without --fpga");
    hg_devices_close(&devices);
    return HG_OK;
}

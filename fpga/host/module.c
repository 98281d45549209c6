/* The module's entry: it finds the cards, and opens each. */
#include "fpga/host/module.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "fpga/host/device.h"
#include "fpga/sim/card.h"

__attribute__((visibility("default"))) hg_fpga_open_function hg_fpga_open;

/* Left to itself, XRT looks for a driver library under $XILINX_XRT, and aborts if that is not set. It uses one that is
 * loaded already. The simulated card's leaves out functions that are never called, so it is bound lazily. */
static hg_status load_driver(const char *path, hg_error *err) {
    if (dlopen(path, RTLD_LAZY | RTLD_GLOBAL)) return HG_OK;
    return hg_fail(err, HG_UNSUPPORTED, "XRT's driver library does not load: %s", dlerror());
}

static void name_neighbour(const char *name, char path[PATH_MAX]) {
    Dl_info module = {.dli_fname = ""};
    dladdr((void *)name_neighbour, &module);
    snprintf(path, PATH_MAX, "%.*s%s", (int)(basename(module.dli_fname) - module.dli_fname), module.dli_fname, name);
}

static hg_status open_simulated(const hg_fpga_options *options, hg_device **out, hg_error *err) {
    char driver[PATH_MAX], path[PATH_MAX];
    name_neighbour(HG_SIM_DRIVER, driver);
    name_neighbour(HG_SIM_XCLBIN, path);
    if (access(driver, F_OK) != 0)
        return hg_fail(err, HG_NOT_FOUND, "there is no %s, which is built only where Verilator and XRT 2.13 are found",
                       driver);
    hg_xclbin xclbin;
    HG_TRY(hg_xclbin_open(&xclbin, path, err));
    hg_status status = load_driver(driver, err);
    if (status == HG_OK) status = hg_fpga_device_open(options, &xclbin, NULL, 0, out, err);
    hg_xclbin_close(&xclbin);
    return status;
}

/* A card keeps its number even if one before it does not open. */
static hg_status open_cards(const hg_fpga_options *options, const hg_xclbin *xclbin, hg_device **devices,
                            size_t capacity, size_t *count, hg_error *err) {
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/bus/pci/drivers/xocl/[0-9]*", options->sysfs ? options->sysfs : "/sys");
    glob_t cards;
    if (glob(pattern, 0, NULL, &cards) != 0) return hg_fail(err, HG_NOT_FOUND, "XRT's driver, xocl, has no card");
    hg_status status = load_driver(options->driver ? options->driver : "libxrt_core.so.2", err);
    const bool has_driver = status == HG_OK;
    for (size_t i = 0; has_driver && i < cards.gl_pathc && *count < capacity; i++) {
        status = hg_fpga_device_open(options, xclbin, cards.gl_pathv[i], (int)i, &devices[*count], err);
        if (status == HG_OK)
            ++*count;
        else
            hg_error_prefix(err, "the card at %s", basename(cards.gl_pathv[i]));
    }
    globfree(&cards);
    return *count ? HG_OK : status;
}

hg_status hg_fpga_open(const hg_fpga_options *options, hg_device **devices, size_t capacity, size_t *count,
                       hg_error *err) {
    *count = 0;
    *err->text = '\0';
    if (capacity == 0) return hg_fail(err, HG_UNSUPPORTED, "there are %d devices already", HG_MAX_DEVICES);
    if (strcmp(options->xclbin, HG_FPGA_SIMULATED) == 0) {
        HG_TRY(open_simulated(options, devices, err));
        *count = 1;
        return HG_OK;
    }
    hg_xclbin xclbin;
    HG_TRY(hg_xclbin_open(&xclbin, options->xclbin, err));
    hg_status status = open_cards(options, &xclbin, devices, capacity, count, err);
    hg_xclbin_close(&xclbin);
    return status;
}

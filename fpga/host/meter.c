#include "fpga/host/meter.h"

#include <ctype.h>
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "fpga/sim/card.h"

/* No Alveo card may draw more than the limit, and none that is powered draws nothing. */
enum { LIMIT_WATTS = 225, IDLE_WATTS = 25, MODEL_BUSY_WATTS = 50, LEAST_UW = 100 * 1000, MOST_UW = 1000 * 1000 * 1000 };

static hg_status read_power(const char *path, uint64_t *out_uw, hg_error *err) {
    FILE *file = fopen(path, "re");
    if (!file) return hg_fail(err, HG_IO, "%s: %s", path, strerror(errno));
    char text[32] = "", *end;
    const int cause = fgets(text, sizeof text, file) || !ferror(file) ? 0 : errno;
    fclose(file);
    if (cause) return hg_fail(err, HG_IO, "%s: %s", path, strerror(cause));
    *out_uw = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || end[strspn(end, " \r\n")])
        return hg_fail(err, HG_IO, "%s does not hold a number of microwatts", path);
    if (*out_uw < LEAST_UW || *out_uw > MOST_UW)
        return hg_fail(err, HG_IO, "%s says %g W, which no card draws", path, (double)*out_uw / 1e6);
    return HG_OK;
}

hg_status hg_fpga_meter_sample(hg_fpga_meter *meter, uint64_t now_ns, uint64_t *total_uj, hg_error *err) {
    const uint64_t before_uw = meter->last_uw;
    uint64_t now_uw;
    meter->last_uw = 0;
    HG_TRY(read_power(meter->path, &now_uw, err));
    if (before_uw) meter->total_uj += (double)(before_uw + now_uw) / 2 * (double)(now_ns - meter->last_ns) / 1e9;
    meter->last_uw = now_uw, meter->last_ns = now_ns;
    *total_uj = (uint64_t)meter->total_uj;
    return HG_OK;
}

static hg_status read_hwmon(hg_meter *base, uint64_t *total_uj, hg_error *err) {
    return hg_fpga_meter_sample((hg_fpga_meter *)base, hg_now_ns(), total_uj, err);
}

static hg_status read_stated(hg_meter *base, uint64_t *total_uj, hg_error *err) {
    (void)err;
    const hg_fpga_meter *meter = (hg_fpga_meter *)base;
    const double open_ns = (double)(hg_now_ns() - meter->last_ns);
    *total_uj = (uint64_t)((base->idle_watts * open_ns + base->busy_watts * (double)meter->busy_ns) / 1000);
    return HG_OK;
}

static hg_status find_power(hg_fpga_meter *meter, const char *folder, hg_error *err) {
    glob_t found;
    snprintf(meter->path, sizeof meter->path, "%s/hwmon/hwmon*/power1_input", folder);
    if (glob(meter->path, 0, NULL, &found) != 0) return hg_fail(err, HG_NOT_FOUND, "it has no hwmon power file");
    snprintf(meter->path, sizeof meter->path, "%s", found.gl_pathv[0]);
    globfree(&found);
    uint64_t total_uj;
    return hg_fpga_meter_sample(meter, meter->last_ns, &total_uj, err);
}

void hg_fpga_meter_init(hg_fpga_meter *meter, const char *folder) {
    *meter = (hg_fpga_meter){.base.idle_watts = IDLE_WATTS, .last_ns = hg_now_ns()};
    hg_meter *base = &meter->base;
    hg_error why;
    if (find_power(meter, folder, &why) == HG_OK) {
        base->read = read_hwmon, base->source = "hwmon", base->busy_watts = LIMIT_WATTS - IDLE_WATTS;
        snprintf(base->name, sizeof base->name, "hwmon:%.50s", basename(folder));
        snprintf(base->note, sizeof base->note, "the whole board's power, from %.120s", meter->path);
    } else {
        base->read = read_stated, base->source = "model", base->busy_watts = MODEL_BUSY_WATTS;
        snprintf(base->note, sizeof base->note, "busy time at %d to %d W: %.120s", IDLE_WATTS,
                 IDLE_WATTS + MODEL_BUSY_WATTS, why.text);
    }
}

void hg_fpga_meter_init_simulated(hg_fpga_meter *meter) {
    *meter = (hg_fpga_meter){.base = {.read = read_stated, .source = "simulated", .busy_watts = HG_SIM_WATTS}};
    snprintf(meter->base.note, sizeof meter->base.note,
             "counted cycles at a stated %d MHz and %d W; nothing is measured", HG_SIM_CLOCK_MHZ, HG_SIM_WATTS);
}

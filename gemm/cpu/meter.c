/* The CPU's meter. RAPL covers the whole host; the model covers this process's threads alone. */
#include "gemm/cpu/meter.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "base/clock.h"
#include "gemm/cpu/rapl.h"

typedef struct {
    hg_meter base;
    hg_rapl rapl;
    double model_idle_watts, model_busy_watts; /* apart from `base`, whose estimates a caller may improve */
    uint64_t opened_ns, opened_cpu_ns;
} cpu_meter;

typedef struct {
    const char *name;
    unsigned family, first_model, last_model;
    double idle_watts, full_watts;
} cpu_family;

/* A server's watts for each hardware thread: Cloud Carbon Footprint's coefficients, from SPECpower results. Turin's
 * are the mean of the EPYC 9xx5 results. The first row that fits counts. */
static const cpu_family families[] = {
    {"Haswell", 6, 0x3f, 0x3f, 1.86, 5.60},         {"Broadwell", 6, 0x4f, 0x4f, 0.71, 3.69},
    {"Skylake", 6, 0x55, 0x55, 0.61, 4.10},         {"Ice Lake", 6, 0x6a, 0x6c, 0.77, 3.76},
    {"Sapphire Rapids", 6, 0x8f, 0x8f, 1.04, 4.16}, {"Emerald Rapids", 6, 0xcf, 0xcf, 0.81, 4.48},
    {"Granite Rapids", 6, 0xad, 0xae, 0.58, 2.53},  {"EPYC Naples", 0x17, 0x00, 0x0f, 0.85, 2.60},
    {"EPYC Rome", 0x17, 0x30, 0x3f, 0.47, 1.69},    {"EPYC Milan", 0x19, 0x00, 0x0f, 0.46, 1.96},
    {"EPYC Genoa", 0x19, 0x10, 0x1f, 0.74, 2.28},   {"EPYC Genoa", 0x19, 0xa0, 0xaf, 0.74, 2.28},
    {"EPYC Turin", 0x1a, 0x00, 0x1f, 0.23, 1.32},
};

static cpu_family identify_family(unsigned signature) {
#ifdef __x86_64__
    unsigned unused[3];
    if (!signature) __get_cpuid(1, &signature, &unused[0], &unused[1], &unused[2]);
#endif
    unsigned family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    unsigned model = (signature >> 4 & 0xf) | (signature >> 12 & 0xf0), stepping = signature & 0xf;
    /* It shares Skylake's model number. */
    if (family == 6 && model == 0x55 && stepping >= 5) return (cpu_family){"Cascade Lake", 6, 0x55, 0x55, 0.69, 4.06};
    for (size_t i = 0; i < HG_COUNT(families); i++)
        if (family == families[i].family && model >= families[i].first_model && model <= families[i].last_model)
            return families[i];
    return (cpu_family){.name = "a typical server", .idle_watts = 0.74, .full_watts = 3.50};
}

static hg_status read_rapl(hg_meter *meter, uint64_t *total_uj, hg_error *err) {
    return hg_rapl_read(&((cpu_meter *)meter)->rapl, total_uj, err);
}

static hg_status read_model(hg_meter *base, uint64_t *total_uj, hg_error *err) {
    (void)err;
    const cpu_meter *meter = (const cpu_meter *)base;
    double wall_ns = (double)(hg_now_ns() - meter->opened_ns);
    double cpu_ns = (double)(hg_clock_ns(CLOCK_PROCESS_CPUTIME_ID) - meter->opened_cpu_ns);
    *total_uj = (uint64_t)((meter->model_idle_watts * wall_ns + meter->model_busy_watts * cpu_ns) / 1000);
    return HG_OK;
}

static void use_rapl(cpu_meter *meter, const cpu_family *family) {
    meter->base.read = read_rapl;
    meter->base.source = "rapl";
    meter->base.idle_watts = family->idle_watts * (double)sysconf(_SC_NPROCESSORS_ONLN);
    snprintf(meter->base.note, sizeof meter->base.note, "RAPL: %d package and memory counters, for the whole host",
             meter->rapl.zone_count);
}

static void use_model(cpu_meter *meter, const cpu_family *family, int threads, const hg_error *why) {
    meter->base.read = read_model;
    meter->base.source = "model";
    meter->base.idle_watts = meter->model_idle_watts = family->idle_watts * threads;
    meter->model_busy_watts = meter->base.busy_watts;
    meter->opened_ns = hg_now_ns();
    meter->opened_cpu_ns = hg_clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    hg_error note = *why;
    hg_error_prefix(&note, "CPU time at %.3g to %.3g W a thread (%s)", family->idle_watts, family->full_watts,
                    family->name);
    snprintf(meter->base.note, sizeof meter->base.note, "%.*s", (int)sizeof meter->base.note - 1, note.text);
}

hg_status hg_cpu_meter_create(const hg_cpu_meter_options *options, hg_meter **out, hg_error *err) {
    *out = NULL;
    cpu_family family = identify_family(options->signature);
    if (options->idle_watts != 0) family.idle_watts = options->idle_watts;
    if (options->full_watts != 0) family.full_watts = options->full_watts;
    if (options->idle_watts != 0 || options->full_watts != 0) family.name = "as set";
    if (!(family.idle_watts > 0 && family.full_watts > family.idle_watts && isfinite(family.full_watts)))
        return hg_fail(err, HG_INVALID, "a thread's idle watts (%g) must be above zero and below its full watts (%g)",
                       family.idle_watts, family.full_watts);

    cpu_meter *meter = calloc(1, sizeof *meter);
    if (!meter) return hg_fail(err, HG_NO_MEMORY, "no memory for the CPU's meter");
    meter->base.busy_watts = family.full_watts - family.idle_watts;
    const char *folder = options->powercap_folder ? options->powercap_folder : "/sys/class/powercap";
    hg_error why;
    if (hg_rapl_init(&meter->rapl, folder, &why) == HG_OK)
        use_rapl(meter, &family);
    else
        use_model(meter, &family, options->threads, &why);
    *out = &meter->base;
    return HG_OK;
}

void hg_cpu_meter_destroy(hg_meter *meter) {
    if (meter) hg_rapl_fini(&((cpu_meter *)meter)->rapl);
    free(meter);
}

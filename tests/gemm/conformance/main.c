/* The conformance suite: seeded steps of every kind, run on a device and compared with the reference. */
#include <dlfcn.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "fpga/host/module.h"
#include "gemm/check/record.h"
#include "gemm/cpu/device.h"
#include "gemm/cpu/features.h"
#include "tests/gemm/conformance/trial.h"

static const char usage[] = "usage: conformance [--module FILE [--fpga FILE.xclbin|sim] | --isa NAME]\n"
                            "                   [--size small|full] [--kind LIST] [--verify]\n"
                            "                   [--precision LIST] [--seed N] [--case N] [--shard I/N] [--verbose]\n"
                            "Checks the CPU, or each device of a module. A LIST has commas, and names kinds\n"
                            "(transfer, program, gemm, depthwise, pool, attention, self_attention, norm, softmax,\n"
                            "reduce, gather, map) or the groups that the report shows. Shards 1/N to N/N\n"
                            "share out the report's lines.\n";

enum { EXIT_USAGE = 2, EXIT_LACKS_ISA = 77, CPU_THREADS = 3 };

typedef struct {
    const char *kind, *name;
    trial_case *run;
    int small_count, full_count;
    bool has_precisions, may_lack_precision;
} group;

static const group groups[] = {
    {"transfer", "transfer", case_transfer, 4, 6, false, false},
    {"program", "program", case_program, 2, 4, false, false},
    {"gemm", "layer", case_layer, 12, 40, true, false},
    {"gemm", "convolution", case_convolution, 12, 40, true, false},
    {"gemm", "matmul", case_matmul, 8, 24, true, true},
    {"depthwise", "depthwise", case_depthwise, 16, 50, false, false},
    {"pool", "pool", case_pool, 16, 50, false, false},
    {"attention", "attention", case_attention, 20, 80, true, true},
    {"self_attention", "packed_attention", case_packed_attention, 6, 12, true, true},
    {"self_attention", "cached_attention", case_cached_attention, 10, 28, true, true},
    {"self_attention", "hidden_tokens", case_hidden_tokens, 4, 10, false, false},
    {"self_attention", "cross_attention", case_cross_attention, 4, 8, false, false},
    {"norm", "norm", case_norm, 20, 60, false, false},
    {"softmax", "softmax", case_softmax, 20, 60, false, false},
    {"reduce", "reduce", case_reduce, 48, 200, false, false},
    {"gather", "gather", case_gather, 12, 40, false, false},
    {"gather", "bad_index", case_bad_index, 4, 8, false, false},
    {"map", "function", case_function, 3 * HG_FN_COUNT, 8 * HG_FN_COUNT, false, false},
    {"map", "chain", case_chain, 50, 300, false, false},
    {"map", "copy", case_copy, 50, 300, false, false},
    {"map", "transpose", case_transpose, 9, 36, false, false},
    {"gemm", "f64", case_f64, 16, 40, false, false},
    {"gemm", "experts", case_experts, 4, 8, true, false},
};

typedef struct {
    const char *module, *xclbin, *isa, *kinds, *precisions;
    bool is_small, is_verbose, verifies;
    long seed, only_case, shard, shard_count;
} options;

typedef struct {
    int passed, failed, declined;
} tally;

static bool is_listed(const char *list, const char *name) {
    size_t length = strlen(name);
    for (const char *at = list; at && (at = strstr(at, name)); at++)
        if ((at == list || at[-1] == ',') && (at[length] == ',' || at[length] == '\0')) return true;
    return list == NULL;
}

/* A device may decline an odd step. The CPU may not: it runs whatever others decline. */
static void run_group(const options *o, const group *g, const trial *blank, tally *total) {
    const char *precision = hg_precision_name(blank->precision);
    bool is_optional = g->may_lack_precision && blank->precision != HG_PRECISION_F32;
    tally own = {0};
    uint64_t start_ns = hg_now_ns();
    /* The three integer precisions share their attention's code, and so its cases. */
    const bool is_small = o->is_small || (is_optional && blank->precision >= HG_PRECISION_INT8);
    for (int number = 0; number < (is_small ? g->small_count : g->full_count); number++) {
        if (o->only_case >= 0 && number != o->only_case) continue;
        trial t = *blank;
        t.number = number;
        t.random = (uint64_t)o->seed << 40 | (uint64_t)(g - groups) << 32 | (uint64_t)t.precision << 24 | number;
        if (o->is_verbose) printf("  %s %s case %d\n", g->name, precision, number);
        g->run(&t);
        if (t.is_declined && t.device->is_host && !is_optional) trial_fail(&t, "declined");
        if (*t.failure.text)
            printf("FAILED %s --kind %s --precision %s --case %d:%s\n    %s\n", t.device->name, g->name, precision,
                   number, t.label, t.failure.text);
        else if (o->is_verbose)
            printf("    %s:%s\n", t.is_declined ? "declined" : "passed", t.label);
        ++*(*t.failure.text ? &own.failed : t.is_declined ? &own.declined : &own.passed);
        hg_arena_fini(&t.arena);
    }
    if (own.declined > own.passed + own.failed && !is_optional) {
        printf("FAILED %s declines most %s cases\n", blank->device->name, g->name);
        own.failed++;
    }
    printf("%-7s %-16s %-5s %4d passed %4d failed %4d declined %6.2f s\n", blank->device->name, g->name, precision,
           own.passed, own.failed, own.declined, (double)(hg_now_ns() - start_ns) / 1e9);
    total->passed += own.passed;
    total->failed += own.failed;
    total->declined += own.declined;
}

static bool is_offered(const hg_device *device, const group *g) {
    if (g->run == case_experts) return device->is_host;
    return !device->only_layers || g->run == case_transfer || g->run == case_layer || g->run == case_convolution;
}

/* For a device that has only layers, the twin is the CPU. Only their whole numbers are summed alike. */
static void check_device(const options *o, hg_device *device, hg_device *twin, tally *total) {
    printf("%s: %s\n", device->name, device->description);
    long line = 0;
    static hg_checks checks;
    checks = (hg_checks){0};
    if (o->verifies) device->is_host ? hg_cpu_set_checks(device, &checks) : (void)(device->checks = &checks);
    for (const group *g = groups; g < groups + HG_COUNT(groups); g++) {
        if (!is_offered(device, g) || (!is_listed(o->kinds, g->kind) && !is_listed(o->kinds, g->name))) continue;
        for (hg_precision p = 0; p < (g->has_precisions ? HG_PRECISION_COUNT : 1); p++) {
            const bool has_twin = !device->only_layers || p != HG_PRECISION_BF16;
            const trial blank = {
                .device = device, .twin = has_twin ? twin : NULL, .is_full = !o->is_small, .precision = p};
            if ((!g->has_precisions || hg_device_has(device, p)) && is_listed(o->precisions, hg_precision_name(p)) &&
                line++ % o->shard_count == o->shard - 1)
                run_group(o, g, &blank, total);
        }
    }
    if (!o->verifies) return;
    printf("%d steps were checked: %d doubts, %d faults\n", (int)checks.steps, (int)checks.doubts, (int)checks.faults);
    total->failed += !checks.steps || checks.doubts || checks.faults;
}

static hg_status check_module(const options *o, tally *total, hg_error *err) {
    void *module = dlopen(o->module, RTLD_NOW | RTLD_LOCAL);
    void *entry = module ? dlsym(module, o->xclbin ? HG_FPGA_ENTRY : HG_MODULE_ENTRY) : NULL;
    if (!entry) return hg_fail(err, HG_NOT_FOUND, "%s", dlerror());
    hg_device *devices[HG_MAX_DEVICES], *cpu = NULL;
    size_t count = 0;
    const hg_fpga_options fpga = {.xclbin = o->xclbin};
    HG_TRY(o->xclbin ? ((hg_fpga_open_function *)entry)(&fpga, devices, HG_MAX_DEVICES, &count, err)
                     : ((hg_module_open_function *)entry)(devices, HG_MAX_DEVICES, &count, err));
    hg_status status = o->xclbin ? hg_cpu_open(&(hg_cpu_options){.threads = 1, .keeps_int8 = true}, &cpu, err) : HG_OK;
    for (size_t i = 0; i < count && status == HG_OK; i++) check_device(o, devices[i], cpu, total);
    if (cpu) cpu->ops->destroy(cpu);
    for (size_t i = 0; i < count; i++) devices[i]->ops->destroy(devices[i]);
    return status;
}

static hg_status check_cpu(const options *o, tally *total, hg_error *err) {
    hg_cpu cpu;
    HG_TRY(hg_cpu_detect(o->isa, &cpu, err));
    if (o->isa && strcmp(hg_cpu_isa_name(cpu.features), o->isa) != 0)
        return hg_fail(err, HG_UNSUPPORTED, "this CPU lacks %s", o->isa);
    hg_device *device, *twin;
    HG_TRY(hg_cpu_open(&(hg_cpu_options){.threads = CPU_THREADS, .max_isa = o->isa}, &device, err));
    hg_status status = hg_cpu_open(&(hg_cpu_options){.threads = 1, .max_isa = o->isa}, &twin, err);
    if (status == HG_OK) {
        check_device(o, device, twin, total);
        twin->ops->destroy(twin);
    }
    device->ops->destroy(device);
    return status;
}

static bool parse_options(int count, char **words, options *o) {
    static const struct option known[] = {{"module", 1, 0, 'm'}, {"isa", 1, 0, 'i'},       {"size", 1, 0, 'z'},
                                          {"kind", 1, 0, 'k'},   {"precision", 1, 0, 'p'}, {"seed", 1, 0, 's'},
                                          {"case", 1, 0, 'c'},   {"verbose", 0, 0, 'v'},   {"verify", 0, 0, 'y'},
                                          {"shard", 1, 0, 'h'},  {"fpga", 1, 0, 'f'},      {0}};
    char *rest;
    for (int letter; (letter = getopt_long(count, words, "", known, NULL)) != -1;) {
        switch (letter) {
        case 'm': o->module = optarg; break;
        case 'f': o->xclbin = optarg; break;
        case 'i': o->isa = optarg; break;
        case 'k': o->kinds = optarg; break;
        case 'p': o->precisions = optarg; break;
        case 's': o->seed = strtol(optarg, NULL, 10); break;
        case 'c': o->only_case = strtol(optarg, NULL, 10); break;
        case 'y': o->verifies = true; break;
        case 'v': o->is_verbose = true; break;
        case 'h':
            o->shard = strtol(optarg, &rest, 10);
            o->shard_count = *rest == '/' ? strtol(rest + 1, NULL, 10) : 0;
            if (o->shard < 1 || o->shard > o->shard_count) return false;
            break;
        case 'z':
            o->is_small = strcmp(optarg, "small") == 0;
            if (!o->is_small && strcmp(optarg, "full") != 0) return false;
            break;
        default: return false;
        }
    }
    return optind == count;
}

int main(int count, char **words) {
    options o = {.only_case = -1, .shard = 1, .shard_count = 1};
    if (!parse_options(count, words, &o)) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    tally total = {0};
    hg_error err;
    hg_status status = o.module ? check_module(&o, &total, &err) : check_cpu(&o, &total, &err);
    if (status != HG_OK) {
        fprintf(stderr, "conformance: %s\n", err.text);
        return !o.module && status == HG_UNSUPPORTED ? EXIT_LACKS_ISA : EXIT_USAGE;
    }
    printf("%d passed, %d failed, %d declined\n", total.passed, total.failed, total.declined);
    return total.failed > 0 || total.passed == 0;
}

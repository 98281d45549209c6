/* Flags for the models, their devices and their memory. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/cli/flags.h"

enum { MAX_THREADS = 1024, MIN_MEMORY_BYTES = 1 << 20, MAX_POLL_SECONDS = 86400 };

static hg_status add_repository(hg_options *options, const char *text, hg_error *err) {
    (void)err;
    options->repositories[options->service.registry.sources.repository_count++] = text;
    return HG_OK;
}

static hg_status set_control_mode(hg_options *options, const char *text, hg_error *err) {
    hg_control_mode *mode = &options->service.registry.mode;
    for (*mode = 0; *mode < HG_CONTROL_MODES; ++*mode)
        if (strcasecmp(text, hg_control_mode_name(*mode)) == 0) return HG_OK;
    return hg_fail(err, HG_INVALID, "expected auto, on-demand, explicit, none or poll");
}

static hg_status add_first_load(hg_options *options, const char *text, hg_error *err) {
    (void)err;
    hg_registry_options *registry = &options->service.registry;
    registry->first_loads[registry->first_load_count++] = text;
    return HG_OK;
}

static hg_status set_poll_seconds(hg_options *options, const char *text, hg_error *err) {
    int seconds;
    HG_TRY(hg_flag_parse_int(text, MAX_POLL_SECONDS, &seconds, err));
    options->service.registry.poll_ns = (uint64_t)seconds * 1000000000;
    return HG_OK;
}

static hg_status set_precision(hg_options *options, const char *text, hg_error *err) {
    return hg_pins_parse_precision(text, &options->service.registry.pins.precision, err);
}

static hg_status add_pin(hg_options *options, const char *text, hg_error *err) {
    return hg_pin_parse(text, &options->pins[options->service.registry.pins.pin_count++], err);
}

static hg_status add_remote(hg_options *options, const char *text, hg_error *err) {
    if (!options->remotes)
        options->remotes = hg_arena_array(&options->arena, HG_MAX_DEVICES, sizeof *options->remotes, err);
    if (!options->remotes) return HG_NO_MEMORY;
    if (options->remote_count == HG_MAX_DEVICES) return hg_fail(err, HG_INVALID, "there cannot be so many devices");
    return hg_remote_address_parse(text, &options->remotes[options->remote_count++], err);
}

static hg_status set_threads(hg_options *options, const char *text, hg_error *err) {
    return hg_flag_parse_int(text, MAX_THREADS, &options->cpu.threads, err);
}

static hg_status set_max_memory(hg_options *options, const char *text, hg_error *err) {
    HG_TRY(hg_parse_bytes(text, &options->budget.limit_bytes, err));
    if (options->budget.limit_bytes >= MIN_MEMORY_BYTES) return HG_OK;
    return hg_fail(err, HG_INVALID, "expected at least 1M; a size with no unit is in bytes");
}

static hg_status set_max_cache(hg_options *options, const char *text, hg_error *err) {
    return hg_parse_bytes(text, &options->service.registry.max_cache_bytes, err);
}

static hg_status set_watts(hg_options *options, const char *text, hg_error *err) {
    char *end;
    double idle = options->cpu.idle_watts = strtod(text, &end);
    double full = options->cpu.full_watts = *end == ':' ? strtod(end + 1, &end) : 0;
    if (!*end && idle > 0 && full > idle && full <= 1000) return HG_OK;
    return hg_fail(err, HG_INVALID, "expected IDLE:FULL, such as 0.7:2.3, with 0 < IDLE < FULL <= 1000");
}

static hg_status add_idle_watts(hg_options *options, const char *text, hg_error *err) {
    hg_meter_options *meters = &options->service.meters;
    if (meters->idle_count == HG_MAX_DEVICES) return hg_fail(err, HG_INVALID, "there are not so many devices");
    hg_idle_watts *idle = &meters->idle[meters->idle_count++];
    size_t length = strcspn(text, "=");
    snprintf(idle->device, sizeof idle->device, "%.*s", (int)length, text);
    char *end = NULL;
    if (text[length]) idle->watts = strtod(text + length + 1, &end);
    if (end && !*end && idle->watts > 0 && idle->watts <= 100000) return HG_OK;
    return hg_fail(err, HG_INVALID, "expected DEVICE=WATTS, such as cpu=45 or cuda:0=70");
}

const hg_flag hg_models_flags[] = {
    {"--model-repository", "DIR", SERVE, add_repository, 0,
     "also serve each NAME/VERSION/model.onnx in DIR; repeatable"},
    {"--follow-links", NULL, SERVE | HG_COMMAND_CHECK, STORED(service.registry.sources.follows_links),
     "allow links that lead out of a repository"},
    {"--model-control-mode", "auto|on-demand|explicit|none|poll", SERVE, set_control_mode, 0,
     "when a repository's models load; default: auto, which evicts to make room"},
    {"--load-model", "NAME", SERVE, add_first_load, 0, "load only this one at the start, or * for all; repeatable"},
    {"--repository-poll-secs", "N", SERVE, set_poll_seconds, 0,
     "between looks at the files, in the mode poll; default: 15"},
    {"--device", "cpu|cuda:N|fpga:N|remote:N", RUN_MODELS | PLAN, STORED(service.registry.pins.device),
     "default: a GPU if there is one, and else the CPU"},
    {"--fpga", "FILE.xclbin|sim", RUN_MODELS | PLAN | DEVICES, STORED(fpga),
     "open the FPGA cards, or a simulated one, for --place or a budget"},
    {"--remote", "URL[,OPTION...]", RUN_MODELS | PLAN | DEVICES, add_remote, 0,
     "another server as remote:N; key-file=, ca-file=, device=, compress=, patience="},
    {"--lend", NULL, SERVE, STORED(lends), "start with no model, only to be other servers' remote device"},
    {"--precision", "NAME", RUN_MODELS, set_precision, 0, "f32 (the default), tf32, f16, bf16, fp8, int8, w8 or w4"},
    {"--place", "PATTERN=DEVICE[:PRECISION]", RUN_MODELS, add_pin, 0,
     "for layers whose names match; the last wins; cpu+DEVICE splits them"},
    {"--verify", NULL, RUN_MODELS | PLAN, STORED(verifies),
     "check every GEMM's row sums, and compute a wrong one again"},
    {"--threads", "N", RUN_MODELS | PLAN | DEVICES, set_threads, 0, "default: the CPUs that this process may use"},
    {"--max-memory", "SIZE", RUN_MODELS | PLAN, set_max_memory, 0,
     "for weights and requests; default: 85% of the cgroup's or machine's"},
    {"--max-cache", "SIZE", SERVE, set_max_cache, 0,
     "for a language model's keys and values; default: half of what weights leave"},
    {"--cpu-watts", "IDLE:FULL", SERVE | PLAN | DEVICES, set_watts, 0,
     "one thread's draw, for modelled energy; default: by CPU family"},
    {"--idle-watts", "DEVICE=WATTS", SERVE, add_idle_watts, 0,
     "a device's whole draw at rest; repeatable; default: learnt"},
    {"--powercap", "DIR", SERVE | PLAN | DEVICES, STORED(cpu.powercap_folder),
     "RAPL's counters; default: /sys/class/powercap"},
    {0},
};

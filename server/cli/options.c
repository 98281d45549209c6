#include "server/cli/options.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory_limit.h"
#include "policy/budget.h"

enum {
    MAX_THREADS = 1024,
    MIN_MEMORY_BYTES = 1 << 20,
    DEFAULT_MAX_QUEUE = 1024,
    DEFAULT_MAX_BATCH = 32,
    DEFAULT_REPEATS = 10,
    DEFAULT_MEMORY_PERCENT = 85, /* the rest is for code, stacks, sockets and the allocator's waste */
    DAY_S = 86400,
    DEFAULT_KEEP_TOTALS_S = 13 * 31 * DAY_S,
    HELP_COLUMN = 28,
};

static hg_status parse_count(const char *text, int64_t most, int64_t *out, hg_error *err) {
    char *end;
    *out = strtoll(text, &end, 10);
    if (isdigit((unsigned char)*text) && !*end && *out >= 1 && *out <= most) return HG_OK;
    return hg_fail(err, HG_INVALID, "expected a whole number from 1 to %" PRId64, most);
}

static hg_status parse_int(const char *text, int most, int *out, hg_error *err) {
    int64_t count;
    HG_TRY(parse_count(text, most, &count, err));
    *out = (int)count;
    return HG_OK;
}

/* "512M", "1.5GiB", "2Gi" and "2gb" all count in powers of 1024. */
static hg_status parse_bytes(const char *text, size_t *out, hg_error *err) {
    static const char units[] = "KMGT";
    char *end;
    double bytes = strtod(text, &end);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        bytes *= (double)(INT64_C(1024) << 10 * (unit - units));
        end += 1 + (end[1] == 'i');
    }
    end += toupper((unsigned char)*end) == 'B';
    if (!isdigit((unsigned char)*text) || *end || bytes < 1 || bytes > 0x1p50)
        return hg_fail(err, HG_INVALID, "expected a size, such as 65536, 512M or 1.5G");
    *out = (size_t)bytes;
    return HG_OK;
}

/* A bare "m" could mean minutes or months, and the mistake would delete rows. */
static hg_status parse_age(const char *text, int64_t *out_us, hg_error *err) {
    static const struct {
        const char *name;
        int seconds;
    } units[] = {{"s", 1},         {"min", 60},        {"h", 3600},       {"d", DAY_S},
                 {"w", 7 * DAY_S}, {"mo", 31 * DAY_S}, {"y", 366 * DAY_S}};
    *out_us = 0;
    if (strcmp(text, "forever") == 0) return HG_OK;
    char *unit = "";
    double count = isdigit((unsigned char)*text) ? strtod(text, &unit) : 0;
    for (size_t i = 0; count && i < HG_COUNT(units); i++) {
        double seconds = count * units[i].seconds;
        if (strcmp(unit, units[i].name) == 0 && seconds >= 1 && seconds < 0x1p40) *out_us = (int64_t)(seconds * 1e6);
    }
    if (*out_us) return HG_OK;
    return hg_fail(err, HG_INVALID, "expected forever, or an age such as 90s, 30min, 12h, 7d, 2w, 13mo or 5y");
}

static hg_status set_keep_rows(hg_options *options, const char *text, hg_error *err) {
    return parse_age(text, &options->service.keep_rows_us, err);
}

static hg_status set_keep_totals(hg_options *options, const char *text, hg_error *err) {
    return parse_age(text, &options->service.keep_totals_us, err);
}

static hg_status set_durability(hg_options *options, const char *text, hg_error *err) {
    options->service.survives_power_loss = strcmp(text, "power") == 0;
    if (options->service.survives_power_loss || strcmp(text, "crash") == 0) return HG_OK;
    return hg_fail(err, HG_INVALID, "expected crash or power");
}

static hg_status set_threads(hg_options *options, const char *text, hg_error *err) {
    return parse_int(text, MAX_THREADS, &options->cpu.threads, err);
}

static hg_status set_repeats(hg_options *options, const char *text, hg_error *err) {
    return parse_int(text, 1000000, &options->repeats, err);
}

static hg_status set_tokens(hg_options *options, const char *text, hg_error *err) {
    return parse_int(text, 1 << 24, &options->tokens, err);
}

static hg_status set_streams(hg_options *options, const char *text, hg_error *err) {
    return parse_int(text, HG_MAX_BATCH, &options->streams, err);
}

static hg_status set_max_queue(hg_options *options, const char *text, hg_error *err) {
    int64_t count;
    HG_TRY(parse_count(text, 1000000, &count, err));
    options->service.limits.max_queue = count;
    return HG_OK;
}

static hg_status set_max_batch(hg_options *options, const char *text, hg_error *err) {
    int64_t count;
    HG_TRY(parse_count(text, HG_MAX_BATCH, &count, err));
    options->service.limits.max_batch = count;
    return HG_OK;
}

static hg_status set_max_memory(hg_options *options, const char *text, hg_error *err) {
    HG_TRY(parse_bytes(text, &options->budget.limit_bytes, err));
    if (options->budget.limit_bytes >= MIN_MEMORY_BYTES) return HG_OK;
    return hg_fail(err, HG_INVALID, "expected at least 1M; a size with no unit is in bytes");
}

static hg_status set_max_cache(hg_options *options, const char *text, hg_error *err) {
    return parse_bytes(text, &options->service.registry.max_cache_bytes, err);
}

static hg_status set_max_body(hg_options *options, const char *text, hg_error *err) {
    HG_TRY(parse_bytes(text, &options->http.max_body_bytes, err));
    options->http.max_upload_bytes = options->http.max_body_bytes;
    return HG_OK;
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

static hg_status set_precision(hg_options *options, const char *text, hg_error *err) {
    return hg_pins_parse_precision(text, &options->service.registry.pins.precision, err);
}

static hg_status add_repository(hg_options *options, const char *text, hg_error *err) {
    (void)err;
    options->repositories[options->service.registry.sources.repository_count++] = text;
    return HG_OK;
}

static hg_status add_gateway(hg_options *options, const char *text, hg_error *err) {
    return hg_network_parse(text, &options->gateways[options->http.gateway_count++], err);
}

static hg_status add_pin(hg_options *options, const char *text, hg_error *err) {
    return hg_pin_parse(text, &options->pins[options->service.registry.pins.pin_count++], err);
}

static hg_status add_shape(hg_options *options, const char *text, hg_error *err) {
    return hg_size_choice_parse(text, false, &options->sizes[options->size_count++], err);
}

static hg_status add_dim(hg_options *options, const char *text, hg_error *err) {
    return hg_size_choice_parse(text, true, &options->sizes[options->size_count++], err);
}

/* A model's name has no slash, so ./a=b is a path. */
static hg_status add_setting(hg_options *options, hg_model_settings *settings, const char **text, hg_error *err) {
    const size_t length = strcspn(*text, "=/");
    const bool is_named = length && (*text)[length] == '=';
    hg_model_setting *items = hg_arena_array(&options->arena, settings->count + 1, sizeof *items, err);
    const char *name = hg_arena_text(&options->arena, *text, length, err);
    if (!items || !name) return HG_NO_MEMORY;
    for (size_t i = 0; i < settings->count; i++) items[i] = settings->items[i];
    if (is_named) *text += length + 1;
    items[settings->count++] = (hg_model_setting){is_named ? name : NULL, *text};
    settings->items = items;
    return HG_OK;
}

static hg_status add_budget(hg_options *options, const char *text, hg_error *err) {
    HG_TRY(add_setting(options, &options->service.planning.budgets, &text, err));
    return hg_budget_parse(text, &(hg_budget){0}, err);
}

static hg_status add_samples(hg_options *options, const char *text, hg_error *err) {
    HG_TRY(add_setting(options, &options->service.planning.samples, &text, err));
    return access(text, R_OK) == 0 ? HG_OK : hg_fail(err, HG_INVALID, "cannot read %s: %s", text, strerror(errno));
}

static hg_status add_measure(hg_options *options, const char *text, hg_error *err) {
    HG_TRY(add_setting(options, &options->service.planning.measures, &text, err));
    return hg_measure_parse(text, &(hg_measure){0}, err);
}

static hg_status set_objective(hg_options *options, const char *text, hg_error *err) {
    options->service.planning.seeks_latency = strcmp(text, "latency") == 0;
    if (options->service.planning.seeks_latency || strcmp(text, "energy") == 0) return HG_OK;
    return hg_fail(err, HG_INVALID, "expected energy or latency");
}

static hg_status set_max_latency(hg_options *options, const char *text, hg_error *err) {
    char *unit;
    const double count = strtod(text, &unit);
    const double ns = count * (strcmp(unit, "s") == 0    ? 1e9
                               : strcmp(unit, "ms") == 0 ? 1e6
                               : strcmp(unit, "us") == 0 ? 1e3
                                                         : 0);
    options->service.planning.max_ns = ns;
    return ns >= 1 && ns < 1e15 ? HG_OK
                                : hg_fail(err, HG_INVALID, "expected a time with its unit: 500us, 40ms or 1.5s");
}

static hg_status set_search_seconds(hg_options *options, const char *text, hg_error *err) {
    int64_t count;
    HG_TRY(parse_count(text, 1000000, &count, err));
    options->service.planning.search_seconds = (double)count;
    return HG_OK;
}

static hg_status set_drift_share(hg_options *options, const char *text, hg_error *err) {
    char *end;
    const double share = options->service.planning.drift_share = strtod(text, &end);
    return !*end && share >= 0 && share <= 1 ? HG_OK : hg_fail(err, HG_INVALID, "expected a number from 0 to 1");
}

static hg_status add_ledger(hg_options *options, const char *text, hg_error *err) {
    (void)err;
    options->energy.ledgers[options->energy.ledger_count++] = text;
    return HG_OK;
}

static hg_status ask(hg_options *options, const char *text, hg_error *err) {
    HG_TRY(hg_question_set(&options->energy.question, options->flag_name + strlen("--"), text, err));
    options->service.factors = options->energy.question.factors;
    return HG_OK;
}

/* With no `parse`, the text itself is stored at `offset`; or true is, if the flag takes no value. */
typedef struct {
    const char *name, *value_name;
    unsigned commands;
    hg_status (*parse)(hg_options *options, const char *text, hg_error *err);
    size_t offset;
    const char *help;
} flag;

enum {
    SERVE = HG_COMMAND_SERVE,
    EXPLAIN = HG_COMMAND_EXPLAIN,
    ENERGY = HG_COMMAND_ENERGY,
    PLAN = HG_COMMAND_PLAN,
    RUN_MODELS = SERVE | EXPLAIN,
    PLANNING = SERVE | PLAN,
};

#define STORED(member) NULL, offsetof(hg_options, member)

static const flag flags[] = {
    {"--model-repository", "DIR", SERVE, add_repository, 0,
     "also serve each NAME/VERSION/model.onnx in DIR; repeatable"},
    {"--listen", "HOST:PORT", SERVE, STORED(http.listen), "default: 127.0.0.1:8000"},
    {"--gateway", "ADDRESS[/BITS]", SERVE, add_gateway, 0,
     "believe the tenant that requests from there name; repeatable"},
    {"--tenant-header", "NAME", SERVE, STORED(http.tenant_header),
     "where a gateway names it; default: Helmgemm-Tenant"},
    {"--db", "FILE", SERVE | PLAN, STORED(service.ledger_path),
     "the ledger; default: ~/.local/state/helmgemm/ledger.db"},
    {"--durability", "crash|power", SERVE, set_durability, 0,
     "what an answered request's row survives; default: a crash of the server"},
    {"--keep-rows", "AGE", SERVE, set_keep_rows, 0, "prune older requests and windows, as in 30d; default: forever"},
    {"--keep-totals", "AGE", SERVE, set_keep_totals, 0, "default: 13mo, and at least as long as their rows"},
    {"--budget", "[NAME=]BUDGET", PLANNING, add_budget, 0,
     "the error to accept: exact, high, balanced, economy or a number"},
    {"--samples", "[NAME=]DIR", PLANNING, add_samples, 0,
     "inputs to measure error on; default: samples/ beside the model"},
    {"--measure", "[NAME=]kl|cosine|l2", PLANNING, add_measure, 0,
     "of a tensor model's error; default: by its outputs"},
    {"--objective", "energy|latency", PLANNING, set_objective, 0, "what to spend least of; default: energy"},
    {"--max-latency", "TIME", PLANNING, set_max_latency, 0, "predicted, of a typical request: 40ms, 1.5s"},
    {"--search-seconds", "N", PLANNING, set_search_seconds, 0, "about how long to look for plans; default: 200"},
    {"--live-samples", NULL, SERVE, STORED(service.planning.takes_live_samples),
     "let requests be the samples of a model that has none"},
    {"--drift-share", "FRACTION", SERVE, set_drift_share, 0, "of requests to check against f32; default: 0.01"},
    {"--again", NULL, PLAN, STORED(searches_again), "search even if plans are stored"},
    {"--export", "FILE", PLAN, STORED(plans_out), "also write the plans as JSON"},
    {"--import", "FILE", PLAN, STORED(plans_in), "store those plans in place of a search"},
    {"--shape", "INPUT=1x128", EXPLAIN, add_shape, 0, "an input's shape; repeatable"},
    {"--dim", "SYMBOL=N", EXPLAIN, add_dim, 0, "a free dimension, as in batch_size=8; repeatable"},
    {"--tokens", "N", EXPLAIN, set_tokens, 0, "in a language model's prompt; default: 128"},
    {"--streams", "N", EXPLAIN, set_streams, 0, "in its decode step; default: 1"},
    {"--repeats", "N", EXPLAIN, set_repeats, 0, "each time is the best of N runs; default: 10"},
    {"--budget", "BUDGET", EXPLAIN, STORED(explained_budget), "run the stored plan that meets it; default: exact"},
    {"--db", "FILE", EXPLAIN, STORED(service.ledger_path), "with stored plans and costs; default: the usual ledger"},
    {"--all-steps", NULL, EXPLAIN, STORED(lists_all_steps), "list the other steps among the layers"},
    {"--device", "cpu|cuda:N|fpga:N", RUN_MODELS | PLAN, STORED(service.registry.pins.device),
     "default: a GPU if there is one, and else the CPU"},
    {"--fpga", "FILE.xclbin|sim", RUN_MODELS | PLAN | HG_COMMAND_DEVICES, STORED(fpga),
     "open the FPGA cards, or a simulated one, for --place or a budget"},
    {"--precision", "NAME", RUN_MODELS, set_precision, 0, "f32 (the default), tf32, f16, bf16, fp8, int8, w8 or w4"},
    {"--place", "PATTERN=DEVICE[:PRECISION]", RUN_MODELS, add_pin, 0,
     "for the layers whose names match; repeatable, and the last wins"},
    {"--threads", "N", RUN_MODELS | PLAN | HG_COMMAND_DEVICES, set_threads, 0,
     "default: the CPUs that this process may use"},
    {"--max-memory", "SIZE", RUN_MODELS | PLAN, set_max_memory, 0,
     "for weights and requests; default: 85% of the cgroup's or machine's"},
    {"--max-cache", "SIZE", SERVE, set_max_cache, 0,
     "for a language model's keys and values; default: half of what weights leave"},
    {"--max-body", "SIZE", SERVE, set_max_body, 0, "of a request; default: 64M, and 2G with a recording"},
    {"--max-queue", "N", SERVE, set_max_queue, 0, "requests that may wait for one model; default: 1024"},
    {"--max-batch", "N", SERVE, set_max_batch, 0, "requests, or generated texts, that run together; default: 32"},
    {"--cpu-watts", "IDLE:FULL", SERVE | PLAN | HG_COMMAND_DEVICES, set_watts, 0,
     "one thread's draw, for modelled energy; default: by CPU family"},
    {"--idle-watts", "DEVICE=WATTS", SERVE, add_idle_watts, 0,
     "a device's whole draw at rest; repeatable; default: learnt"},
    {"--powercap", "DIR", SERVE | PLAN | HG_COMMAND_DEVICES, STORED(cpu.powercap_folder),
     "RAPL's counters; default: /sys/class/powercap"},
    {"--db", "FILE", ENERGY, add_ledger, 0, "repeat it to add up a fleet; default: ~/.local/state/helmgemm/ledger.db"},
    {"--since", "TIME", ENERGY, ask, 0, "2h, 7d, today, 14:05, 2026-03-01 or 2026-03-01T14:05:30+01:00"},
    {"--until", "TIME", ENERGY, ask, 0, "the same; it is the first time that is left out"},
    {"--month", "YYYY-MM|this|last", ENERGY, ask, 0, "in place of both; with --by tenant, it gives the bill"},
    {"--tz", "ZONE", ENERGY, ask, 0, "UTC (the default), local, Europe/Berlin or +05:30"},
    {"--by", "GROUP,...", ENERGY, ask, 0, "tenant, model (the default), device, plan; minute, hour or day"},
    {"--tenant", "NAME", ENERGY, ask, 0, "only this tenant; repeatable"},
    {"--model", "NAME", ENERGY, ask, 0, "only this model; repeatable"},
    {"--device", "NAME", ENERGY, ask, 0, "only this device; repeatable"},
    {"--plan", "ID", ENERGY, ask, 0, "only this plan; repeatable"},
    {"--top", "N", ENERGY, ask, 0, "only the N rows with the most energy"},
    {"--last", "N", ENERGY, ask, 0, "the newest N requests or events; default: 50"},
    {"--points", "N", ENERGY, ask, 0, "of power, at most; default: 60"},
    {"--percentiles", NULL, ENERGY, ask, 0, "add p50, p95 and p99 of a request's joules and latency"},
    {"--format", "table|json|csv", ENERGY, ask, 0, "default: table"},
    {"--price-per-kwh", "N", SERVE | ENERGY, ask, 0, "to give the cost of energy"},
    {"--currency", "CODE", SERVE | ENERGY, ask, 0, "of that price"},
    {"--co2-per-kwh", "GRAMS", SERVE | ENERGY, ask, 0, "to give its emissions"},
    {"--help", NULL, ~0u, STORED(wants_help), "print this"},
};

void hg_options_print_help(hg_command_id command) {
    for (const flag *each = flags; each < flags + HG_COUNT(flags); each++) {
        if (!(each->commands & command)) continue;
        int width = printf("  %s %s", each->name, each->value_name ? each->value_name : "");
        if (width >= HELP_COLUMN) width = printf("\n") - 1;
        printf("%*s%s\n", HELP_COLUMN - width, "", each->help);
    }
}

static const flag *find_flag(hg_command_id command, const char *word, size_t length) {
    for (const flag *each = flags; each < flags + HG_COUNT(flags); each++)
        if (each->commands & command && strlen(each->name) == length && strncmp(each->name, word, length) == 0)
            return each;
    return NULL;
}

/* Reads "--flag", "--flag VALUE" or "--flag=VALUE" at `*words`, and leaves that at the last word used. */
static hg_status parse_flag(hg_options *options, hg_command_id command, char ***words, hg_error *err) {
    const char *word = strcmp(**words, "-h") == 0 ? "--help" : **words;
    size_t length = strcspn(word, "=");
    const flag *found = find_flag(command, word, length);
    if (!found) return hg_fail(err, HG_INVALID, "this command has no flag %.*s", (int)hg_min(length, 64), word);
    void *stored = (char *)options + found->offset;
    options->flag_name = found->name;
    if (!found->value_name) {
        if (!found->parse) *(bool *)stored = true;
        if (word[length]) return hg_fail(err, HG_INVALID, "%s takes no value", found->name);
        const hg_status status = found->parse ? found->parse(options, "", err) : HG_OK;
        return status == HG_OK ? HG_OK : hg_context(err, status, "%s", found->name);
    }
    const char *value = word[length] ? word + length + 1 : *++*words;
    if (!value || !*value || strncmp(value, "--", 2) == 0)
        return hg_fail(err, HG_INVALID, "%s needs a value: %s", found->name, found->value_name);
    if (!found->parse) *(const char **)stored = value;
    hg_status status = found->parse ? found->parse(options, value, err) : HG_OK;
    return status == HG_OK ? HG_OK : hg_context(err, status, "%s %s", found->name, value);
}

/* The words are a report and an id, or `export` and a file. */
static hg_status finish_energy(hg_energy_options *energy, const char *const *words, size_t count, hg_error *err) {
    if (!count || strcmp(words[0], "export") != 0)
        return hg_question_finish(&energy->question, count ? words[0] : NULL, count > 1 ? words[1] : NULL, hg_wall_us(),
                                  err);
    if (count < 2 || !*words[1] || energy->question.given || energy->ledger_count > 1)
        return hg_fail(err, HG_INVALID, "expected `export NEW_FILE [--db FILE]`, which copies one whole ledger");
    energy->export_path = words[1];
    return HG_OK;
}

hg_status hg_options_parse(hg_options *options, hg_command_id command, int argc, char **argv, hg_error *err) {
    *options = (hg_options){
        .service.limits = {.max_queue = DEFAULT_MAX_QUEUE, .max_batch = DEFAULT_MAX_BATCH},
        .service.keep_totals_us = DEFAULT_KEEP_TOTALS_S * INT64_C(1000000),
        .service.planning.drift_share = 0.01,
        .http = hg_http_default_options(),
        .budget.limit_bytes = hg_memory_limit_bytes("") / 100 * DEFAULT_MEMORY_PERCENT,
        .repeats = DEFAULT_REPEATS,
        .streams = 1,
    };
    options->cpu.budget = options->http.budget = &options->budget;
    hg_registry_options *registry = &options->service.registry;
    const char **models = hg_arena_array(&options->arena, argc, sizeof *models, err);
    registry->sources.models = models;
    registry->sources.repositories = options->repositories = hg_arena_array(&options->arena, argc, sizeof *models, err);
    registry->pins.pins = options->pins = hg_arena_array(&options->arena, argc, sizeof *options->pins, err);
    options->sizes = hg_arena_array(&options->arena, argc, sizeof *options->sizes, err);
    options->http.gateways = options->gateways = hg_arena_array(&options->arena, argc, sizeof *options->gateways, err);
    options->energy.ledgers = hg_arena_array(&options->arena, argc, sizeof *options->energy.ledgers, err);
    if (!options->energy.ledgers) return HG_NO_MEMORY;
    if (!models || !options->gateways || !options->repositories || !options->pins || !options->sizes)
        return HG_NO_MEMORY;

    bool takes_flags = true;
    for (char **words = argv + 1; *words; words++) {
        if (takes_flags && strcmp(*words, "--") == 0)
            takes_flags = false;
        else if (takes_flags && **words == '-')
            HG_TRY(parse_flag(options, command, &words, err));
        else
            models[registry->sources.model_count++] = *words;
    }
    return command == HG_COMMAND_ENERGY ? finish_energy(&options->energy, models, registry->sources.model_count, err)
                                        : HG_OK;
}

#include "server/cli/options.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory_limit.h"
#include "server/cli/flags.h"

enum {
    DEFAULT_MAX_QUEUE = 1024,
    DEFAULT_MAX_BATCH = 32,
    DEFAULT_POLL_S = 15,
    DEFAULT_REPEATS = 10,
    DEFAULT_MEMORY_PERCENT = 85, /* the rest is for code, stacks, sockets and the allocator's waste */
    DEFAULT_KEEP_TOTALS_S = 13 * 31 * 86400,
    HELP_COLUMN = 28,
};

void hg_options_print_help(hg_command_id command) {
    hg_flag_cursor cursor = {0};
    for (const hg_flag *each; (each = hg_flag_next(&cursor, command));) {
        int width = printf("  %s %s", each->name, each->value_name ? each->value_name : "");
        if (width >= HELP_COLUMN) width = printf("\n") - 1;
        printf("%*s%s\n", HELP_COLUMN - width, "", each->help);
    }
}

static const hg_flag *find_flag(hg_command_id command, const char *word, size_t length) {
    hg_flag_cursor cursor = {0};
    for (const hg_flag *each; (each = hg_flag_next(&cursor, command));)
        if (strlen(each->name) == length && strncmp(each->name, word, length) == 0) return each;
    return NULL;
}

/* Reads "--flag", "--flag VALUE" or "--flag=VALUE" at `*words`, and leaves that at the last word used. */
static hg_status parse_flag(hg_options *options, hg_command_id command, char ***words, hg_error *err) {
    const char *word = strcmp(**words, "-h") == 0 ? "--help" : **words;
    size_t length = strcspn(word, "=");
    const hg_flag *found = find_flag(command, word, length);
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
        .service.registry.poll_ns = DEFAULT_POLL_S * UINT64_C(1000000000),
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
    registry->first_loads = hg_arena_array(&options->arena, argc, sizeof *models, err);
    registry->pins.pins = options->pins = hg_arena_array(&options->arena, argc, sizeof *options->pins, err);
    options->sizes = hg_arena_array(&options->arena, argc, sizeof *options->sizes, err);
    options->tenants.gateways = options->gateways =
        hg_arena_array(&options->arena, argc, sizeof *options->gateways, err);
    options->energy.ledgers = hg_arena_array(&options->arena, argc, sizeof *options->energy.ledgers, err);
    if (!options->energy.ledgers || !registry->first_loads) return HG_NO_MEMORY;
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

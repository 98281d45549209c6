/* Chooses the command, and turns its outcome into an exit status. */
#include <stdio.h>
#include <string.h>

#include "server/cli/commands.h"
#include "server/cli/progress.h"
#include "server/log.h"
#include "store/place.h"

enum { EXIT_DONE, EXIT_FAILED, EXIT_USAGE };

static void print_overview(FILE *stream) {
    fputs("Usage: helmgemm COMMAND [FLAG...]\n\n", stream);
    for (const hg_command *each = hg_commands; each->name; each++)
        fprintf(stream, "  %-11s%-17s%s\n", each->name, each->operands, each->summary);
    fprintf(stream, "\n%s", hg_commands->notes);
    fputs("`helmgemm COMMAND --help` lists a command's flags, and `helmgemm --version` prints the version.\n\n"
          "Try: helmgemm serve hf:HuggingFaceTB/SmolLM2-135M-Instruct\n",
          stream);
}

static void print_help(const hg_command *chosen) {
    printf("Usage: helmgemm %s [FLAG...]%s%s\n\n%s.\n%s\n", chosen->name, chosen->most_operands ? " " : "",
           chosen->operands, chosen->summary, chosen->notes ? chosen->notes : "");
    hg_options_print_help(chosen->id);
}

static bool has_verb(const hg_command *chosen) { return *chosen->operands >= 'a' && *chosen->operands <= 'z'; }

static bool is_verb(const hg_command *chosen, const char *word) {
    return strlen(word) == strcspn(chosen->operands, " ") && strncmp(chosen->operands, word, strlen(word)) == 0;
}

static hg_status check_operands(const hg_command *chosen, const hg_options *options, hg_error *err) {
    const hg_source_options *given = &options->service.registry.sources;
    if (given->model_count > chosen->most_operands)
        return hg_fail(err, HG_INVALID, "'%.100s' is one word too many", given->models[chosen->most_operands]);
    if (has_verb(chosen) && (given->model_count < chosen->least_operands || !is_verb(chosen, given->models[0])))
        return hg_fail(err, HG_INVALID, "expected `helmgemm %s %s`", chosen->name, chosen->operands);
    if (given->model_count < chosen->least_operands && !given->repository_count && !options->gemm_socket &&
        !options->lends)
        return hg_fail(err, HG_INVALID, "%s needs %s", chosen->name,
                       chosen->id == HG_COMMAND_CHECK ? "a repository" : "a model");
    return HG_OK;
}

static hg_status run(const hg_command *chosen, hg_options *options, hg_error *err) {
    hg_ledger_path default_ledger;
    if (!options->service.ledger_path && !options->energy.ledger_count &&
        chosen->id & (HG_COMMAND_SERVE | HG_COMMAND_PLAN | HG_COMMAND_ENERGY)) {
        HG_TRY(hg_ledger_default_path(&default_ledger, err));
        options->service.ledger_path =
            hg_arena_text(&options->arena, default_ledger.text, strlen(default_ledger.text), err);
        if (!options->service.ledger_path) return HG_NO_MEMORY;
    }
    options->service.registry.progress = hg_progress_draw;
    options->service.registry.progress_context = hg_progress_create(&options->arena, err);
    if (!options->service.registry.progress_context) return HG_NO_MEMORY;
    HG_TRY(chosen->run(options, err));
    return fflush(stdout) == 0 && !ferror(stdout) ? HG_OK : hg_fail(err, HG_IO, "the output cannot be written");
}

static int parse_and_run(const hg_command *chosen, int argc, char **argv) {
    hg_options options;
    hg_error err;
    int exit_status = EXIT_DONE;
    hg_status status = hg_options_parse(&options, chosen->id, argc, argv, &err);
    if (options.wants_help) {
        print_help(chosen);
    } else if (status != HG_OK || check_operands(chosen, &options, &err) != HG_OK) {
        hg_log(HG_LOG_ERROR, "%s (see `helmgemm %s --help`)", err.text, chosen->name);
        exit_status = EXIT_USAGE;
    } else if (run(chosen, &options, &err) != HG_OK) {
        hg_log(HG_LOG_ERROR, "%s", err.text);
        exit_status = EXIT_FAILED;
    }
    hg_arena_fini(&options.arena);
    return exit_status;
}

static const hg_command *find_command(const char *name) {
    for (const hg_command *each = hg_commands; name && each->name; each++)
        if (strcmp(name, each->name) == 0) return each;
    return NULL;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "help") == 0) {
        if (find_command(argv[2]))
            print_help(find_command(argv[2]));
        else
            print_overview(stdout);
        return EXIT_DONE;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("helmgemm " HG_VERSION);
        return EXIT_DONE;
    }
    if (find_command(argv[1])) return parse_and_run(find_command(argv[1]), argc - 1, argv + 1);
    hg_log(HG_LOG_ERROR, "'%s' is not a command", argv[1]);
    print_overview(stderr);
    return EXIT_USAGE;
}

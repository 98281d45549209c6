/* hgctl: reads the command line, makes the client, and runs a command. */
#include <getopt.h>
#include <stdlib.h>

#include "clients/hgctl/session.h"

enum { INFER = 1, CHAT = 2, TRANSCRIBE = 4, EMBED = 8, MODELS = 16, ENERGY = 32, ALL = 63 };
enum { RUNNING = INFER | CHAT | TRANSCRIBE | EMBED, LONGEST_TIMEOUT_S = 1000000, FIRST_CODE = 256 };

typedef struct {
    const char *name, *operands;
    int id;
    size_t least_operands;
    hgctl_command *run;
    const char *summary, *details;
} command;

static const command commands[] = {
    {"infer", "MODEL [NAME=]VALUE...", INFER, 2, hgctl_infer, "Run a model on tensors",
     "VALUE is JSON, such as '[[1, 2]]', or @FILE for a file of JSON, a .npy file or a picture; @- is standard input.\n"
     "NAME may be left out for a model's only input. Axes that are missing at the front get the size 1.\n"},
    {"chat", "MODEL [WORD...]", CHAT, 1, hgctl_chat, "Ask a language model",
     "A WORD that is - stands for standard input. With no words it reads the question from there, or on a terminal\n"
     "holds a conversation until Ctrl-D.\n"},
    {"transcribe", "MODEL FILE...", TRANSCRIBE, 2, hgctl_transcribe, "Write down recordings",
     "A FILE that is - stands for standard input.\n"},
    {"embed", "MODEL [TEXT...]", EMBED, 1, hgctl_embed, "Print a line with the vector of each text",
     "With no TEXT it embeds each line of standard input. A blank line gives a blank line.\n"},
    {"models", "[list | show|load|unload NAME...]", MODELS, 0, hgctl_models, "List, describe, load or unload models",
     ""},
    {"energy", "[REPORT]", ENERGY, 0, hgctl_energy, "Report on the server's ledger",
     "REPORT is totals (the default), bill, meters, power, events, layers, requests, or request ID.\n"},
};

static const struct {
    const char *name, *value;
    int commands;
    const char *help;
} flags[] = {
    {"output", "NAME[=FILE]", INFER, "ask for this output, and save it as .npy; may be repeated"},
    {"classes", "K", INFER, "give the K best labels in place of the values"},
    {"model-version", "N", INFER, "the model's version; by default the latest"},
    {"system", "TEXT", CHAT, "a system message"},
    {"max-tokens", "N", CHAT, "the longest answer"},
    {"temperature", "T", CHAT, "from 0, which picks the likeliest token, to 2"},
    {"seed", "N", CHAT, "makes the answer repeatable"},
    {"language", "CODE", TRANSCRIBE, "such as de; detected by default"},
    {"prompt", "TEXT", TRANSCRIBE, "text that comes before the recording, such as names to spell"},
    {"format", "text|srt|vtt", TRANSCRIBE, "text by default"},
    {"translate", NULL, TRANSCRIBE, "into English"},
    {"dimensions", "N", EMBED, "keep only the first N"},
    {"since", "TIME", ENERGY, "such as 2h, today or 2026-03-01"},
    {"until", "TIME", ENERGY, "the first time that is left out"},
    {"month", "MONTH", ENERGY, "such as 2026-03, this or last"},
    {"tz", "ZONE", ENERGY, "UTC by default"},
    {"by", "KEYS", ENERGY, "any of tenant, model, device and plan, and one of minute, hour and day"},
    {"tenant", "NAME", ENERGY, "keep only this one; may be repeated, as may the next three"},
    {"model", "NAME", ENERGY, "likewise"},
    {"device", "NAME", ENERGY, "likewise"},
    {"plan", "ID", ENERGY, "likewise"},
    {"top", "N", ENERGY, "the N rows with the most energy"},
    {"last", "N", ENERGY, "the N newest requests or events"},
    {"points", "N", ENERGY, "the most steps of power"},
    {"csv", NULL, ENERGY, "print CSV, with every field"},
    {"budget", "B", RUNNING, "exact, high, balanced, economy or a number; or set HELMGEMM_BUDGET"},
    {"verbose", NULL, RUNNING, "give each request's joules, plan and id on standard error, as on a terminal"},
    {"quiet", NULL, RUNNING, "do not, even on a terminal"},
    {"json", NULL, ALL, "print JSON"},
    {"server", "URL", ALL, "http://..., https://..., HOST:PORT or unix:PATH; or set HELMGEMM_SERVER (127.0.0.1:8000)"},
    {"key-file", "FILE", ALL, "holds the API key; or set HELMGEMM_KEY"},
    {"ca-file", "FILE", ALL, "the certificates that https trusts; or set HELMGEMM_CA_FILE"},
    {"timeout", "SECONDS", ALL, "the longest that a request may take; no limit by default"},
    {"help", NULL, ALL, "print this"},
    {"version", NULL, ALL, "print hgctl's version"},
};

static void print_overview(FILE *stream) {
    fputs("Usage: hgctl COMMAND [FLAG...]\n\n", stream);
    for (const command *each = commands; each < commands + HG_COUNT(commands); each++)
        fprintf(stream, "  %-12s%-36s%s\n", each->name, each->operands, each->summary);
    fputs("\nThe server is HELMGEMM_SERVER, or else 127.0.0.1:8000, and the key is HELMGEMM_KEY.\n"
          "`hgctl COMMAND --help` lists a command's flags.\n"
          "Exit status: 0 done, 1 failed, 2 wrong usage, 3 no answer, 4 the key is not allowed to, 5 try later.\n",
          stream);
}

static void print_help(const command *chosen) {
    printf("Usage: hgctl %s [FLAG...] %s\n\n%s.\n%s\n", chosen->name, chosen->operands, chosen->summary,
           chosen->details);
    for (size_t i = 0; i < HG_COUNT(flags); i++)
        if (flags[i].commands & chosen->id)
            printf("  --%s %-*s%s\n", flags[i].name, 22 - (int)strlen(flags[i].name),
                   flags[i].value ? flags[i].value : "", flags[i].help);
}

/* Flags may stand anywhere. */
static bool read_words(hgctl_session *session, int argc, char **argv) {
    struct option options[HG_COUNT(flags) + 1] = {0};
    for (size_t i = 0; i < HG_COUNT(flags); i++)
        options[i] = (struct option){flags[i].name, flags[i].value != NULL, NULL, FIRST_CODE + (int)i};
    session->flags = hg_arena_array(&session->arena, argc, sizeof *session->flags, &session->error);
    if (!session->flags) return hgctl_check(session, HG_NO_MEMORY);
    for (int code; (code = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (code == ':') return hgctl_fail(session, HGCTL_USAGE, "%s needs a value", argv[optind - 1]);
        if (code == '?' && optopt && optopt < FIRST_CODE)
            return hgctl_fail(session, HGCTL_USAGE, "-%c is not a flag; words after -- are never flags", optopt);
        if (code == '?') return hgctl_fail(session, HGCTL_USAGE, "%s is not a flag", argv[optind - 1]);
        const char *name = code == 'h' ? "help" : flags[code - FIRST_CODE].name;
        session->flags[session->flag_count++] = (hgctl_flag){name, optarg ? optarg : ""};
    }
    session->operands = argv + optind;
    session->operand_count = argc - optind;
    session->wants_json = hgctl_flag_value(session, "json");
    return true;
}

static const char *setting(const hgctl_session *session, const char *flag, const char *variable) {
    return hgctl_flag_value(session, flag) ? hgctl_flag_value(session, flag) : getenv(variable);
}

/* A key is never a flag's value, which every user of the machine could read. */
static bool set_key(hgctl_session *session) {
    const char *path = hgctl_flag_value(session, "key-file"), *key = getenv("HELMGEMM_KEY");
    hg_text file = hgctl_text(session);
    if (path) {
        if (!hgctl_read_file(session, path, &file)) return false;
        key = hgctl_trim(file.data, &file.bytes);
        key = hg_arena_text(&session->arena, key, file.bytes, &session->error);
        if (!key) return hgctl_check(session, HG_NO_MEMORY);
    }
    helmgemm_client_set_key(session->client, key);
    return true;
}

static bool create_client(hgctl_session *session) {
    enum { CONNECT_MS = 10000 };
    double timeout_s = 0;
    if (!hgctl_flag_number(session, "timeout", 0.001, LONGEST_TIMEOUT_S, &timeout_s)) return false;
    session->client = helmgemm_client_create(hgctl_flag_value(session, "server"));
    helmgemm_client_set_budget(session->client, setting(session, "budget", "HELMGEMM_BUDGET"));
    helmgemm_client_set_ca_file(session->client, setting(session, "ca-file", "HELMGEMM_CA_FILE"));
    helmgemm_client_set_timeouts(session->client, CONNECT_MS, 0, (int)(timeout_s * 1000));
    return set_key(session);
}

static bool run(hgctl_session *session, const command *chosen) {
    for (size_t i = 0; i < HG_COUNT(flags); i++)
        if (!(flags[i].commands & chosen->id) && hgctl_flag_value(session, flags[i].name))
            return hgctl_fail(session, HGCTL_USAGE, "--%s is not a flag of %s", flags[i].name, chosen->name);
    session->operands++;
    if (--session->operand_count < chosen->least_operands)
        return hgctl_fail(session, HGCTL_USAGE, "usage: hgctl %s %s", chosen->name, chosen->operands);
    return create_client(session) && chosen->run(session);
}

static const command *find_command(const char *name) {
    for (const command *each = commands; name && each < commands + HG_COUNT(commands); each++)
        if (strcmp(name, each->name) == 0) return each;
    return NULL;
}

static void dispatch(hgctl_session *session) {
    const char *word = session->operands[0];
    const bool is_help_word = word && strcmp(word, "help") == 0;
    const bool wants_help = is_help_word || hgctl_flag_value(session, "help");
    const command *chosen = find_command(session->operands[is_help_word]);
    if (wants_help && chosen) {
        print_help(chosen);
    } else if (wants_help) {
        print_overview(stdout);
    } else if (hgctl_flag_value(session, "version")) {
        puts("hgctl " HG_VERSION);
    } else if (chosen) {
        run(session, chosen);
    } else {
        if (word) hgctl_fail(session, HGCTL_USAGE, "'%s' is not a command", word);
        print_overview(stderr);
        session->exit = HGCTL_USAGE;
    }
}

int main(int argc, char **argv) {
    hgctl_session session = {0};
    if (read_words(&session, argc, argv)) dispatch(&session);
    if (fflush(stdout) != 0 || ferror(stdout)) hgctl_fail(&session, HGCTL_FAILED, "the output cannot be written");
    helmgemm_client_destroy(session.client);
    hg_arena_fini(&session.arena);
    return (int)session.exit;
}

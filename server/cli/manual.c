/* `helmgemm manual`: the man page, from the tables that the help is printed from. */
#include <stdio.h>

#include "server/cli/commands.h"
#include "server/cli/flags.h"

/* Roff would take a line's first dot for a command, and typeset hyphens, quotes and tildes as prose. */
static void print_text(const char *text) {
    for (const char *at = text; *at; at++) {
        if (at == text || at[-1] == '\n') fputs("\\&", stdout);
        switch (*at) {
        case '-': fputs("\\-", stdout); break;
        case '\\': fputs("\\e", stdout); break;
        case '\'': fputs("\\(aq", stdout); break;
        case '`': fputs("\\(ga", stdout); break;
        case '~': fputs("\\(ti", stdout); break;
        default: putchar(*at);
        }
    }
}

static void print_flag(const hg_flag *flag) {
    fputs(".TP\n\\fB", stdout);
    print_text(flag->name);
    fputs("\\fR \\fI", stdout);
    print_text(flag->value_name ? flag->value_name : "");
    puts("\\fR");
    print_text(flag->help);
    putchar('\n');
}

static void print_command(const hg_command *command) {
    printf(".SS \"helmgemm %s ", command->name);
    print_text(command->operands);
    puts("\"");
    print_text(command->summary);
    puts(".");
    if (command->notes) {
        const bool is_list = strstr(command->notes, "\n ");
        puts(is_list ? ".nf" : ".PP");
        print_text(command->notes);
        if (is_list) puts(".fi");
    }
    hg_flag_cursor cursor = {0};
    for (const hg_flag *flag; (flag = hg_flag_next(&cursor, command->id));)
        if (strcmp(flag->name, "--help") != 0) print_flag(flag);
}

hg_status hg_command_manual(hg_options *options, hg_error *err) {
    (void)options, (void)err;
    puts(".TH HELMGEMM 1 \"\" \"helmgemm " HG_VERSION "\"\n"
         ".nh\n.ad l\n"
         ".SH NAME\nhelmgemm \\- serve speech, language and DNN models, and account for their energy\n"
         ".SH SYNOPSIS\n.B helmgemm\n.I COMMAND\n.RI [ FLAG ...]\n.br\n.B helmgemm \\-\\-version\n"
         ".SH DESCRIPTION\nAn inference server for OpenAI's and Triton's HTTP clients.\n"
         "It gives each layer the device and precision that cost the fewest joules inside an accuracy budget,\n"
         "and writes every request's energy to SQLite.\nEvery command takes\n.BR \\-\\-help .\n"
         ".SH COMMANDS");
    for (const hg_command *each = hg_commands; each->name; each++) print_command(each);
    puts(".SH EXIT STATUS\n0 if it was done, 1 if it failed, and 2 if the command line is wrong.\n"
         ".SH SEE ALSO\nThe pages in\n.IR share/doc/helmgemm ,\nunder the prefix that it was installed to; start "
         "with\n.IR cli.md .");
    return HG_OK;
}

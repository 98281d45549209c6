/* `helmgemm completion bash`: a script that completes commands, flags and their values, from the same tables. */
#include <ctype.h>
#include <stdio.h>

#include "server/cli/commands.h"
#include "server/cli/flags.h"

/* The words in lower case among "[NAME=]one|two|FILE". */
static void print_choices(const char *text) {
    if (*text == '[' && strstr(text, "=]")) text = strstr(text, "=]") + 2;
    for (size_t length; *text && *text != ' '; text += length + (text[length] == '|')) {
        length = strcspn(text, "| ");
        if (strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789-") == length) printf(" %.*s", (int)length, text);
    }
}

static const char *paths_for(const char *placeholder) {
    return strstr(placeholder, "DIR")                                                                   ? "dirnames"
           : strstr(placeholder, "FILE") || strstr(placeholder, "PATH") || strstr(placeholder, "MODEL") ? "default"
                                                                                                        : "";
}

/* What follows the word in a form such as "check FILE". The word itself is not offered again. */
static void print_form(const hg_command *command, const char *form) {
    const int length = (int)strcspn(form, " ");
    if (!islower((unsigned char)*form)) return;
    char placeholder[16] = "";
    if (form[length] == ' ')
        snprintf(placeholder, sizeof placeholder, "%.*s", (int)strcspn(form + length + 1, " "), form + length + 1);
    printf("    '%s %.*s:'*) paths=%s ;;\n", command->name, length, form, paths_for(placeholder));
}

/* The next of those that the notes list, or NULL. */
static const char *next_form(const char *notes) {
    const char *line = notes ? strstr(notes, "\n  ") : NULL;
    return line ? line + 3 : NULL;
}

static void print_cases(const hg_command *command) {
    hg_flag_cursor cursor = {0};
    for (const hg_flag *flag; (flag = hg_flag_next(&cursor, command->id));) {
        if (!flag->value_name) continue;
        printf("    '%s %s:'*) paths=%s words='", command->name, flag->name, paths_for(flag->value_name));
        print_choices(flag->value_name);
        puts("' ;;");
    }
    printf("    '%s '*:-*) words='", command->name);
    cursor = (hg_flag_cursor){0};
    for (const hg_flag *flag; (flag = hg_flag_next(&cursor, command->id));) printf(" %s", flag->name);
    puts("' ;;");
    print_form(command, command->operands);
    for (const char *form = command->notes; (form = next_form(form));) print_form(command, form);
    printf("    '%s '*) paths=%s words='", command->name, paths_for(command->operands));
    print_choices(command->operands);
    for (const char *form = command->notes; (form = next_form(form));) print_choices(form);
    puts("' ;;");
}

hg_status hg_command_completion(hg_options *options, hg_error *err) {
    (void)options, (void)err;
    puts("_helmgemm() {\n"
         "    local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]} words= paths=\n"
         "    [[ $word != = ]] || word=\n"
         "    [[ $before != = ]] || before=${COMP_WORDS[COMP_CWORD - 2]}\n"
         "    case \"${COMP_WORDS[1]} $before:$word\" in");
    for (const hg_command *each = hg_commands; each->name; each++) print_cases(each);
    fputs("    esac\n    ((COMP_CWORD > 1)) || paths= words='--help --version", stdout);
    for (const hg_command *each = hg_commands; each->name; each++) printf(" %s", each->name);
    puts("'\n"
         "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$word\")\n"
         "    [[ -z $paths ]] || compopt -o \"$paths\"\n"
         "}\n"
         "complete -F _helmgemm helmgemm");
    return HG_OK;
}

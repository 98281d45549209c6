/* `helmgemm completion bash`: a script that completes commands, flags and their values, from the same tables. */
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
    printf("' ;;\n    '%s '*) paths=%s words='", command->name, paths_for(command->operands));
    print_choices(command->operands);
    for (const char *line = command->notes; line && (line = strstr(line, "\n  ")); line++) print_choices(line + 3);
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

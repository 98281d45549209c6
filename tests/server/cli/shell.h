/* Runs a command of the program to its end, in the test's folder. */
#pragma once

#include <regex.h>
#include <sys/wait.h>

#include "tests/server/end_to_end/program.h"

/* Standard output and standard error together. */
typedef struct {
    char text[8192];
} output;

/* `wrapper` is a command that runs another, or empty. */
static inline output run_under(const test_program *program, const char *wrapper, const char *arguments,
                               int exit_status) {
    char command[2 * PATH_MAX];
    snprintf(command, sizeof command, "cd '%s' && exec 2>&1 && XDG_STATE_HOME=\"$PWD/state\" exec %s '%s' %s",
             program->folder, wrapper, PROGRAM, arguments);
    FILE *pipe = popen(command, "re");
    assert_non_null(pipe);
    output out;
    out.text[fread(out.text, 1, sizeof out.text - 1, pipe)] = '\0';
    int ending = pclose(pipe);
    if (!WIFEXITED(ending) || WEXITSTATUS(ending) != exit_status)
        fail_msg("`%s` ended with %#x:\n%s", arguments, ending, out.text);
    return out;
}

static inline output run(const test_program *program, const char *arguments, int exit_status) {
    return run_under(program, "", arguments, exit_status);
}

/* An extended regular expression, in which ^ and $ match at each line. */
static inline void expect_match(const char *text, const char *pattern) {
    regex_t compiled;
    assert_int_equal(regcomp(&compiled, pattern, REG_EXTENDED | REG_NEWLINE | REG_NOSUB), 0);
    int result = regexec(&compiled, text, 0, NULL, 0);
    regfree(&compiled);
    if (result != 0) fail_msg("no match for /%s/ in:\n%s", pattern, text);
}

static const char small_model[] = "input x FP32[rows,64]; up: h = MatMul(x, FP32[64,96]~1); s = Softmax(h);"
                                  "down: y = MatMul(s, FP32[96,32]~1); output y FP32[rows,32]";

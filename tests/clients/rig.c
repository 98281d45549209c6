#include "tests/clients/rig.h"

#include <sys/wait.h>

#include "tests/support/checkpoint_writer.h"
#include "tests/support/format.h"

void test_write_keys(const test_program *program) {
    scratch_write(program->folder, "keys.ini",
                  "[tenant a]\nkey = sha256:5c3c107fd162b818601ac73cf4ac41d98bcf1c4c77f844a1f7877cbb7ee8bcdd\n"
                  "[tenant b]\nkey = sha256:b08bdb10505d777ee3b443776fcb3d4e22a4f3d23ba883d6d8e69cfe4feacb84\n"
                  "requests = 1/month\n"
                  "[admin c]\nkey = sha256:69a5265506c94c77b787a7d7377b7685a0eff82e33920a71e7ee22cd6154953e\n"
                  "[end]\n");
}

int test_start_with_models(void **state) {
    if (test_program_create(state) != 0) return -1;
    test_program *program = *state;
    test_write_keys(program);
    test_program_add_model(program, "twice it",
                           "input x FP32[N,3]; is_positive = Greater(x, 0.0); y = Add(x, x);"
                           "output is_positive BOOL[N,3]; output y FP32[N,3]");
    test_checkpoint_write(scratch_join(program->folder, "text").text, &(test_checkpoint){.type = HG_F32});
    test_checkpoint_write(scratch_join(program->folder, "encoder").text,
                          &(test_checkpoint){.architecture = "BertModel", .type = HG_F32});
    test_program_start(program, (const char *[]){"twice it.onnx", "text", "encoder", "--config", "keys.ini", "--listen",
                                                 "unix:http.sock", NULL});
    return 0;
}

test_text test_url(const test_program *program) {
    test_text url;
    snprintf(url.text, sizeof url.text, "http://127.0.0.1:%d", program->port);
    return url;
}

test_text test_shell(const test_program *program, int exit_status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *words = test_format(format, arguments), *command;
    va_end(arguments);
    assert_true(asprintf(&command, "cd '%s' && exec 2>&1 </dev/null && PATH='" BUILD "':$PATH && %s", program->folder,
                         words) > 0);
    FILE *pipe = popen(command, "re");
    assert_non_null(pipe);
    test_text out;
    out.text[fread(out.text, 1, sizeof out.text - 1, pipe)] = '\0';
    const int ending = pclose(pipe);
    if (!WIFEXITED(ending) || WEXITSTATUS(ending) != exit_status)
        fail_msg("`%s` ended with %#x:\n%s", words, ending, out.text);
    free(command);
    free(words);
    return out;
}

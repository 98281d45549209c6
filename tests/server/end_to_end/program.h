/* `helmgemm serve` as a child process, on a loopback port that it picks, with a folder and a ledger of its own. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "base/tensor.h"
#include "tests/scratch.h"
#include "tests/server/http/client.h"

typedef struct {
    char *folder; /* the program's working directory */
    pid_t pid;
    int port;
    hg_arena arena; /* for replies and tensors */
} test_program;

typedef struct {
    const char *name;
    hg_tensor tensor;
} test_input;

int test_program_create(void **state);
/* Fails unless the program, if it runs, ends cleanly on SIGTERM. */
int test_program_destroy(void **state);
#define PROGRAM_TEST(name) cmocka_unit_test_setup_teardown(name, test_program_create, test_program_destroy)

/* Writes NAME.onnx in the folder, from the text of tests/support/onnx_writer.h. */
void test_program_add_model(test_program *program, const char *name, const char *text);
/* Writes slow.onnx, which computes much from little: x FP32[N,1] gives y FP32[N,1]. */
void test_program_add_slow_model(test_program *program);
/* `arguments` ends with NULL. Returns once the program listens. */
void test_program_start(test_program *program, const char *const *arguments);
/* Waits for it to end. True if it ended well; otherwise this prints its log. */
bool test_program_wait(test_program *program);
/* While it is paused, requests pile up in the kernel, and so reach it together. */
void test_program_pause(test_program *program);
void test_program_resume(test_program *program);
const char *test_program_log(test_program *program);
/* The one integer that a query of the ledger gives. */
int64_t test_program_query(test_program *program, const char *format, ...) HG_PRINTF(2, 3);

/* One request on a new connection. `headers` is whole lines or empty; in `body`, ' stands for ". */
test_reply test_program_ask(test_program *program, const char *method_and_path, const char *headers, const char *body);
/* Sends binary tensors, up to one with no name, on a new connection, and returns that. */
int test_program_send(test_program *program, const char *model, const test_input *inputs);
/* Reads the reply and closes. */
test_reply test_program_receive(test_program *program, int socket);
test_reply test_program_infer(test_program *program, const char *model, const test_input *inputs);
/* The first output of a binary reply, which must be a 200. */
hg_tensor test_first_output(const test_reply *reply);

/* Checks the headers of an inference reply against its row in the ledger. */
void expect_row(test_program *program, const test_reply *reply);
/* Sends `subject` among the neighbours until the ledger shows that it ran in a batch, and expects the bits that it gets
 * alone, every time. Returns those. The slow model must be served too: the batch gathers behind it. */
hg_tensor expect_same_in_a_batch(test_program *program, const char *model, const test_input *subject,
                                 const test_input *const *neighbours, size_t count);

#include "tests/server/end_to_end/program.h"

#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <sqlite3.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/format.h"
#include "tests/support/onnx_writer.h"
#include "tests/support/tensor_text.h"

enum { MAX_ARGUMENTS = 32, MAX_NEIGHBOURS = 8, MAX_ROUNDS = 50 };

#define LISTENING "listening on http://127.0.0.1:"

int test_program_create(void **state) {
    test_program *program = *state = calloc(1, sizeof *program);
    return program ? scratch_create((void **)&program->folder) : -1;
}

bool test_program_wait(test_program *program) {
    int status = 0;
    waitpid(program->pid, &status, 0);
    program->pid = 0;
    if (status) fprintf(stderr, "the server ended with status %#x:\n%s", status, test_program_log(program));
    return status == 0;
}

int test_program_destroy(void **state) {
    test_program *program = *state;
    if (program->pid) {
        kill(program->pid, SIGCONT);
        kill(program->pid, SIGTERM);
    }
    bool has_ended_well = !program->pid || test_program_wait(program);
    int result = scratch_remove((void **)&program->folder);
    hg_arena_fini(&program->arena);
    free(program);
    return has_ended_well ? result : -1;
}

static char *keep_text(hg_arena *arena, const char *text, size_t bytes) {
    hg_error err;
    char *copy = hg_arena_text(arena, text, bytes, &err);
    expect_ok(copy ? HG_OK : HG_NO_MEMORY, &err);
    return copy;
}

void test_program_add_model(test_program *program, const char *name, const char *text) {
    char file[NAME_MAX];
    snprintf(file, sizeof file, "%s.onnx", name);
    test_onnx_write(scratch_join(program->folder, file).text, "%s", text);
}

void test_program_add_slow_model(test_program *program) {
    test_program_add_model(program, "slow",
                           "input x FP32[N,1]; w = FP32[256,256]~0.1; wide = Mul(x, FP32[256]~1);"
                           "y = ReduceMean<axes=[1]>(MatMul(Relu(MatMul(wide, w)), w)); output y FP32[N,1]");
}

const char *test_program_log(test_program *program) {
    size_t bytes;
    char *text = test_file_read(scratch_join(program->folder, "log").text, &bytes);
    const char *kept = keep_text(&program->arena, text, bytes);
    free(text);
    return kept;
}

static bool find_port(test_program *program) {
    const char *log = test_program_log(program), *line = strstr(log, LISTENING);
    if (line && strchr(line, '\n')) program->port = (int)strtol(line + strlen(LISTENING), NULL, 10);
    if (waitpid(program->pid, NULL, WNOHANG) == 0) return program->port;
    program->pid = 0;
    fail_msg("the server did not start: %s", log);
    return false;
}

void test_program_start(test_program *program, const char *const *arguments) {
    const char *path = getenv("HELMGEMM_TEST_PROGRAM"); /* for tests that are carried to another machine */
    if (!path) path = PROGRAM;
    const char *words[MAX_ARGUMENTS] = {path,        "serve",     "--listen", "127.0.0.1:0", "--db",
                                        "ledger.db", "--threads", "2",        "--device",    "cpu"};
    for (size_t count = 10; *arguments && count + 1 < MAX_ARGUMENTS;) words[count++] = *arguments++;
    scratch_write(program->folder, "log", "");
    program->pid = fork();
    assert_true(program->pid >= 0);
    if (program->pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (chdir(program->folder) == 0 && dup2(open("log", O_WRONLY | O_APPEND), STDERR_FILENO) >= 0)
            execv(path, (char *const *)words);
        _exit(127);
    }
    test_wait_until(find_port(program));
}

void test_program_pause(test_program *program) {
    assert_int_equal(kill(program->pid, SIGSTOP), 0);
    assert_int_equal(waitpid(program->pid, NULL, WUNTRACED), program->pid);
}

void test_program_resume(test_program *program) { assert_int_equal(kill(program->pid, SIGCONT), 0); }

int64_t test_program_query(test_program *program, const char *format, ...) {
    va_list args;
    va_start(args, format);
    char *sql = test_format(format, args);
    va_end(args);
    sqlite3 *db;
    sqlite3_stmt *statement = NULL;
    sqlite3_open_v2(scratch_join(program->folder, "ledger.db").text, &db, SQLITE_OPEN_READONLY, NULL);
    sqlite3_busy_timeout(db, 10000);
    if (sqlite3_prepare_v2(db, sql, -1, &statement, NULL) != SQLITE_OK || sqlite3_step(statement) != SQLITE_ROW)
        fail_msg("%s: %s", sql, sqlite3_errmsg(db));
    int64_t value = sqlite3_column_int64(statement, 0);
    sqlite3_finalize(statement);
    sqlite3_close(db);
    free(sql);
    return value;
}

test_reply test_program_receive(test_program *program, int socket) {
    const test_reply reply = test_receive(&program->arena, socket);
    close(socket);
    return reply;
}

test_reply test_program_ask(test_program *program, const char *method_and_path, const char *headers, const char *body) {
    char *json = keep_text(&program->arena, body, strlen(body));
    for (char *at = json; (at = strchr(at, '\''));) *at = '"';
    int socket = test_connect(program->port);
    test_send(socket, "%s HTTP/1.1\r\n%sContent-Length: %zu\r\n\r\n%s", method_and_path, headers, strlen(json), json);
    return test_program_receive(program, socket);
}

int test_program_send(test_program *program, const char *model, const test_input *inputs) {
    json_t *list = json_array();
    size_t binary_bytes = 0;
    for (const test_input *input = inputs; input->name; input++) {
        const hg_tensor *tensor = &input->tensor;
        json_array_append_new(list,
                              json_pack("{ss ss so s{sI}}", "name", input->name, "datatype", hg_type_name(tensor->type),
                                        "shape", json_loads(hg_shape_format(&tensor->shape).text, 0, NULL),
                                        "parameters", "binary_data_size", (json_int_t)hg_tensor_bytes(tensor)));
        binary_bytes += hg_tensor_bytes(tensor);
    }
    json_t *request = json_pack("{so s{sb}}", "inputs", list, "parameters", "binary_data_output", true);
    char *json = json_dumps(request, 0);
    int socket = test_connect(program->port);
    test_send(
        socket,
        "POST /v2/models/%s/infer HTTP/1.1\r\nInference-Header-Content-Length: %zu\r\nContent-Length: %zu\r\n\r\n%s",
        model, strlen(json), strlen(json) + binary_bytes, json);
    for (const test_input *input = inputs; input->name; input++)
        test_send_bytes(socket, input->tensor.data, hg_tensor_bytes(&input->tensor));
    free(json);
    json_decref(request);
    return socket;
}

test_reply test_program_infer(test_program *program, const char *model, const test_input *inputs) {
    return test_program_receive(program, test_program_send(program, model, inputs));
}

hg_tensor test_first_output(const test_reply *reply) {
    expect_reply(*reply, 200, "binary_data_size");
    size_t json_bytes = strtoull(test_header(reply, "Inference-Header-Content-Length"), NULL, 10);
    json_t *document = json_loadb(reply->body, json_bytes, 0, NULL), *shape;
    const char *type;
    json_int_t bytes;
    assert_int_equal(json_unpack(document, "{s[{ss so s{sI}}]}", "outputs", "datatype", &type, "shape", &shape,
                                 "parameters", "binary_data_size", &bytes),
                     0);
    hg_tensor tensor = {.shape.rank = (int)json_array_size(shape)};
    assert_true(hg_type_parse(type, &tensor.type));
    for (int axis = 0; axis < tensor.shape.rank; axis++)
        tensor.shape.dims[axis] = json_integer_value(json_array_get(shape, axis));
    assert_int_equal(bytes, hg_tensor_bytes(&tensor));
    assert_true(json_bytes + bytes <= reply->body_bytes);
    tensor.data = keep_text(reply->arena, reply->body + json_bytes, bytes);
    json_decref(document);
    return tensor;
}

void expect_row(test_program *program, const test_reply *reply) {
    const char *id = test_header(reply, "X-Request-Id"), *plan = test_header(reply, "Helmgemm-Plan");
    const char *joules = test_header(reply, "Helmgemm-Energy-Joules"),
               *source = test_header(reply, "Helmgemm-Energy-Source");
    if (!id || !plan || !joules || !source) {
        fail_msg("a header is missing from %s", reply->head);
        return;
    }
    assert_int_equal(test_program_query(program,
                                        "SELECT count(*) FROM requests WHERE id = '%s' AND status = %d AND plan = '%s'"
                                        " AND reply_uj = %lld AND energy_source = '%s'",
                                        id, reply->status, plan, llround(strtod(joules, NULL) * 1e6), source),
                     1);
}

static int64_t batch_size_of(test_program *program, const test_reply *reply) {
    return test_program_query(program, "SELECT batch_size FROM requests WHERE id = '%s'",
                              test_header(reply, "X-Request-Id"));
}

hg_tensor expect_same_in_a_batch(test_program *program, const char *model, const test_input *subject,
                                 const test_input *const *neighbours, size_t count) {
    assert_in_range(count, 1, MAX_NEIGHBOURS);
    test_reply reply = test_program_infer(program, model, subject);
    const hg_tensor alone = test_first_output(&reply);
    assert_int_equal(batch_size_of(program, &reply), 1);
    const test_input slow[] = {{"x", test_tensor(&program->arena, 0, "FP32[1000,1]~1")}, {0}};
    for (int round = 0; round < MAX_ROUNDS; round++) {
        /* Each neighbour goes before the subject and after it, so that it is there wherever the batch begins. */
        int sockets[2 * MAX_NEIGHBOURS + 1];
        test_program_pause(program);
        int slow_socket = test_program_send(program, "slow", slow);
        for (size_t i = 0; i <= 2 * count; i++)
            sockets[i] = test_program_send(program, model, i == count ? subject : neighbours[i % (count + 1)]);
        test_program_resume(program);
        assert_int_equal(test_program_receive(program, slow_socket).status, 200);
        for (size_t i = 0; i <= 2 * count; i++) {
            const test_reply each = test_program_receive(program, sockets[i]);
            if (i == count) reply = each;
        }
        const hg_tensor beside = test_first_output(&reply);
        assert_true(hg_shape_equal(&beside.shape, &alone.shape));
        assert_memory_equal(beside.data, alone.data, hg_tensor_bytes(&alone));
        if (batch_size_of(program, &reply) > (int64_t)count) return alone;
    }
    fail_msg("the request never ran in a batch of more than %zu", count);
    return alone;
}

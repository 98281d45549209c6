/* The real program with many requests at once: batches, a full queue, a spent budget, callers that leave, SIGTERM. */
#include <signal.h>
#include <unistd.h>

#include "tests/server/end_to_end/program.h"
#include "tests/support/tensor_text.h"

enum { CROWD = 24, MAX_ROUNDS = 50 };

static const test_input *input_x(test_program *program, uint64_t seed, const char *text) {
    test_input *inputs = hg_arena_array(&program->arena, 2, sizeof *inputs, &(hg_error){""});
    inputs[0] = (test_input){"x", test_tensor(&program->arena, seed, "%s", text)};
    return inputs;
}

static void check_neighbours(test_program *program, const char *precision) {
    test_program_add_model(program, "sequence",
                           "input x FP32[N,T,32]; h = LayerNormalization(MatMul(x, FP32[32,96]~0.2), FP32[96]~1);"
                           "scores = Softmax(MatMul(h, Transpose<perm=[0,2,1]>(h)));"
                           "y = MatMul(Relu(MatMul(scores, h)), FP32[96,40]~0.2); output y FP32[N,T,40]");
    test_program_add_model(program, "image",
                           "input x FP32[N,3,9,9]; c = Relu(Conv<pads=[1,1,1,1]>(x, FP32[32,3,3,3]~0.3));"
                           "y = Gemm(Flatten(GlobalAveragePool(Conv(c, FP32[32,32,3,3]~0.1))), FP32[32,10]~0.3);"
                           "output y FP32[N,10]");
    test_program_add_slow_model(program);
    test_program_start(program,
                       (const char *[]){"sequence.onnx", "image.onnx", "slow.onnx", "--precision", precision, NULL});
    const test_input *sequences[] = {input_x(program, 1, "FP32[1,7,32]{nan}"), input_x(program, 2, "FP32[3,7,32]~1e30"),
                                     input_x(program, 3, "FP32[1,19,32]~1"), input_x(program, 4, "FP32[2,7,32]{inf}")};
    expect_same_in_a_batch(program, "sequence", input_x(program, 5, "FP32[1,7,32]~1"), sequences, HG_COUNT(sequences));
    const test_input *images[] = {input_x(program, 6, "FP32[1,3,9,9]{nan}"), input_x(program, 7, "FP32[2,3,9,9]~1e30")};
    expect_same_in_a_batch(program, "image", input_x(program, 8, "FP32[1,3,9,9]~1"), images, HG_COUNT(images));
}

static void neighbours_change_no_bit_in_f32(void **state) { check_neighbours(*state, "f32"); }
static void neighbours_change_no_bit_in_bf16(void **state) { check_neighbours(*state, "bf16"); }
static void neighbours_change_no_bit_in_int8(void **state) { check_neighbours(*state, "int8"); }
static void neighbours_change_no_bit_in_w8(void **state) { check_neighbours(*state, "w8"); }

/* The requests reach the program together, once it is resumed. */
static void send_crowd(test_program *program, const char *model, const test_input *inputs, int *sockets) {
    test_program_pause(program);
    for (int i = 0; i < CROWD; i++) sockets[i] = test_program_send(program, model, inputs);
}

static void a_model_that_mixes_its_rows_is_never_batched(void **state) {
    test_program *program = *state;
    test_program_add_model(program, "mixing", "input x FP32[N,2]; y = Softmax<axis=0>(x); output y FP32[N,2]");
    test_program_start(program, (const char *[]){"mixing.onnx", NULL});
    int sockets[CROWD];
    send_crowd(program, "mixing", input_x(program, 0, "FP32[1,2]{3,4}"), sockets);
    test_program_resume(program);
    for (int i = 0; i < CROWD; i++) {
        const test_reply reply = test_program_receive(program, sockets[i]);
        assert_memory_equal(test_first_output(&reply).data, ((float[]){1, 1}), 2 * sizeof(float));
    }
    assert_int_equal(test_program_query(program, "SELECT count(*) FROM requests WHERE batch_size = 1"), CROWD);
}

static void a_full_queue_refuses_and_every_request_has_its_row(void **state) {
    test_program *program = *state;
    test_program_add_slow_model(program);
    test_program_start(program, (const char *[]){"slow.onnx", "--max-queue", "2", NULL});
    const test_input *inputs = input_x(program, 0, "FP32[1000,1]~1");
    int sent = 0, refused = 0, sockets[CROWD];
    for (; !refused && sent < MAX_ROUNDS * CROWD; sent += CROWD) {
        send_crowd(program, "slow", inputs, sockets);
        test_program_resume(program);
        for (int i = 0; i < CROWD; i++) {
            const test_reply reply = test_program_receive(program, sockets[i]);
            if (reply.status != 200) expect_reply(reply, 503, "queue is full");
            refused += reply.status != 200;
            expect_row(program, &reply);
        }
    }
    assert_in_range(refused, 1, sent - 2);
    assert_int_equal(test_program_query(program, "SELECT count(*) FROM requests"), sent);
    assert_int_equal(test_program_query(program, "SELECT count(*) FROM requests WHERE energy_uj > 0"), sent - refused);
    assert_int_equal(test_program_infer(program, "slow", inputs).status, 200);
}

static void callers_that_leave_are_recorded_and_their_work_is_dropped(void **state) {
    test_program *program = *state;
    test_program_add_slow_model(program);
    test_program_start(program, (const char *[]){"slow.onnx", "--max-batch", "1", NULL});
    const test_input *inputs = input_x(program, 0, "FP32[1000,1]~1");
    int sent = 0, sockets[CROWD];
    do {
        assert_true(sent < MAX_ROUNDS * CROWD);
        send_crowd(program, "slow", inputs, sockets);
        for (int i = 0; i < CROWD; i++) close(sockets[i]);
        test_program_resume(program);
        sent += CROWD;
        test_wait_until(test_program_query(program, "SELECT count(*) FROM requests") == sent);
    } while (!test_program_query(program, "SELECT count(*) FROM requests WHERE status = 499 AND batch_size = 0"));
    assert_int_equal(test_program_infer(program, "slow", inputs).status, 200);
}

static void sigterm_answers_the_requests_that_have_come(void **state) {
    test_program *program = *state;
    test_program_add_slow_model(program);
    test_program_start(program, (const char *[]){"slow.onnx", NULL});
    int sockets[CROWD];
    send_crowd(program, "slow", input_x(program, 0, "FP32[50,1]~1"), sockets);
    assert_int_equal(kill(program->pid, SIGHUP), 0); /* as systemd's reload does, though there is nothing to reload */
    assert_int_equal(kill(program->pid, SIGTERM), 0);
    test_program_resume(program);
    for (int i = 0; i < CROWD; i++) assert_int_equal(test_program_receive(program, sockets[i]).status, 200);
    assert_true(test_program_wait(program));
    assert_int_equal(test_program_query(program, "SELECT count(*) FROM requests"), CROWD);
}

/* Asks without sending the body, and so takes none of the budget. */
static bool would_take_body(test_program *program, int bytes) {
    int socket = test_connect(program->port);
    test_send(socket, "POST /v2/models/copy/infer HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n",
              bytes);
    int status = test_receive_head(&program->arena, socket).status;
    close(socket);
    return status == 100;
}

static void the_memory_budget_refuses_and_recovers(void **state) {
    test_program *program = *state;
    test_program_add_model(program, "copy", "input x FP32[N]; y = Neg(x); output y FP32[N]");
    test_program_add_model(program, "square", "input x FP32[N,1]; y = Mul(x, Transpose(x)); output y FP32[N,N]");
    test_program_start(program, (const char *[]){"copy.onnx", "square.onnx", "--max-memory", "32M", NULL});
    const test_reply reply = test_program_infer(program, "square", input_x(program, 0, "FP32[4000,1]~1"));
    expect_reply(reply, 400, "the 32 MiB memory budget can never give");
    expect_row(program, &reply);

    int upload = test_connect(program->port);
    test_send(upload, "POST /v2/models/copy/infer HTTP/1.1\r\nContent-Length: %d\r\n\r\n%*d", 29 << 20, 28 << 20, 0);
    const test_input *large = input_x(program, 0, "FP32[1000000]{1}");
    test_wait_until(!would_take_body(program, 5 << 20));
    expect_reply(test_program_infer(program, "copy", large), 503, "memory budget");
    expect_reply(test_program_ask(program, "GET /v2/health/live", "", ""), 200, "true");
    test_reset(upload);
    test_wait_until(test_program_infer(program, "copy", large).status == 200);

    /* Together these are several times the budget, so none may leave anything behind. */
    for (int i = 0; i < 12; i++) assert_int_equal(test_program_infer(program, "copy", large).status, 200);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PROGRAM_TEST(neighbours_change_no_bit_in_f32),
        PROGRAM_TEST(neighbours_change_no_bit_in_bf16),
        PROGRAM_TEST(neighbours_change_no_bit_in_int8),
        PROGRAM_TEST(neighbours_change_no_bit_in_w8),
        PROGRAM_TEST(a_model_that_mixes_its_rows_is_never_batched),
        PROGRAM_TEST(a_full_queue_refuses_and_every_request_has_its_row),
        PROGRAM_TEST(callers_that_leave_are_recorded_and_their_work_is_dropped),
        PROGRAM_TEST(sigterm_answers_the_requests_that_have_come),
        PROGRAM_TEST(the_memory_budget_refuses_and_recovers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

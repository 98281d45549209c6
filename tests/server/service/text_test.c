/* Decoders in the service: their settings, their cache, their queue and their rows. */
#include <unistd.h>

#include "tests/check.h"
#include "tests/server/http/client.h"
#include "tests/server/service/sharing_rig.h"
#include "tests/server/service/text_rig.h"
#include "tests/support/checkpoint_writer.h"

/* Room for one long sequence of the test checkpoint, but not for two. */
enum { SMALL_CACHE_BYTES = 120 << 10 };

static void start_decoder(rig *self) {
    test_checkpoint_write("llm", &(test_checkpoint){0});
    rig_start(self, "llm");
}

static text_call *generate(rig *self, int theme, size_t prompt_count, size_t max_tokens) {
    return text_finish(text_submit(rig_prepare_text(self, theme, prompt_count, max_tokens), "llm"));
}

static text_call *start_paused(rig *self, size_t pause_at, size_t max_tokens) {
    text_call *paused = rig_prepare_text(self, 99, 4, max_tokens);
    paused->pause_at = pause_at;
    text_submit(paused, "llm");
    test_wait_until(paused->is_paused);
    return paused;
}

static void an_answer_is_the_same_in_a_crowd_that_overfills_the_cache(void **state) {
    static const hg_precision precisions[] = {HG_PRECISION_F32, HG_PRECISION_W8, HG_PRECISION_W4};
    enum { CROWD = 9 };
    rig *self = *state;
    self->options.registry.max_cache_bytes = SMALL_CACHE_BYTES;
    for (size_t p = 0; p < HG_COUNT(precisions); p++) {
        self->options.registry.pins.precision = precisions[p];
        start_decoder(self);
        text_call *crowd[CROWD];
        start_paused(self, 1, 1);
        for (int i = 0; i < CROWD; i++) crowd[i] = text_submit(rig_prepare_text(self, i % 3, 5 + 7 * i, 70), "llm");
        rig_release(self);
        for (int i = 0; i < CROWD; i++) text_finish(crowd[i]);
        assert_in_range(crowd[0]->call->request.row.batch_size, 3, CROWD);
        for (int i = 0; i < CROWD; i++) {
            text_call *alone = generate(self, i % 3, 5 + 7 * i, 70);
            assert_memory_equal(alone->ids, crowd[i]->ids, sizeof alone->ids);
            assert_memory_equal(alone->logprobs, crowd[i]->logprobs, sizeof alone->logprobs);
        }
        rig_stop(self);
    }
}

static void a_row_counts_tokens_and_keeps_the_phases_apart(void **state) {
    rig *self = *state;
    start_decoder(self);
    const hg_ledger_row *first = &generate(self, 1, 100, 1)->call->request.row;
    assert_true(first->has_tokens && first->energy_uj > 0);
    assert_memory_equal(((int64_t[]){first->tokens_in, first->tokens_out, first->tokens_cached, first->decode_uj}),
                        ((int64_t[]){100, 1, 0, 0}), 4 * sizeof(int64_t));
    const hg_ledger_row *again = &generate(self, 1, 100, 9)->call->request.row;
    assert_int_equal(again->tokens_cached, 96);
    assert_int_equal(again->tokens_out, 9);
    assert_in_range(again->decode_uj, 1, again->energy_uj - 1);
    assert_string_equal(again->plan, "cpu-f32");

    text_call *stranger = rig_prepare_text(self, 1, 100, 1);
    stranger->call->request.cache_scope = "another key";
    assert_int_equal(text_finish(text_submit(stranger, "llm"))->call->request.row.tokens_cached, 0);
}

static void a_cancelled_request_stops_within_a_step_and_leaves_its_pages(void **state) {
    rig *self = *state;
    self->options.registry.max_cache_bytes = SMALL_CACHE_BYTES;
    start_decoder(self);
    size_t room = rig_model(self, "llm")->cache_tokens;
    assert_in_range(room, 100, TEST_CONTEXT - 1);
    text_call *running = start_paused(self, 60, room - 4),
              *waiting = text_submit(rig_prepare_text(self, 1, 9, 9), "llm");
    assert_true(hg_service_cancel(self->service, &waiting->call->request));
    assert_false(hg_service_cancel(self->service, &running->call->request));
    rig_release(self);
    call_wait(running->call);
    assert_int_equal(running->call->request.job.status, HG_BUSY);
    assert_int_equal(running->call->request.row.tokens_out, 60);
    generate(self, 2, room - 1, 1);
    assert_int_equal(waiting->count + waiting->call->computed_count, 0);
}

/* The errand is far ahead after its first slice, so it ends only if the stream leaves it the CPU. */
static void a_stream_waits_out_a_lack_of_memory_while_others_run(void **state) {
    rig *self = *state;
    start_decoder(self);
    text_call *stream = start_paused(self, 2, 200);
    test_errand *other = errand_submit(rig_prepare_errand(self, 1, 3), "other", 1);
    hg_error err;
    size_t rest_bytes = self->budget.limit_bytes - hg_memory_used_bytes(&self->budget);
    expect_ok(hg_memory_reserve(&self->budget, rest_bytes, &err), &err);
    rig_release(self);
    call_wait(other->call);
    assert_int_equal(stream->call->computed_count, 0);
    hg_memory_release(&self->budget, rest_bytes);
    text_finish(stream);
    assert_memory_equal(generate(self, 99, 4, 200)->logprobs, stream->logprobs, sizeof stream->logprobs);
}

static void tensors_are_served_between_a_stream_s_steps(void **state) {
    rig *self = *state;
    test_checkpoint_write("llm", &(test_checkpoint){0});
    rig_write_model("net.onnx", 64);
    rig_start(self, "llm net.onnx");
    text_call *stream = start_paused(self, 5, 50);
    stream->pause_at = 7;
    call *tensors = rig_submit(self, "net", "FP32[1,64]{1}");
    rig_release(self);
    expect_answer(tensors, "cpu");
    rig_release(self);
    text_finish(stream);
}

static void the_folder_gives_end_tokens_and_defaults(void **state) {
    rig *self = *state;
    test_checkpoint_write("llm", &(test_checkpoint){0});
    scratch_write("llm", "generation_config.json",
                  "\xef\xbb\xbf{\"eos_token_id\": [7, 9, 7, 99999],\r\n \"top_k\": 20, \"top_p\": null,"
                  " \"temperature\": 0.5, \"repetition_penalty\": 1.25}");
    scratch_write(
        "llm", "tokenizer_config.json",
        "{\"eos_token\": {\"content\": \"<|im_end|>\"}, \"model_max_length\": 1000000000000000019884624838656}");
    rig_start(self, "llm");
    const hg_text_model *text = rig_model(self, "llm")->text;
    assert_int_equal(text->end_token_count, 3);
    assert_memory_equal(text->end_tokens, ((int32_t[]){7, 9, TEST_TURN_END}), 3 * sizeof(int32_t));
    assert_true(text->sampling.temperature == 0.5f && text->sampling.top_k == 20 && text->sampling.top_p == 1 &&
                text->sampling.repetition_penalty == 1.25f);
    assert_int_equal(text->context_tokens, TEST_CONTEXT);
    rig_stop(self);

    hg_error err;
    scratch_write("llm", "generation_config.json", "{\"top_p\": 7}");
    expect_error(rig_try_start(self, "llm", &err), HG_INVALID, &err, "no model loaded");
    expect_logged(self, "generation_config.json: top_p is not a number from 0 to 1");
}

static void a_model_that_cannot_fit_is_told_the_precision_that_would(void **state) {
    rig *self = *state;
    test_checkpoint_write(
        "llm", &(test_checkpoint){.type = HG_BF16,
                                  .config = "{'hidden_size': 256, 'intermediate_size': 512, 'num_hidden_layers': 16}"});
    static const struct {
        size_t mib;
        const char *advice;
    } cases[] = {{3, "no --precision would make it fit"},
                 {8, "would fit with --precision w4"},
                 {14, "would fit with --precision w8"}};
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        hg_error err;
        self->budget.limit_bytes = cases[i].mib << 20;
        expect_error(rig_try_start(self, "llm", &err), HG_INVALID, &err, "no model loaded");
        expect_logged(self, cases[i].advice);
    }
    self->options.registry.pins.precision = HG_PRECISION_W8;
    rig_start(self, "llm");
    generate(self, 1, 20, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        rig_test(an_answer_is_the_same_in_a_crowd_that_overfills_the_cache),
        rig_test(a_row_counts_tokens_and_keeps_the_phases_apart),
        rig_test(a_cancelled_request_stops_within_a_step_and_leaves_its_pages),
        rig_test(a_stream_waits_out_a_lack_of_memory_while_others_run),
        rig_test(tensors_are_served_between_a_stream_s_steps),
        rig_test(the_folder_gives_end_tokens_and_defaults),
        rig_test(a_model_that_cannot_fit_is_told_the_precision_that_would),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

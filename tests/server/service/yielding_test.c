/* Runs that pause for another tenant's, or end early. Each answer is compared with the one that it gets alone. */
#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "tests/models/speech/recording.h"
#include "tests/server/http/client.h"
#include "tests/server/service/sharing_rig.h"
#include "tests/server/service/text_rig.h"
#include "tests/store/query.h"
#include "tests/support/checkpoint_writer.h"

/* Room for one long sequence of the test checkpoint, but not for two. */
enum { SMALL_CACHE_BYTES = 120 << 10, HELD_US = 50000 };

static void start(rig *self, const char *models) {
    rig_slice_finely(self);
    rig_write_model("chain.onnx", 64);
    test_checkpoint_write("llm", &(test_checkpoint){0});
    test_checkpoint_write("encoder", &(test_checkpoint){.architecture = "BertModel"});
    rig_start(self, models);
}

/* The whole of `urgent` runs in the first pause of `heavy`. */
static void interrupt(rig *self, call *heavy, call *urgent, const char *model) {
    call_start_and_hold(call_sign(heavy, "heavy", 1), model);
    call_submit(call_make_urgent(urgent), model);
    const int64_t charged_uj = heavy->charged_uj;
    rig_release(self);
    call_wait(urgent);
    assert_int_equal(heavy->charged_uj, charged_uj);
    hg_service_reclaim_memory(self->service);
    usleep(HELD_US);
    rig_release(self);
    call_wait(heavy);
    const hg_ledger_row *row = &heavy->request.row;
    expect_ok(heavy->request.job.status, &heavy->request.job.error);
    expect_ok(urgent->request.job.status, &urgent->request.job.error);
    assert_true(heavy->charged_uj > charged_uj && heavy->charged_uj == row->energy_uj);
    assert_in_range(row->shares[0].busy_ns, 1, hg_now_ns() - heavy->request.started_ns - HELD_US * 1000);
    assert_true(row->queue_us >= HELD_US);
}

static void tensors_pause_and_the_books_balance(void **state) {
    rig *self = *state;
    start(self, "chain.onnx");
    call *heavy = rig_prepare(self, "FP32[50,64]{3}"), *urgent = rig_prepare(self, "FP32[50,64]{5}");
    interrupt(self, heavy, urgent, "chain");
    expect_answer(heavy, "cpu-f32");
    expect_answer(urgent, "cpu-f32");
    assert_true(call_record(heavy, 200) && call_record(urgent, 200));
    rig_stop(self);
    expect_rows("ledger.db",
                "SELECT sum(settled), sum(energy_uj) = (SELECT sum(requests_uj) FROM balance),"
                " (SELECT sum(meter_uj - requests_uj - idle_uj - server_uj - other_uj) FROM balance) FROM requests",
                "2|1|0");
}

static void expect_text_as_alone(rig *self, const text_call *text) {
    text_call *alone = rig_prepare_text(self, (int)text->sequence.sampling.seed, text->sequence.prompt_count,
                                        text->sequence.max_tokens);
    alone->call->request.cache_scope = alone->call->request.row.id;
    text_finish(text_submit(alone, "llm"));
    assert_memory_equal(alone->ids, text->ids, sizeof alone->ids);
    assert_memory_equal(alone->logprobs, text->logprobs, sizeof alone->logprobs);
}

static void a_prefill_pauses_for_the_same_decoder_and_the_same_prompt(void **state) {
    rig *self = *state;
    self->options.limits.max_batch = 1;
    start(self, "llm");
    text_call *heavy = rig_prepare_text(self, 1, 100, 5), *urgent = rig_prepare_text(self, 1, 40, 9);
    interrupt(self, heavy->call, urgent->call, "llm");
    expect_text_as_alone(self, heavy);
    expect_text_as_alone(self, urgent);
}

typedef struct {
    call *call;
    hg_passage passage;
    float vector[TEST_WIDTH];
} embedding;

static call *prepare_embedding(rig *self, embedding *made, size_t count) {
    static const int32_t tokens[64] = {5, 4, 3, 2, 1};
    *made = (embedding){rig_prepare(self, "0"), .passage = {tokens, NULL, count, made->vector}};
    made->call->request.passages = &made->passage;
    made->call->request.passage_count = 1;
    return made->call;
}

static void an_embedding_step_pauses(void **state) {
    rig *self = *state;
    start(self, "encoder");
    embedding made[2], alone;
    interrupt(self, prepare_embedding(self, &made[0], 64), prepare_embedding(self, &made[1], 7), "encoder");
    for (int i = 0; i < 2; i++) {
        call_wait(call_submit(prepare_embedding(self, &alone, made[i].passage.count), "encoder"));
        assert_memory_equal(alone.vector, made[i].vector, sizeof alone.vector);
    }
}

static call *prepare_speech(rig *self, recording *tape, int seed) {
    const hg_transcription asked = {.temperature = 1, .seed = seed, .wants_words = true};
    recording_open(tape, rig_model(self, "ear")->speech, 0.9 - 0.2 * seed, SOUND_BURSTS, asked);
    call *made = rig_prepare(self, "0");
    made->request.transcription = &tape->transcription;
    return made;
}

static void expect_speech_as_alone(rig *self, recording *tape, int seed) {
    recording alone;
    call_wait(call_submit(prepare_speech(self, &alone, seed), "ear"));
    assert_true(*alone.told);
    assert_string_equal(tape->told, alone.told);
    recording_close(&alone);
    recording_close(tape);
}

static void start_listening(rig *self) {
    assert_int_equal(mkdir("ear", 0700), 0);
    recording_write_model("ear");
    start(self, "ear chain.onnx");
}

static void an_encoder_of_speech_pauses(void **state) {
    rig *self = *state;
    start_listening(self);
    recording tapes[2];
    interrupt(self, prepare_speech(self, &tapes[0], 0), prepare_speech(self, &tapes[1], 1), "ear");
    for (int i = 0; i < 2; i++) expect_speech_as_alone(self, &tapes[i], i);
}

static void a_window_s_slot_is_taken_from_the_heaviest(void **state) {
    rig *self = *state;
    self->options.limits.max_batch = 1;
    start_listening(self);
    recording tapes[2];
    call *heavy = call_start_and_hold(prepare_speech(self, &tapes[0], 0), "ear");
    call *urgent = call_submit(call_make_urgent(prepare_speech(self, &tapes[1], 1)), "ear");
    rig_release(self);
    call_wait(urgent);
    assert_int_equal(heavy->computed_count, 0);
    rig_release(self);
    call_wait(heavy);
    for (int i = 0; i < 2; i++) expect_speech_as_alone(self, &tapes[i], i);
}

static void pages_are_taken_from_the_heaviest(void **state) {
    rig *self = *state;
    self->options.registry.max_cache_bytes = SMALL_CACHE_BYTES;
    start(self, "llm");
    const size_t room = rig_model(self, "llm")->cache_tokens;
    text_call *heavy = rig_prepare_text(self, 1, room - 12, 10), *urgent = rig_prepare_text(self, 2, 30, 20);
    heavy->pause_at = 1;
    text_submit(heavy, "llm");
    test_wait_until(heavy->is_paused);
    call_submit(call_make_urgent(urgent->call), "llm");
    rig_release(self);
    text_finish(urgent);
    assert_int_equal(heavy->count, 1);
    rig_release(self);
    expect_text_as_alone(self, text_finish(heavy));
    expect_text_as_alone(self, urgent);
}

static void a_run_that_nobody_wants_ends_at_its_next_step(void **state) {
    rig *self = *state;
    start(self, "chain.onnx llm");
    text_call *text = rig_prepare_text(self, 1, 200, 5);
    call *calls[] = {rig_prepare(self, "FP32[50,64]{3}"), text->call};
    for (int i = 0; i < 2; i++) {
        call_start_and_hold(calls[i], i ? "llm" : "chain");
        assert_false(hg_service_cancel(self->service, &calls[i]->request));
        rig_release(self);
        expect_busy(calls[i], "the caller left");
    }
    assert_int_equal(text->count, 0);
    expect_text_as_alone(self, text_finish(text_submit(rig_prepare_text(self, 1, 200, 5), "llm")));
}

static void a_batch_goes_on_for_those_who_stay(void **state) {
    rig *self = *state;
    start(self, "chain.onnx");
    rig_hold_worker(self, "chain");
    call *leaves = call_hold_when_charged(rig_prepare(self, "FP32[2,64]{4}"));
    call_submit(leaves, "chain");
    call *stays = rig_submit(self, "chain", "FP32[2,64]{5}");
    rig_release(self);
    test_wait_until(leaves->charged_uj);
    assert_false(hg_service_cancel(self->service, &leaves->request));
    rig_release(self);
    expect_answer(stays, "cpu");
    assert_int_equal(stays->request.row.batch_size, 2);
}

/* The errand is owed for ever, so only the cancelling gives the others the CPU. */
static void a_paused_run_and_a_stream_that_sits_out_need_no_share_to_end(void **state) {
    rig *self = *state;
    start(self, "chain.onnx llm");
    text_call *stream = rig_prepare_text(self, 1, 5, 200);
    stream->pause_at = 1;
    call_submit(call_sign(stream->call, "slight", 1e-12), "llm");
    test_wait_until(stream->is_paused);
    call *paused = call_submit(call_hold_when_charged(rig_prepare(self, "FP32[50,64]{3}")), "chain");
    rig_release(self);
    test_wait_until(paused->charged_uj);
    test_errand *endless = errand_submit(rig_prepare_errand(self, 0, -1), "owed", 1e15);
    rig_release(self);
    test_wait_until(endless->done_count > 2);
    call *calls[] = {paused, stream->call, endless->call};
    for (size_t i = 0; i < HG_COUNT(calls); i++)
        if (!hg_service_cancel(self->service, &calls[i]->request)) expect_busy(calls[i], "the caller left");
    assert_int_equal(stream->count, 1);
}

/* More tenants than there are workers, on two threads, with a cache that cannot hold them all. */
static void a_crowd_that_comes_and_goes_changes_no_answer(void **state) {
    enum { CROWD = 96 };
    static const char *const names[] = {"a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k"};
    rig *self = *state;
    self->threads = 2;
    self->options.limits.max_batch = 4;
    self->options.registry.max_cache_bytes = SMALL_CACHE_BYTES;
    start(self, "chain.onnx llm");
    unsigned short seed[3] = {7};
    call *calls[CROWD];
    text_call *texts[CROWD] = {0};
    for (int i = 0; i < CROWD; i++) {
        if (i % 2) texts[i] = rig_prepare_text(self, i % 5, 3 + nrand48(seed) % 70, 6);
        calls[i] = call_sign(texts[i] ? texts[i]->call : rig_prepare(self, "FP32[600,64]{2}"),
                             names[i % HG_COUNT(names)], 1 + i % HG_COUNT(names) % 3);
        calls[i]->request.keeps_apart = i % 7 == 0;
        if (i % 9 == 4) calls[i]->request.deadline_ns = hg_now_ns() + nrand48(seed) % 3000000;
        if (rig_try_submit(calls[i], texts[i] ? "llm" : "chain", &(hg_error){""}) != HG_OK) calls[i] = NULL;
        if (i % 9 == 8 && hg_service_cancel(self->service, &calls[i - 3]->request)) calls[i - 3] = NULL;
        if (i % 8 == 0) hg_service_reclaim_memory(self->service);
    }
    for (int i = 0; i < CROWD; i++) {
        if (!calls[i]) continue;
        call_wait(calls[i]);
        if (calls[i]->request.job.status == HG_BUSY && (i % 9 == 4 || i % 9 == 5))
            expect_busy(calls[i], i % 9 == 4 ? "has expired" : "the caller left");
        else if (texts[i])
            expect_text_as_alone(self, text_finish(texts[i]));
        else
            expect_answer(calls[i], "cpu-f32");
        assert_true(call_record(calls[i], 200));
    }
}

int main(void) {
    unsetenv("HELMGEMM_CUDA_MODULE");
    /* Before a rig replaces stderr: the C++ runtime that comes with it keeps that stream until the program ends. */
    dlopen(getenv("HELMGEMM_MEDIA_MODULE"), RTLD_LAZY);
    const struct CMUnitTest tests[] = {
        rig_test(tensors_pause_and_the_books_balance),
        rig_test(a_prefill_pauses_for_the_same_decoder_and_the_same_prompt),
        rig_test(an_embedding_step_pauses),
        rig_test(an_encoder_of_speech_pauses),
        rig_test(a_window_s_slot_is_taken_from_the_heaviest),
        rig_test(pages_are_taken_from_the_heaviest),
        rig_test(a_run_that_nobody_wants_ends_at_its_next_step),
        rig_test(a_batch_goes_on_for_those_who_stay),
        rig_test(a_paused_run_and_a_stream_that_sits_out_need_no_share_to_end),
        rig_test(a_crowd_that_comes_and_goes_changes_no_answer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "tests/server/service/text_rig.h"

#include "tests/check.h"

static bool note_token(hg_sequence *sequence, const hg_token_event *event) {
    text_call *self = sequence->context;
    self->ids[self->count] = event->id;
    self->logprobs[self->count++] = event->logprob;
    if (self->count != self->pause_at) return true;
    self->is_paused = true;
    sem_wait(&self->call->owner->gate);
    return true;
}

text_call *rig_prepare_text(rig *self, int theme, size_t prompt_count, size_t max_tokens) {
    hg_error err;
    call *plain = rig_prepare(self, "0");
    text_call *text = hg_arena_array(&plain->request.arena, 1, sizeof *text, &err);
    expect_ok(text ? HG_OK : HG_NO_MEMORY, &err);
    unsigned short state[3] = {theme, 1, 2};
    for (size_t i = 0; i < prompt_count; i++) text->prompt[i] = (int32_t)(nrand48(state) % 256);
    text->call = plain;
    text->sequence = (hg_sequence){.prompt = text->prompt,
                                   .prompt_count = prompt_count,
                                   .max_tokens = max_tokens,
                                   .sampling = {.temperature = 1, .top_p = 1, .repetition_penalty = 1, .seed = theme},
                                   .ignores_end = true,
                                   .wants_logprobs = true,
                                   .on_token = note_token,
                                   .context = text};
    plain->request.sequences = &text->sequence;
    plain->request.sequence_count = 1;
    return text;
}

text_call *text_submit(text_call *prepared, const char *model) {
    hg_error err;
    expect_ok(rig_try_submit(prepared->call, model, &err), &err);
    return prepared;
}

text_call *text_finish(text_call *submitted) {
    const hg_job *job = &submitted->call->request.job;
    call_wait(submitted->call);
    expect_ok(job->status, &job->error);
    assert_int_equal(submitted->count, submitted->sequence.max_tokens);
    return submitted;
}

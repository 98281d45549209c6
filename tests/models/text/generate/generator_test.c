/* Whatever the generator does with its pages, each sequence must get what a plain loop over the model gives. */
#include "models/text/generate/generator.h"
#include "models/text/generate/sampler.h"
#include "tests/check.h"
#include "tests/models/text/generate/toy.h"

enum { MAX_LENGTH = TOY_MAX_LENGTH, MAX_SEQUENCES = 3, PAGE_BYTES = 1 << 20, BUDGET_BYTES = 320 * PAGE_BYTES };

static const hg_text_model toy_text = {.kind = HG_SEQUENCES_DECODER,
                                       .token_count = TOY_TOKENS,
                                       .context_tokens = MAX_LENGTH,
                                       .logit_count = TOY_TOKENS,
                                       .drawable_count = TOY_TOKENS,
                                       .end_tokens = {TOY_END},
                                       .end_token_count = 1};

typedef struct {
    int32_t ids[MAX_LENGTH];
    float logprobs[MAX_LENGTH];
    size_t count, finish_count;
} transcript;

typedef struct {
    const hg_engine *engine;
    hg_text_job job;
    hg_sequence sequences[MAX_SEQUENCES];
    transcript heard[MAX_SEQUENCES];
    int32_t prompt[MAX_LENGTH];
} request;

typedef struct {
    hg_engine engine;
    hg_memory_budget budget;
    hg_generator *generator;
} rig;

static bool note_token(hg_sequence *sequence, const hg_token_event *event) {
    transcript *heard = sequence->context;
    heard->ids[heard->count] = event->id;
    heard->logprobs[heard->count++] = event->logprob;
    return true;
}

static void note_finish(hg_sequence *sequence) { ((transcript *)sequence->context)->finish_count++; }

/* Prompts of one `theme` are prefixes of each other. */
static request *request_create(rig *r, size_t count, int theme, size_t prompt_count, size_t max_tokens) {
    request *q = calloc(1, sizeof *q);
    assert_non_null(q);
    unsigned short state[3] = {theme, 1, 2};
    for (size_t i = 0; i < prompt_count; i++) q->prompt[i] = (int32_t)(nrand48(state) % TOY_END);
    q->engine = &r->engine;
    q->job = (hg_text_job){.sequences = q->sequences, .count = count, .budget = &r->budget};
    for (size_t i = 0; i < count; i++)
        q->sequences[i] =
            (hg_sequence){.prompt = q->prompt,
                          .prompt_count = prompt_count,
                          .max_tokens = max_tokens,
                          .sampling = {.temperature = 1, .top_p = 1, .repetition_penalty = 1, .seed = lrand48()},
                          .ignores_end = true,
                          .wants_logprobs = true,
                          .on_token = note_token,
                          .on_finish = note_finish,
                          .context = &q->heard[i]};
    return q;
}

static void rig_init_phased(rig *r, hg_generator_limits limits, bool has_phases) {
    static hg_placement anywhere;
    hg_error err;
    *r = (rig){
        .engine = {.plan.decode_layers = has_phases ? &anywhere : NULL, .budget = &r->budget, .page_bytes = PAGE_BYTES},
        .budget.limit_bytes = BUDGET_BYTES};
    expect_ok(hg_generator_create(&r->engine, &toy_text, limits, &r->budget, &r->generator, &err), &err);
}

static void rig_init(rig *r, hg_generator_limits limits) { rig_init_phased(r, limits, false); }

static void rig_fini(rig *r) {
    hg_generator_trim(r->generator);
    assert_int_equal(r->engine.page_count, 0);
    hg_generator_destroy(r->generator);
    assert_int_equal(hg_memory_used_bytes(&r->budget), 0);
}

static hg_status step(rig *r) {
    hg_forward_result run;
    hg_error err;
    return hg_generator_step(r->generator, &run, &err);
}

static bool is_done(const request *q) { return q->job.finished_count == q->job.count; }

static void let_go(rig *r, request *q) {
    assert_int_equal(q->job.status, HG_OK);
    hg_generator_remove(r->generator, &q->job);
    hg_text_job_fini(&q->job);
}

static void run_alone(rig *r, request *q) {
    hg_generator_add(r->generator, &q->job);
    while (!is_done(q)) assert_int_equal(step(r), HG_OK);
    let_go(r, q);
}

static void expect_plain_answer(const hg_engine *engine, const hg_sequence *sequence) {
    hg_arena arena = {0};
    hg_sampler sampler;
    hg_error err;
    expect_ok(hg_sampler_init(&sampler, TOY_TOKENS, &arena, &err), &err);
    const transcript *heard = sequence->context;
    int32_t tokens[MAX_LENGTH];
    memcpy(tokens, sequence->prompt, sequence->prompt_count * sizeof *tokens);
    size_t told = 0, at = sequence->scores_prompt ? 1 : sequence->prompt_count;
    bool has_ended = false;
    for (; at < sequence->prompt_count + sequence->max_tokens && !has_ended; at++, told++) {
        float logits[TOY_TOKENS];
        toy_logits(tokens, at, logits);
        if (at >= sequence->prompt_count)
            tokens[at] = hg_sampler_draw(&sampler, &sequence->sampling, at - sequence->prompt_count, logits);
        hg_token_event event = {.id = tokens[at]};
        hg_sampler_score(&sampler, logits, &event, NULL);
        tokens[at] = toy_key(engine, tokens[at], at < sequence->prompt_count ? HG_PHASE_PREFILL : HG_PHASE_DECODE);
        assert_int_equal(heard->ids[told], event.id);
        assert_true(heard->logprobs[told] == event.logprob);
        has_ended = event.id == TOY_END && !sequence->ignores_end;
    }
    assert_int_equal(heard->count, told);
    assert_int_equal(heard->finish_count, 1);
    assert_int_equal(sequence->generated_count, at - sequence->prompt_count);
    assert_int_equal(sequence->finish, has_ended ? HG_FINISH_END_TOKEN : HG_FINISH_LENGTH);
    hg_arena_fini(&arena);
}

static void check_and_free(request *q) {
    for (size_t i = 0; i < q->job.count; i++) expect_plain_answer(q->engine, &q->sequences[i]);
    free(q);
}

static request *random_request(rig *r, size_t room) {
    size_t prompt_count = 1 + lrand48() % room;
    request *q = request_create(r, 1 + lrand48() % MAX_SEQUENCES, (int)(lrand48() % 3), prompt_count,
                                lrand48() % 8 ? lrand48() % (room - prompt_count + 1) : 0);
    for (size_t i = 0; i < q->job.count; i++) {
        q->sequences[i].scores_prompt = lrand48() % 5 == 0;
        q->sequences[i].ignores_end = lrand48() % 2;
    }
    return q;
}

static void run_crowd(rig *r, size_t room) {
    enum { SEATS = 6, REQUESTS = 20 };
    request *seats[SEATS] = {0};
    for (int started = 0, ended = 0, steps = 0; ended < REQUESTS; steps++) {
        assert_true(steps < 100000);
        request **seat = &seats[lrand48() % SEATS];
        if (!*seat && started < REQUESTS) {
            hg_generator_add(r->generator, &(*seat = random_request(r, room))->job);
            started++;
        } else if (*seat && (is_done(*seat) || lrand48() % 200 == 0)) {
            let_go(r, *seat);
            if (is_done(*seat))
                check_and_free(*seat);
            else
                free(*seat);
            *seat = NULL;
            ended++;
        }
        if (lrand48() % 30 == 0)
            r->budget.limit_bytes = lrand48() % 2 ? BUDGET_BYTES : (21 + lrand48() % 10) * PAGE_BYTES;
        if (lrand48() % 100 == 0) hg_generator_trim(r->generator);
        hg_status status = step(r);
        bool is_short = r->engine.affordable_tokens || r->budget.limit_bytes < BUDGET_BYTES;
        assert_true(status == HG_OK || (status == HG_NO_MEMORY && is_short));
    }
}

static void crowds_in_small_caches_change_no_answer(void **state) {
    (void)state;
    srand48(3);
    for (int trial = 0; trial < 60; trial++) {
        rig r;
        size_t pages = 1 + lrand48() % 20;
        rig_init_phased(&r, (hg_generator_limits){pages, 1 + lrand48() % 8, 2 + lrand48() % 70}, trial % 5 < 2);
        if (trial % 3 == 1) pages = r.engine.affordable_pages = 1 + lrand48() % pages;
        if (trial % 4 == 1) r.engine.affordable_tokens = 1 + lrand48() % 9;
        run_crowd(&r, hg_min(pages, 7) * HG_PAGE_TOKENS);
        rig_fini(&r);
    }
}

/* The second prompt is the first one and its answer, as in a chat. */
static void decoded_keys_never_stand_in_for_a_prompt(void **state) {
    (void)state;
    rig r;
    rig_init_phased(&r, (hg_generator_limits){60, 4, 64}, true);
    request *first = request_create(&r, 1, 1, 20, 40), *second = request_create(&r, 1, 1, 60, 4);
    run_alone(&r, first);
    memcpy(second->prompt + 20, first->heard[0].ids, 40 * sizeof *second->prompt);
    r.engine.computed_tokens = 0;
    run_alone(&r, second);
    assert_int_equal(r.engine.computed_tokens, 60 - HG_PAGE_TOKENS + 3);
    check_and_free(first);
    check_and_free(second);
    rig_fini(&r);
}

/* Three texts of 20 pages each have memory for 65, of which replies come to take 40, or each step 30. */
static void the_cache_gives_way_to_replies_and_activations(void **state) {
    (void)state;
    for (int has_replies = 0; has_replies < 2; has_replies++) {
        rig r;
        hg_error err;
        rig_init(&r, (hg_generator_limits){60, 4, 64});
        size_t taken_bytes = (size_t)255 * PAGE_BYTES;
        expect_ok(hg_memory_reserve(&r.budget, taken_bytes, &err), &err);
        r.engine.activation_bytes = has_replies ? 0 : 30 * PAGE_BYTES;
        request *q = request_create(&r, 3, 1, 10, 310);
        hg_generator_add(r.generator, &q->job);
        for (int steps = 0; !is_done(q); steps++) {
            assert_in_range(steps, 0, 2000);
            step(&r);
            if (!has_replies || steps < 200 || steps >= 240) continue;
            expect_ok(hg_memory_reserve(&r.budget, PAGE_BYTES, &err), &err);
            taken_bytes += PAGE_BYTES;
        }
        let_go(&r, q);
        check_and_free(q);
        hg_memory_release(&r.budget, taken_bytes);
        rig_fini(&r);
    }
}

static size_t cached_for(rig *r, const char *scope, int theme, size_t prompt_count) {
    request *q = request_create(r, 1, theme, prompt_count, 1);
    q->job.scope = scope;
    size_t before = r->engine.computed_tokens;
    run_alone(r, q);
    size_t cached = q->sequences[0].cached_count;
    assert_int_equal(r->engine.computed_tokens - before, prompt_count - cached);
    check_and_free(q);
    return cached;
}

static void prompts_are_reused_inside_their_scope_only(void **state) {
    (void)state;
    rig r;
    rig_init(&r, (hg_generator_limits){64, 4, 64});
    assert_int_equal(cached_for(&r, "ann", 1, 100), 0);
    assert_int_equal(cached_for(&r, "ann", 1, 100), 96);
    assert_int_equal(cached_for(&r, "ann", 1, 96), 80);
    assert_int_equal(cached_for(&r, "ann", 2, 100), 0);
    assert_int_equal(cached_for(&r, "bob", 1, 100), 0);
    assert_int_equal(cached_for(&r, NULL, 1, 100), 0);
    assert_int_equal(cached_for(&r, "", 1, 100), 0);
    rig_fini(&r);
}

static void choices_compute_their_prompt_once_and_run_together(void **state) {
    (void)state;
    rig r;
    rig_init(&r, (hg_generator_limits){64, 4, 256});
    request *q = request_create(&r, 3, 1, 98, 10);
    run_alone(&r, q);
    assert_int_equal(r.engine.computed_tokens, 96 + 3 * (2 + 9));
    assert_int_equal(r.engine.most_pieces, 3);
    check_and_free(q);
    rig_fini(&r);
}

static void the_cache_grows_only_for_prompts_that_come_again(void **state) {
    (void)state;
    rig r;
    rig_init(&r, (hg_generator_limits){TOY_PAGES, 4, 256});
    for (int theme = 0; theme < 40; theme++) cached_for(&r, NULL, 100 + theme, 161);
    assert_in_range(r.engine.most_pages, 64, 80);
    size_t cached = 0;
    for (int round = 0; round < 4; round++) {
        cached = 0;
        for (int theme = 0; theme < 20; theme++) cached += cached_for(&r, NULL, theme, 161);
    }
    assert_int_equal(cached, 20 * 160);
    rig_fini(&r);
}

static void a_long_prompt_does_not_stop_a_stream(void **state) {
    (void)state;
    rig r;
    rig_init(&r, (hg_generator_limits){128, 4, 64});
    request *stream = request_create(&r, 1, 1, 5, 100), *bulk = request_create(&r, 1, 2, 1000, 1);
    hg_generator_add(r.generator, &stream->job);
    hg_generator_add(r.generator, &bulk->job);
    for (size_t steps = 1; !is_done(bulk); steps++) {
        assert_int_equal(step(&r), HG_OK);
        assert_int_equal(stream->heard[0].count, steps);
        assert_int_equal(stream->job.step_new_tokens, steps > 1);
        assert_in_range(bulk->job.step_prompt_tokens, 1, steps > 1 ? 32 : 64);
    }
    let_go(&r, stream);
    let_go(&r, bulk);
    assert_int_equal(stream->sequences[0].finish, HG_FINISH_CANCELLED);
    free(stream);
    check_and_free(bulk);
    rig_fini(&r);
}

static void another_generator_goes_on_after_a_fault(void **state) {
    (void)state;
    rig card, cpu;
    rig_init(&card, (hg_generator_limits){32, 2, 64});
    rig_init(&cpu, (hg_generator_limits){32, 2, 64});
    request *q = request_create(&card, 3, 1, 40, 30);
    hg_generator_add(card.generator, &q->job);
    for (int i = 0; i < 10; i++) assert_int_equal(step(&card), HG_OK);
    card.engine.is_broken = true;
    assert_int_equal(step(&card), HG_DEVICE);
    hg_generator_remove(card.generator, &q->job);
    run_alone(&cpu, q);
    check_and_free(q);
    rig_fini(&card);
    rig_fini(&cpu);
}

static void end_tokens_wait_for_the_grammar_and_the_least_length(void **state) {
    (void)state;
    rig r;
    rig_init(&r, (hg_generator_limits){32, 4, 64});
    request *q = request_create(&r, 3, 1, 4, 30);
    const hg_grammar five = {5};
    const hg_token_value eager_to_end = {TOY_END, 100};
    for (size_t i = 0; i < 3; i++) {
        q->sequences[i].ignores_end = false;
        q->sequences[i].sampling.biases = &eager_to_end;
        q->sequences[i].sampling.bias_count = 1;
        q->sequences[i].grammar = i == 1 ? NULL : &five;
        q->sequences[i].min_tokens = i ? 7 : 0;
    }
    run_alone(&r, q);
    static const size_t lengths[] = {6, 8, 5};
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(q->sequences[i].finish, HG_FINISH_END_TOKEN);
        assert_int_equal(q->heard[i].count, lengths[i]);
        assert_int_equal(q->heard[i].ids[lengths[i] - 1] == TOY_END, i < 2);
    }
    free(q);
    rig_fini(&r);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(crowds_in_small_caches_change_no_answer),
        cmocka_unit_test(decoded_keys_never_stand_in_for_a_prompt),
        cmocka_unit_test(the_cache_gives_way_to_replies_and_activations),
        cmocka_unit_test(prompts_are_reused_inside_their_scope_only),
        cmocka_unit_test(choices_compute_their_prompt_once_and_run_together),
        cmocka_unit_test(the_cache_grows_only_for_prompts_that_come_again),
        cmocka_unit_test(a_long_prompt_does_not_stop_a_stream),
        cmocka_unit_test(another_generator_goes_on_after_a_fault),
        cmocka_unit_test(end_tokens_wait_for_the_grammar_and_the_least_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

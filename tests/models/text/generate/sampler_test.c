/* The sampler against the textbook way: sort, cut, and count. */
#include <math.h>

#include "models/text/generate/sampler.h"
#include "tests/check.h"

enum { MAX_LOGITS = 700 };

typedef struct {
    hg_arena arena;
    hg_sampler sampler;
    float logits[MAX_LOGITS];
    size_t count;
} row;

static void row_init(row *r, size_t count, double spread) {
    hg_error err;
    *r = (row){.count = count};
    expect_ok(hg_sampler_init(&r->sampler, count, &r->arena, &err), &err);
    for (size_t i = 0; i < count; i++) r->logits[i] = (float)(spread * (drand48() + drand48() + drand48()));
}

static int likelier_first(const void *a, const void *b) {
    const hg_token_value *x = a, *y = b;
    return x->value == y->value ? x->id - y->id : x->value < y->value ? 1 : -1;
}

static void sort_row(const row *r, hg_token_value *sorted) {
    for (size_t i = 0; i < r->count; i++) sorted[i] = (hg_token_value){(int32_t)i, r->logits[i]};
    qsort(sorted, r->count, sizeof *sorted, likelier_first);
}

static void expected_chances(const row *r, const hg_sampling *sampling, double *chances) {
    hg_token_value sorted[MAX_LOGITS];
    double weights[MAX_LOGITS], total = 0, sum = 0;
    sort_row(r, sorted);
    size_t kept = sampling->top_k ? (size_t)hg_min(sampling->top_k, (int64_t)r->count) : r->count, nucleus = 0;
    for (size_t i = 0; i < kept; i++)
        total += weights[i] = exp(((double)sorted[i].value - sorted[0].value) / sampling->temperature);
    for (; nucleus < kept && (!nucleus || sum < sampling->top_p * total) && weights[nucleus] >= sampling->min_p;
         nucleus++)
        sum += weights[nucleus];
    memset(chances, 0, r->count * sizeof *chances);
    for (size_t i = 0; i < nucleus; i++) chances[sorted[i].id] = weights[i] / sum;
}

static void draws_follow_the_cut_distribution(void **state) {
    (void)state;
    enum { DRAWS = 1500 };
    static const int32_t top_ks[] = {0, 1, 3, 10, 50, 1000};
    static const float top_ps[] = {1, 0.95f, 0.5f, 0}, min_ps[] = {0, 0, 0.1f, 1};
    srand48(1);
    for (int trial = 0; trial < 40; trial++) {
        row r;
        row_init(&r, 1 + lrand48() % MAX_LOGITS, 1 + 6 * drand48());
        hg_sampling sampling = {.temperature = 0.3f + (float)drand48(),
                                .top_k = top_ks[lrand48() % 6],
                                .top_p = top_ps[lrand48() % 4],
                                .min_p = min_ps[lrand48() % 4],
                                .seed = trial};
        double chances[MAX_LOGITS];
        int counts[MAX_LOGITS] = {0};
        expected_chances(&r, &sampling, chances);
        for (size_t place = 0; place < DRAWS; place++)
            counts[hg_sampler_draw(&r.sampler, &sampling, place, r.logits)]++;
        for (size_t id = 0; id < r.count; id++) {
            double mean = chances[id] * DRAWS;
            if (chances[id] == 0 ? counts[id] > 0 : fabs(counts[id] - mean) > 5 * sqrt(mean) + 3)
                fail_msg("trial %d: token %zu came %d times, not about %g", trial, id, counts[id], mean);
        }
        hg_arena_fini(&r.arena);
    }
}

static void greedy_takes_the_first_of_the_largest(void **state) {
    (void)state;
    row r;
    row_init(&r, 100, 1);
    hg_sampling greedy = {.top_p = 1}, warm = {.temperature = 1, .top_p = 1},
                frozen = {.temperature = 1e-30f, .top_p = 1};
    r.logits[70] = r.logits[98] = 9;
    assert_int_equal(hg_sampler_draw(&r.sampler, &greedy, 0, r.logits), 70);
    r.logits[99] = 10;
    assert_int_equal(hg_sampler_draw(&r.sampler, &frozen, 0, r.logits), 99);
    r.logits[5] = INFINITY;
    assert_int_equal(hg_sampler_draw(&r.sampler, &warm, 0, r.logits), 5);
    for (size_t at = 0; at < r.count; at++) {
        for (size_t i = 0; i < r.count; i++) r.logits[i] = -INFINITY;
        assert_int_equal(hg_sampler_draw(&r.sampler, &warm, 0, r.logits), -1);
        r.logits[at] = -1e30f;
        assert_int_equal(hg_sampler_draw(&r.sampler, &warm, at, r.logits), at);
        r.logits[(at + 37) % r.count] = NAN;
        assert_int_equal(hg_sampler_draw(&r.sampler, &greedy, 0, r.logits), -1);
    }
    hg_arena_fini(&r.arena);
}

/* Repetition as transformers has it, and the other two by OpenAI's formula. */
static void penalties_count_the_right_tokens(void **state) {
    (void)state;
    row r;
    row_init(&r, 5, 0);
    const int32_t tokens[] = {0, 1, 0, 9, /* generated: */ 2, 1, 2, 2};
    hg_sampling sampling = {.repetition_penalty = 2,
                            .frequency_penalty = 0.25f,
                            .presence_penalty = 1,
                            .biases = &(hg_token_value){4, -3},
                            .bias_count = 1};
    for (int again = 0; again < 2; again++) {
        float logits[] = {8, -4, 6, 5, 1};
        hg_sampler_adjust(&r.sampler, &sampling, tokens, 4, HG_COUNT(tokens), logits);
        assert_memory_equal(logits, ((float[]){4, -9.25f, 1.25f, 5, -2}), sizeof logits);
    }
    hg_arena_fini(&r.arena);
}

static void scores_are_the_log_softmax(void **state) {
    (void)state;
    srand48(2);
    for (int trial = 0; trial < 200; trial++) {
        row r;
        row_init(&r, 1 + lrand48() % (trial % 2 ? 30 : MAX_LOGITS), 10);
        for (size_t i = 0; i < r.count; i += 2) r.logits[i] = roundf(r.logits[i]);
        double total = 0;
        for (size_t i = 0; i < r.count; i++) total += exp((double)r.logits[i]);
        hg_token_value sorted[MAX_LOGITS], top[HG_MAX_TOP_LOGPROBS];
        sort_row(&r, sorted);
        int wanted = trial % (HG_MAX_TOP_LOGPROBS + 1);
        hg_token_event event = {.id = (int32_t)(drand48() * (double)r.count), .top_count = wanted};
        hg_sampler_score(&r.sampler, r.logits, &event, top);
        assert_float_equal(event.logprob, r.logits[event.id] - log(total), 1e-5);
        assert_int_equal(event.top_count, hg_min(wanted, (int64_t)r.count));
        for (int i = 0; i < event.top_count; i++) {
            assert_int_equal(top[i].id, sorted[i].id);
            assert_float_equal(top[i].value, sorted[i].value - log(total), 1e-5);
        }
        hg_arena_fini(&r.arena);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_the_cut_distribution),
        cmocka_unit_test(greedy_takes_the_first_of_the_largest),
        cmocka_unit_test(penalties_count_the_right_tokens),
        cmocka_unit_test(scores_are_the_log_softmax),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

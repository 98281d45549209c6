/* The memory budget, and arenas that are charged to it. */
#include <pthread.h>
#include <stdbool.h>

#include "base/arena.h"
#include "tests/check.h"

enum { MIB = 1 << 20 };

static void budget_is_exact_and_says_what_is_left(void **state) {
    (void)state;
    hg_error err;
    hg_memory_budget budget = {.limit_bytes = 8 * MIB};
    expect_ok(hg_memory_reserve(&budget, 6 * MIB, &err), &err);
    expect_error(hg_memory_reserve(&budget, 3 * MIB, &err), HG_NO_MEMORY, &err,
                 "needs 3.0 MiB, but 2.0 MiB of the 8 MiB memory budget are free");
    expect_error(hg_memory_reserve(&budget, SIZE_MAX, &err), HG_NO_MEMORY, &err, "needs");
    expect_ok(hg_memory_reserve(&budget, 2 * MIB, &err), &err);
    expect_error(hg_memory_reserve(&budget, 1, &err), HG_NO_MEMORY, &err, "budget");
    hg_memory_release(&budget, 5 * MIB);
    assert_int_equal(hg_memory_used_bytes(&budget), 3 * MIB);
}

static void no_budget_is_no_limit(void **state) {
    (void)state;
    hg_error err;
    expect_ok(hg_memory_reserve(NULL, SIZE_MAX, &err), &err);
    hg_memory_release(NULL, SIZE_MAX);
    assert_int_equal(hg_memory_used_bytes(NULL), 0);
}

typedef struct {
    hg_memory_budget *budget;
    size_t won_bytes;
} racer;

static void *reserve_until_refused(void *argument) {
    racer *self = argument;
    hg_error err;
    while (hg_memory_reserve(self->budget, 3, &err) == HG_OK) self->won_bytes += 3;
    return NULL;
}

static void racing_threads_share_out_the_budget_once(void **state) {
    (void)state;
    hg_memory_budget budget = {.limit_bytes = 3000001};
    racer racers[4];
    pthread_t threads[HG_COUNT(racers)];
    for (size_t i = 0; i < HG_COUNT(racers); i++) {
        racers[i] = (racer){.budget = &budget};
        assert_int_equal(pthread_create(&threads[i], NULL, reserve_until_refused, &racers[i]), 0);
    }
    size_t won_bytes = 0;
    for (size_t i = 0; i < HG_COUNT(racers); i++) {
        pthread_join(threads[i], NULL);
        won_bytes += racers[i].won_bytes;
    }
    assert_int_equal(won_bytes, 3000000);
    assert_int_equal(hg_memory_used_bytes(&budget), 3000000);
}

static bool is_filled(const unsigned char *data, size_t bytes, unsigned char value) {
    for (size_t i = 0; i < bytes; i++)
        if (data[i] != value) return false;
    return true;
}

static void allocations_are_zeroed_aligned_and_apart(void **state) {
    (void)state;
    hg_error err;
    hg_memory_budget budget = {.limit_bytes = 64 * MIB};
    hg_arena arena = {.budget = &budget};
    unsigned seed = 1;
    for (int round = 0; round < 2; round++) { /* the second meets the first one's dirty memory */
        unsigned char *pieces[250];
        size_t sizes[HG_COUNT(pieces)], asked_bytes = 0;
        for (size_t i = 0; i < HG_COUNT(pieces); i++) {
            sizes[i] = rand_r(&seed) % (1u << i % 19);
            pieces[i] = hg_arena_array(&arena, sizes[i], 1, &err);
            assert_non_null(pieces[i]);
            assert_int_equal((uintptr_t)pieces[i] % 16, 0);
            assert_true(is_filled(pieces[i], sizes[i], 0));
            memset(pieces[i], (int)i + 1, sizes[i]);
            asked_bytes += sizes[i];
        }
        for (size_t i = 0; i < HG_COUNT(pieces); i++) assert_true(is_filled(pieces[i], sizes[i], i + 1));
        assert_in_range(hg_memory_used_bytes(&budget), asked_bytes, 2 * asked_bytes);
        hg_arena_fini(&arena);
        assert_int_equal(hg_memory_used_bytes(&budget), 0);
    }
}

static void a_refused_allocation_charges_nothing(void **state) {
    (void)state;
    hg_error err;
    hg_memory_budget budget = {.limit_bytes = MIB};
    hg_arena arena = {.budget = &budget};
    assert_null(hg_arena_bytes(&arena, MIB + 1, &err));
    assert_non_null(strstr(err.text, "memory budget"));
    assert_null(hg_arena_array(&arena, SIZE_MAX / 8 + 2, 8, &err)); /* wraps to 8 bytes */
    assert_non_null(strstr(err.text, "more than any memory holds"));
    assert_null(hg_arena_bytes(&arena, SIZE_MAX - 3, &err)); /* wraps when rounded up */
    assert_int_equal(hg_memory_used_bytes(&budget), 0);
    assert_non_null(hg_arena_bytes(&arena, MIB, &err));
    hg_arena_fini(&arena);
}

static void text_is_copied_and_terminated(void **state) {
    (void)state;
    hg_error err;
    hg_arena arena = {0};
    assert_string_equal(hg_arena_text(&arena, "conv3.weight", 5, &err), "conv3");
    assert_string_equal(hg_arena_text(&arena, NULL, 0, &err), "");
    hg_arena_fini(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(budget_is_exact_and_says_what_is_left),
        cmocka_unit_test(no_budget_is_no_limit),
        cmocka_unit_test(racing_threads_share_out_the_budget_once),
        cmocka_unit_test(allocations_are_zeroed_aligned_and_apart),
        cmocka_unit_test(a_refused_allocation_charges_nothing),
        cmocka_unit_test(text_is_copied_and_terminated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

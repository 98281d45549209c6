/* The BLAS drop-in, against plain loops on small whole numbers, whose sums are exact. */
#include <math.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/clients/blas_rig.h"

static void what_blas_does_not_read_may_be_nan_or_null(void **state) {
    const test_text url = test_url(*state);
    const char *const servers[] = {SOCKET, url.text, ""};
    for (size_t i = 0; i < HG_COUNT(servers); i++) {
        const drop_in blas = load_drop_in(*state, servers[i], SETTINGS("HELMGEMM_BLAS_LOG", "0"));
        const int64_t rows = count_rows(*state);
        const double a[] = {1, 2, NAN, 3, 4, NAN}, b[] = {5, 6, 7, 8};
        double c[] = {NAN, NAN, -1, NAN, NAN, -1};
        blas.dgemm(COLUMN_MAJOR, TRANSPOSE, NO_TRANSPOSE, 2, 2, 2, 1, a, 3, b, 2, 0, c, 3);
        assert_memory_equal(c, ((double[]){17, 39, -1, 23, 53, -1}), sizeof c);
        blas.dgemm(COLUMN_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, 2, 2, 2, 0, NULL, 2, NULL, 2, 2, c, 3);
        blas.dgemm(ROW_MAJOR, NO_TRANSPOSE, TRANSPOSE, 2, 2, 0, INFINITY, NULL, 1, NULL, 1, -1, c, 3);
        blas.dgemm(ROW_MAJOR, NO_TRANSPOSE, TRANSPOSE, 0, 2, 2, 1, NULL, 2, NULL, 2, 0, NULL, 3);
        assert_memory_equal(c, ((double[]){-34, -78, -1, -46, -106, -1}), sizeof c);
        blas.dgemm(ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, 1, 1, 3, 1, a, 3, b, 1, 0, c, 1);
        assert_true(isnan(c[0]));
        assert_int_equal(count_rows(*state) - rows, *servers[i] ? 5 : 0);

        const int kept = begin_capture();
        blas.dgemm(ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, 1, 2, 2, 1, a, 2, b, 1, 0, c + 1, 2);
        assert_string_equal(end_capture(kept).text, "helmgemm-blas: argument 11 of cblas_dgemm has an illegal value\n");
        assert_true(c[1] == -78);
    }
}

static void the_threshold_is_the_harmonic_mean_of_the_sizes(void **state) {
    matrices *x = create_matrices(*state);
    const drop_in blas =
        load_drop_in(*state, SOCKET, SETTINGS("HELMGEMM_BLAS_THRESHOLD", "12", "HELMGEMM_BLAS_LOG", ""));
    const int64_t rows = count_rows(*state);
    assert_true(multiply(&blas, x, 11, 12, 12, 0) == 0 && multiply(&blas, x, 4, SIDE, SIDE, 0) == 0);
    assert_int_equal(count_rows(*state), rows);
    assert_true(multiply(&blas, x, 12, 12, 12, 0) == 0 && multiply(&blas, x, 5, SIDE, SIDE, 0) == 0);
    assert_int_equal(count_rows(*state), rows + 2);
}

static void operands_are_known_by_all_their_content_and_not_by_address(void **state) {
    const test_text url = test_url(*state);
    for (int is_http = 0; is_http < 2; is_http++) {
        matrices *x = create_matrices(*state), *moved = create_matrices(*state);
        const drop_in blas = load_drop_in(*state, is_http ? url.text : SOCKET, NULL);
        for (int i = is_http; i < 2; i++) expect_product(&blas, x, "sent and sent");
        expect_product(&blas, x, "sent and kept");
        expect_product(&blas, x, "sent and named");
        moved->b[SIDE] = 99; /* in the padding */
        expect_product(&blas, moved, "sent and named");
        for (int i = 0; i < 3; i++) {
            x->b[(SIDE - 1) * (SIDE + PADDING) + SIDE - 1 - i]++;
            expect_product(&blas, x, "sent and sent");
        }
        expect_product(&blas, x, "sent and kept");
        expect_product(&blas, x, "sent and named");
    }
}

enum { THREADS = 4, CALLS = 20, CHILDREN = 3 };

typedef struct {
    const drop_in *blas;
    matrices *x;
    double error;
} worker;

static void *work(void *context) {
    worker *self = context;
    for (int i = 0; i < CALLS; i++) self->error += multiply(self->blas, self->x, 9 + i, 30, 20, 0);
    return NULL;
}

static void threads_and_children_each_get_their_own_answers(void **state) {
    const test_text url = test_url(*state);
    for (int is_http = 0; is_http < 2; is_http++) {
        const drop_in blas = load_drop_in(*state, is_http ? url.text : SOCKET, SETTINGS("HELMGEMM_BLAS_LOG", ""));
        const int64_t rows = count_rows(*state);
        worker workers[THREADS + 1];
        pthread_t threads[THREADS];
        for (int i = 0; i <= THREADS; i++) {
            workers[i] = (worker){&blas, create_matrices(*state), 0};
            fill(workers[i].x->a, 10 + i);
        }
        work(&workers[THREADS]);
#ifdef HG_SANITIZE
        const bool forks_first = true; /* its allocator's locks do not survive a fork among threads */
#else
        const bool forks_first = is_http;
#endif
        for (int i = 0; i < THREADS && !forks_first; i++) pthread_create(&threads[i], NULL, work, &workers[i]);
        pid_t children[CHILDREN];
        for (int i = 0; i < CHILDREN; i++)
            if ((children[i] = fork()) == 0) _exit(work(&workers[THREADS]) || workers[THREADS].error != 0);
        for (int i = 0; i < THREADS && forks_first; i++) pthread_create(&threads[i], NULL, work, &workers[i]);
        for (int i = 0, ending; i < CHILDREN; i++) assert_true(waitpid(children[i], &ending, 0) > 0 && ending == 0);
        for (int i = 0; i < THREADS; i++) assert_true(pthread_join(threads[i], NULL) == 0 && workers[i].error == 0);
        assert_int_equal(count_rows(*state) - rows, (1 + THREADS + CHILDREN) * CALLS);
    }
}

typedef struct {
    drop_in blas;
    atomic_bool is_over;
} spinner;

static bool squares(const drop_in *blas) {
    double three = 3, nine = 0;
    blas->dgemm(ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, 1, 1, 1, 1, &three, 1, &three, 1, 0, &nine, 1);
    return nine == 9;
}

static void *spin(void *context) {
    spinner *self = context;
    while (!self->is_over) squares(&self->blas);
    return NULL;
}

/* In a program with no BLAS, each call asks the loader whether one has come. */
static void a_fork_never_lands_in_the_search_for_the_programs_blas(void **state) {
    spinner other = {load_drop_in(*state, "", NULL), false};
    assert_true(squares(&other.blas));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, spin, &other), 0);
    int ending = 0;
    for (int i = 0; i < 100 && ending == 0; i++) {
        const pid_t child = fork();
        if (child == 0) alarm(60), _exit(!squares(&other.blas));
        waitpid(child, &ending, 0);
    }
    other.is_over = true;
    pthread_join(thread, NULL);
    assert_int_equal(ending, 0);
}

static void a_child_forked_during_an_http_call_keeps_out_of_libcurl(void **state) {
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    assert_true(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 && listen(listener, 1) == 0 &&
                getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0);
    const test_text url = test_url(&(test_program){.port = ntohs(address.sin_port)});
    const drop_in blas = load_drop_in(*state, url.text, NULL);
    worker caller = {&blas, create_matrices(*state), 0};
    pthread_t thread;
    const int kept = begin_capture();
    pthread_create(&thread, NULL, work, &caller);
    const int peer = accept(listener, NULL, NULL);
    close(listener);
    const pid_t child = fork();
    if (child == 0) _exit(multiply(&blas, caller.x, 4, 4, 4, 0) != 0);
    int ending = -1;
    waitpid(child, &ending, 0);
    close(peer);
    pthread_join(thread, NULL);
    assert_non_null(strstr(end_capture(kept).text, "4x4x4: local: not tried, in a child"));
    assert_true(ending == 0 && caller.error == 0);
}

static void a_mistake_in_the_settings_is_said_once(void **state) {
    matrices *x = create_matrices(*state);
    const char *const mistakes[][3] = {
        {"HELMGEMM_KEY", "wrong", "(status 401). Calls stay in this program"},
        {"HELMGEMM_BUDGET", "lavish", "HELMGEMM_BUDGET is 'lavish'"},
        {"HELMGEMM_BLAS_THRESHOLD", "-1", "HELMGEMM_BLAS_THRESHOLD is '-1'"},
        {"HELMGEMM_SERVER", "unix:absent.sock", ""},
    };
    for (size_t i = 0; i < HG_COUNT(mistakes); i++) {
        const drop_in blas =
            load_drop_in(*state, SOCKET, SETTINGS(mistakes[i][0], mistakes[i][1], "HELMGEMM_BLAS_LOG", ""));
        expect_product(&blas, x, mistakes[i][2]);
        expect_product(&blas, x, "");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_blas_does_not_read_may_be_nan_or_null),
        cmocka_unit_test(the_threshold_is_the_harmonic_mean_of_the_sizes),
        cmocka_unit_test(operands_are_known_by_all_their_content_and_not_by_address),
        cmocka_unit_test(threads_and_children_each_get_their_own_answers),
        cmocka_unit_test(a_fork_never_lands_in_the_search_for_the_programs_blas),
        cmocka_unit_test(a_child_forked_during_an_http_call_keeps_out_of_libcurl),
        cmocka_unit_test(a_mistake_in_the_settings_is_said_once),
    };
    return cmocka_run_group_tests(tests, start_for_drop_in, test_program_destroy);
}

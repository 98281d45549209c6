/* A far server, and a folder for the near one. */
#pragma once

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "tests/server/end_to_end/program.h"

typedef struct {
    test_program *near, *far;
    char url[64];
} pair;

static inline int pair_create(void **state) {
    pair *self = *state = calloc(1, sizeof *self);
    return !self || test_program_create((void **)&self->near) || test_program_create((void **)&self->far) ? -1 : 0;
}

static inline int pair_destroy(void **state) {
    pair *self = *state;
    const int result = test_program_destroy((void **)&self->near) | test_program_destroy((void **)&self->far);
    free(self);
    return result;
}

#define PAIR_TEST(name) cmocka_unit_test_setup_teardown(name, pair_create, pair_destroy)

/* With one more flag, or NULL. A later start takes the first one's port too. */
static inline void start_far(pair *self, const char *flag) {
    char listen[sizeof self->url + 16] = "--lend";
    if (*self->url) snprintf(listen, sizeof listen, "--listen=%s", self->url + strlen("http://"));
    self->far->port = 0;
    test_program_start(self->far, (const char *[]){"--lend", "--threads=1", listen, flag, NULL});
    if (!*self->url) snprintf(self->url, sizeof self->url, "http://127.0.0.1:%d", self->far->port);
}

static inline void kill_far(pair *self) {
    assert_int_equal(kill(self->far->pid, SIGKILL), 0);
    waitpid(self->far->pid, NULL, 0);
    self->far->pid = 0;
}

static inline int64_t far_calls(const pair *self, const char *route, int status) {
    return test_program_query(self->far, "SELECT count(*) FROM requests WHERE route = '/api/remote/%s' AND status = %d",
                              route, status);
}

/* A blocking HTTP client for servers that a test started on the loopback address. It sends exactly what it is given.
 * Whatever goes wrong, a minute's silence included, fails the test. */
#pragma once

#include <stdbool.h>

#include "base/arena.h"

typedef struct {
    int status;
    char *head; /* terminated, as is `body` */
    char *body;
    size_t body_bytes;
    hg_arena *arena;
} test_reply;

/* The port of "HOST:PORT". */
int test_port(const char *address);
int test_connect(int port);
void test_connect_socket(int socket, int port);
void test_send(int socket, const char *format, ...) HG_PRINTF(2, 3);
void test_send_bytes(int socket, const void *data, size_t bytes);
/* Closes with a reset, which the server sees at once. */
void test_reset(int socket);

test_reply test_receive(hg_arena *arena, int socket);
/* The next chunk of a body, terminated; the last is empty. */
char *test_receive_chunk(hg_arena *arena, int socket);
/* All that remain, as the reply's body. */
void test_receive_chunks(test_reply *reply, int socket);
/* For HEAD and 100 Continue. */
test_reply test_receive_head(hg_arena *arena, int socket);
/* The header's value, or NULL. */
const char *test_header(const test_reply *reply, const char *name);
bool test_has_input(int socket, int wait_ms);

void expect_reply(test_reply reply, int status, const char *words);
/* Expects the server to close without another byte, and closes too. */
void expect_closed(int socket);

/* Waits, for a minute at most, until the condition holds. */
#define test_wait_until(condition)                                                                                     \
    for (int tries_ = 0; !(condition);) test_pause(++tries_, #condition)
void test_pause(int tries, const char *condition);

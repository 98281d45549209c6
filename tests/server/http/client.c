#include "tests/server/http/client.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/check.h"
#include "tests/support/format.h"

enum { PATIENCE_S = 60, HEAD_BYTES = 4096 };

static void *allocate(hg_arena *arena, size_t bytes) {
    hg_error err;
    void *block = hg_arena_array(arena, bytes, 1, &err);
    expect_ok(block ? HG_OK : HG_NO_MEMORY, &err);
    return block;
}

int test_port(const char *address) { return (int)strtol(strrchr(address, ':') + 1, NULL, 10); }

void test_connect_socket(int socket, int port) {
    const struct timeval patience = {.tv_sec = PATIENCE_S};
    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    const struct sockaddr_in address = {AF_INET, htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    assert_return_code(connect(socket, (const struct sockaddr *)&address, sizeof address), errno);
}

int test_connect(int port) {
    int client = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    test_connect_socket(client, port);
    return client;
}

void test_send_bytes(int socket, const void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t sent = TEMP_FAILURE_RETRY(send(socket, (const char *)data + done, bytes - done, MSG_NOSIGNAL));
        assert_return_code(sent, errno);
        done += sent;
    }
}

void test_send(int socket, const char *format, ...) {
    va_list args;
    va_start(args, format);
    char *text = test_format(format, args);
    va_end(args);
    test_send_bytes(socket, text, strlen(text));
    free(text);
}

void test_reset(int socket) {
    setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    close(socket);
}

static void receive_exactly(int socket, char *to, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t received = TEMP_FAILURE_RETRY(recv(socket, to + done, bytes - done, 0));
        if (received <= 0) fail_msg("the reply stopped short: %s", received ? strerror(errno) : "connection closed");
        done += received;
    }
}

test_reply test_receive_head(hg_arena *arena, int socket) {
    test_reply reply = {.head = allocate(arena, HEAD_BYTES), .body = "", .arena = arena};
    for (size_t bytes = 0; bytes < 4 || strcmp(reply.head + bytes - 4, "\r\n\r\n") != 0; bytes++) {
        assert_true(bytes + 1 < HEAD_BYTES);
        receive_exactly(socket, reply.head + bytes, 1);
    }
    assert_memory_equal(reply.head, "HTTP/1.1 ", strlen("HTTP/1.1 "));
    reply.status = (int)strtol(strchr(reply.head, ' '), NULL, 10);
    return reply;
}

char *test_receive_chunk(hg_arena *arena, int socket) {
    char line[24] = "", *end;
    for (size_t bytes = 0; !strchr(line, '\n'); bytes++) {
        assert_true(bytes + 1 < sizeof line);
        receive_exactly(socket, line + bytes, 1);
    }
    const size_t bytes = strtoull(line, &end, 16);
    assert_true(end > line);
    assert_string_equal(end, "\r\n");
    char *chunk = allocate(arena, bytes + sizeof "\r\n");
    receive_exactly(socket, chunk, bytes + strlen("\r\n"));
    assert_string_equal(chunk + bytes, "\r\n");
    chunk[bytes] = '\0';
    return chunk;
}

void test_receive_chunks(test_reply *reply, int socket) {
    char *whole;
    FILE *file = open_memstream(&whole, &reply->body_bytes);
    for (const char *chunk; *(chunk = test_receive_chunk(reply->arena, socket));) fputs(chunk, file);
    fclose(file);
    reply->body = memcpy(allocate(reply->arena, reply->body_bytes + 1), whole, reply->body_bytes);
    free(whole);
}

test_reply test_receive(hg_arena *arena, int socket) {
    test_reply reply = test_receive_head(arena, socket);
    if (test_header(&reply, "Transfer-Encoding")) {
        test_receive_chunks(&reply, socket);
        return reply;
    }
    const char *length = test_header(&reply, "Content-Length");
    assert_non_null(length);
    reply.body_bytes = length ? strtoull(length, NULL, 10) : 0;
    reply.body = allocate(arena, reply.body_bytes + 1);
    receive_exactly(socket, reply.body, reply.body_bytes);
    return reply;
}

const char *test_header(const test_reply *reply, const char *name) {
    char key[128];
    size_t key_bytes = snprintf(key, sizeof key, "\r\n%s: ", name);
    const char *found = strcasestr(reply->head, key);
    if (!found) return NULL;
    size_t bytes = strcspn(found + key_bytes, "\r");
    return memcpy(allocate(reply->arena, bytes + 1), found + key_bytes, bytes);
}

bool test_has_input(int socket, int wait_ms) { return poll(&(struct pollfd){socket, POLLIN, 0}, 1, wait_ms) > 0; }

void expect_reply(test_reply reply, int status, const char *words) {
    if (reply.status != status || !strstr(reply.body, words))
        fail_msg("expected %d with '%s', but got %d: %.600s", status, words, reply.status, reply.body);
}

void expect_closed(int socket) {
    char byte;
    ssize_t received = TEMP_FAILURE_RETRY(recv(socket, &byte, 1, 0));
    assert_true(received == 0 || (received < 0 && errno == ECONNRESET));
    close(socket);
}

void test_pause(int tries, const char *condition) {
    if (tries > PATIENCE_S * 500) fail_msg("waited in vain for %s", condition);
    usleep(2000);
}

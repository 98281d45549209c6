/* TLS, Unix sockets, and several listeners at once. OpenSSL's client checks the server's certificate. */
#include <errno.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/server/http/site.h"
#include "tests/support/files.h"

#define WORDS "GET /words/a/b HTTP/1.1\r\n\r\n"
#define CERTIFICATE "certificate.pem"
#define KEY "key.pem"
#define SOCKET_PATH "http.sock"

static void write_certificate(const char *certificate_path, const char *key_path) {
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
    X509 *certificate = X509_new();
    X509_gmtime_adj(X509_getm_notBefore(certificate), -3600);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 3600);
    X509_NAME *name = X509_get_subject_name(certificate);
    X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, (const unsigned char *)"localhost", -1, -1, 0);
    X509_set_issuer_name(certificate, name);
    X509_set_pubkey(certificate, key);
    assert_true(X509_sign(certificate, key, NULL));
    BIO *certificate_file = BIO_new_file(certificate_path, "w"), *key_file = BIO_new_file(key_path, "w");
    assert_true(PEM_write_bio_X509(certificate_file, certificate));
    assert_true(PEM_write_bio_PrivateKey(key_file, key, NULL, NULL, 0, NULL, NULL));
    BIO_free(certificate_file);
    BIO_free(key_file);
    X509_free(certificate);
    EVP_PKEY_free(key);
}

static void give_certificate(test_site *site) {
    write_certificate(CERTIFICATE, KEY);
    site->options.certificate_path = CERTIFICATE;
    site->options.key_path = KEY;
}

/* The test speaks plain HTTP on `socket`, and a thread carries it over TLS. */
typedef struct {
    int socket, carrier_socket;
    SSL *tls;
    pthread_t carrier;
} tunnel;

static void *carry(void *context) {
    tunnel *self = context;
    char bytes[20000];
    struct pollfd ends[] = {{self->carrier_socket, POLLIN, 0}, {SSL_get_fd(self->tls), POLLIN, 0}};
    for (bool is_open = true; is_open && poll(ends, 2, -1) > 0;) {
        if (ends[0].revents) {
            const ssize_t count = recv(self->carrier_socket, bytes, sizeof bytes, 0);
            is_open = count > 0 && SSL_write(self->tls, bytes, (int)count) == count;
        } else {
            const int count = SSL_read(self->tls, bytes, sizeof bytes);
            is_open = count > 0 ? send(self->carrier_socket, bytes, count, 0) == count
                                : SSL_get_error(self->tls, count) == SSL_ERROR_WANT_READ;
        }
    }
    close(self->carrier_socket);
    close(SSL_get_fd(self->tls));
    SSL_free(self->tls);
    return NULL;
}

static void open_tunnel(tunnel *self, test_site *site, const char *trusted_path) {
    SSL_CTX *settings = SSL_CTX_new(TLS_client_method());
    SSL_CTX_set_verify(settings, SSL_VERIFY_PEER, NULL);
    SSL_CTX_clear_mode(settings, SSL_MODE_AUTO_RETRY); /* a session ticket is no reason to wait for data */
    assert_true(SSL_CTX_load_verify_file(settings, trusted_path));
    self->tls = SSL_new(settings);
    SSL_CTX_free(settings);
    SSL_set_fd(self->tls, test_site_connect(site));
    assert_int_equal(SSL_connect(self->tls), 1);
    int pair[2];
    assert_return_code(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), errno);
    self->socket = pair[0];
    self->carrier_socket = pair[1];
    assert_int_equal(pthread_create(&self->carrier, NULL, carry, self), 0);
}

static void close_tunnel(tunnel *self) {
    close(self->socket);
    pthread_join(self->carrier, NULL);
}

static void expect_echo(test_site *site, int socket, size_t bytes) {
    char *sent = malloc(bytes);
    for (size_t i = 0; i < bytes; i++) sent[i] = (char)(i * i % 251);
    test_send(socket, "POST /echo HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: %zu\r\n\r\n", bytes);
    assert_int_equal(test_receive_head(&site->arena, socket).status, 100);
    test_send_bytes(socket, sent, bytes);
    const test_reply reply = test_receive(&site->arena, socket);
    assert_int_equal(reply.body_bytes, bytes);
    assert_memory_equal(reply.body, sent, bytes);
    free(sent);
}

static void tls_carries_bodies_of_any_size(void **state) {
    test_site *site = *state;
    give_certificate(site);
    tunnel client;
    open_tunnel(&client, site, CERTIFICATE);
    assert_memory_equal(hg_http_address(site->server, 0), "https://", strlen("https://"));
    const size_t sizes[] = {1, 16383, 16384, 16385, 12 << 20};
    for (size_t i = 0; i < HG_COUNT(sizes); i++) expect_echo(site, client.socket, sizes[i]);
    assert_int_equal(test_site_ask(site, client.socket, "GET /zeros/9000001 HTTP/1.1\r\n\r\n").body_bytes, 9000001);
    close_tunnel(&client);
}

/* Records end in the middle of requests, so some input is held inside TLS while the socket has none. */
static void tls_answers_a_long_pipeline(void **state) {
    enum { COUNT = 1200 };
    test_site *site = *state;
    give_certificate(site);
    tunnel client;
    open_tunnel(&client, site, CERTIFICATE);
    char *requests = malloc(COUNT * strlen(WORDS) + 1), *end = requests;
    for (int i = 0; i < COUNT; i++) end = stpcpy(end, WORDS);
    test_send_bytes(client.socket, requests, end - requests);
    free(requests);
    for (int i = 0; i < COUNT; i++) expect_reply(test_receive(&site->arena, client.socket), 200, "a|b|");
    close_tunnel(&client);
}

static void tls_streams_and_notices_a_caller_that_left(void **state) {
    test_site *site = *state;
    give_certificate(site);
    tunnel client;
    open_tunnel(&client, site, CERTIFICATE);
    test_send(client.socket, "GET /stream HTTP/1.1\r\n\r\n");
    test_wait_until(site->held);
    hg_http_stream(site->held, "data: 1\n\n", strlen("data: 1\n\n"));
    assert_int_equal(test_receive_head(&site->arena, client.socket).status, 200);
    assert_string_equal(test_receive_chunk(&site->arena, client.socket), "data: 1\n\n");
    close_tunnel(&client);
    test_wait_until(site->hang_ups == 1);
    hg_http_end_stream(site->held);
}

static void plain_http_is_for_the_ports_that_say_so(void **state) {
    test_site *site = *state;
    give_certificate(site);
    site->options.listen[1] = "http://127.0.0.1:0";
    int mistaken = test_site_connect(site), plain = test_connect(test_port(hg_http_address(site->server, 1)));
    expect_reply(test_site_ask(site, mistaken, WORDS), 400, "use https://\"}");
    expect_closed(mistaken);
    expect_reply(test_site_ask(site, plain, WORDS), 200, "a|b|");
    close(plain);
    assert_null(hg_http_address(site->server, 2));
}

static void a_reload_takes_a_new_certificate_but_no_bad_one(void **state) {
    test_site *site = *state;
    give_certificate(site);
    tunnel early, middle, late;
    open_tunnel(&early, site, CERTIFICATE);
    hg_error err;
    write_certificate("next.pem", KEY);
    expect_error(hg_http_reload(site->server, &err), HG_INVALID, &err, "key.pem as the certificate's PEM key");
    open_tunnel(&middle, site, CERTIFICATE);
    assert_return_code(rename("next.pem", CERTIFICATE), errno);
    expect_ok(hg_http_reload(site->server, &err), &err);
    open_tunnel(&late, site, CERTIFICATE);
    tunnel *all[] = {&early, &middle, &late};
    for (size_t i = 0; i < HG_COUNT(all); i++) {
        expect_reply(test_site_ask(site, all[i]->socket, WORDS), 200, "a|b|");
        close_tunnel(all[i]);
    }
}

static void unusable_certificates_are_explained(void **state) {
    const test_site *site = *state;
    write_certificate(CERTIFICATE, KEY);
    const char *cases[][4] = {
        {"127.0.0.1:0", "absent.pem", KEY, "No such file"},
        {"127.0.0.1:0", KEY, KEY, "key.pem as a PEM certificate"},
        {"127.0.0.1:0", CERTIFICATE, NULL, "PEM key"},
        {"127.0.0.1:0", NULL, KEY, "needs its certificate"},
        {"https://127.0.0.1:0", NULL, NULL, "needs a certificate"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        hg_http_options options = site->options;
        options.listen[0] = cases[i][0];
        options.certificate_path = cases[i][1];
        options.key_path = cases[i][2];
        hg_http_server *server;
        hg_error err;
        expect_error(hg_http_create(&options, &server, &err), HG_INVALID, &err, cases[i][3]);
    }
}

static const struct sockaddr_un socket_address = {AF_UNIX, SOCKET_PATH};

static int connect_by_path(void) {
    int client = socket(AF_UNIX, SOCK_STREAM, 0);
    assert_return_code(connect(client, (const struct sockaddr *)&socket_address, sizeof socket_address), errno);
    return client;
}

static void a_unix_socket_serves_like_a_port(void **state) {
    test_site *site = *state;
    give_certificate(site);
    site->options.listen[1] = "unix:" SOCKET_PATH;
    site->options.max_body_bytes = 4 << 20;
    test_site_start(site);
    assert_false(hg_http_is_public(site->server));
    int client = connect_by_path();
    expect_echo(site, client, 3 << 20);
    test_send(client, "GET /hold HTTP/1.1\r\n\r\n");
    test_wait_until(site->held);
    close(client);
    test_wait_until(site->hang_ups == 1);

    static const char too_much[5 << 20];
    test_send(client = connect_by_path(), "POST /echo HTTP/1.1\r\nContent-Length: %zu\r\n\r\n", sizeof too_much);
    test_send_bytes(client, too_much, sizeof too_much);
    expect_reply(test_receive(&site->arena, client), 413, "limit");
    close(client);
    hg_http_drain(site->server);
    assert_int_equal(access(SOCKET_PATH, F_OK), -1);
}

static void only_an_abandoned_socket_is_replaced(void **state) {
    test_site *site = *state;
    site->options.listen[1] = "unix:" SOCKET_PATH;
    hg_http_server *second;
    hg_error err;
    test_file_write(SOCKET_PATH, "precious", strlen("precious"));
    expect_error(hg_http_create(&site->options, &second, &err), HG_IO, &err, "in use");
    assert_return_code(unlink(SOCKET_PATH), errno);

    int abandoned = socket(AF_UNIX, SOCK_STREAM, 0);
    assert_return_code(bind(abandoned, (const struct sockaddr *)&socket_address, sizeof socket_address), errno);
    close(abandoned);
    test_site_start(site);
    expect_error(hg_http_create(&site->options, &second, &err), HG_IO, &err, "in use");
    int client = connect_by_path();
    expect_reply(test_site_ask(site, client, WORDS), 200, "a|b|");
    close(client);
}

int main(void) {
    signal(SIGPIPE, SIG_IGN);
    char folder[] = "/tmp/helmgemm-doors-XXXXXX";
    if (!mkdtemp(folder) || chdir(folder)) return 1;
    const struct CMUnitTest tests[] = {
        SITE_TEST(tls_carries_bodies_of_any_size),
        SITE_TEST(tls_answers_a_long_pipeline),
        SITE_TEST(tls_streams_and_notices_a_caller_that_left),
        SITE_TEST(plain_http_is_for_the_ports_that_say_so),
        SITE_TEST(a_reload_takes_a_new_certificate_but_no_bad_one),
        SITE_TEST(unusable_certificates_are_explained),
        SITE_TEST(a_unix_socket_serves_like_a_port),
        SITE_TEST(only_an_abandoned_socket_is_replaced),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return failures || unlink(CERTIFICATE) || unlink(KEY) || rmdir(folder);
}

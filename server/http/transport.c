#include "server/http/transport.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { RECORD_BYTES = SSL3_RT_MAX_PLAIN_LENGTH, RECORDS_PER_TURN = 32 };

static hg_status fail_to_load(hg_error *err, const char *what, const char *path) {
    const unsigned long code = ERR_get_error();
    const char *reason = ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    ERR_clear_error();
    return hg_fail(err, HG_INVALID, "cannot use %s as %s: %s", path, what, reason ? reason : "it is not one");
}

static hg_status use_files(SSL_CTX *tls, const char *certificate_path, const char *key_path, hg_error *err) {
    SSL_CTX_set_default_passwd_cb_userdata(tls, ""); /* or a locked key would ask the terminal */
    if (SSL_CTX_use_certificate_chain_file(tls, certificate_path) != 1)
        return fail_to_load(err, "a PEM certificate", certificate_path);
    if (SSL_CTX_use_PrivateKey_file(tls, key_path, SSL_FILETYPE_PEM) != 1 || SSL_CTX_check_private_key(tls) != 1)
        return fail_to_load(err, "the certificate's PEM key, with no passphrase", key_path);
    return HG_OK;
}

hg_status hg_tls_load(const char *certificate_path, const char *key_path, SSL_CTX **out, hg_error *err) {
    *out = NULL;
    SSL_CTX *tls = SSL_CTX_new(TLS_server_method());
    if (!tls) return hg_fail(err, HG_NO_MEMORY, "out of memory for TLS");
    SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION);
    SSL_CTX_set_options(tls, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(tls, SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | SSL_MODE_RELEASE_BUFFERS);
    hg_status status = use_files(tls, certificate_path, key_path, err);
    if (status == HG_OK)
        *out = tls;
    else
        SSL_CTX_free(tls);
    return status;
}

bool hg_transport_open(hg_transport *transport, int socket, SSL_CTX *tls) {
    *transport = (hg_transport){socket, tls ? SSL_new(tls) : NULL};
    if (!transport->tls) return !tls;
    SSL_set_accept_state(transport->tls);
    return SSL_set_fd(transport->tls, socket) == 1;
}

static void end_tls(hg_transport *transport) {
    if (!transport->tls) return;
    if (SSL_is_init_finished(transport->tls)) SSL_shutdown(transport->tls);
    SSL_free(transport->tls);
    transport->tls = NULL;
    ERR_clear_error();
}

void hg_transport_close(hg_transport *transport) {
    end_tls(transport);
    close(transport->socket);
    transport->socket = -1;
}

void hg_transport_end_output(hg_transport *transport) {
    end_tls(transport);
    shutdown(transport->socket, SHUT_WR);
}

static void ask_for_tls(int socket) {
    static const char reply[] = "HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\nContent-Length: 44\r\n"
                                "Connection: close\r\n\r\n{\"error\":\"this port has TLS: use https://\"}\n";
    char unread[RECORD_BYTES];
    recv(socket, unread, sizeof unread, 0); /* closing over unread input would reset the reply away */
    send(socket, reply, strlen(reply), MSG_NOSIGNAL);
}

/* What recv or send would have given. */
static ssize_t report_failure(hg_transport *transport) {
    const int cause = SSL_get_error(transport->tls, 0);
    if (cause == SSL_ERROR_SSL && ERR_GET_REASON(ERR_peek_error()) == SSL_R_HTTP_REQUEST)
        ask_for_tls(transport->socket);
    ERR_clear_error();
    errno = cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE ? EAGAIN : EPROTO;
    if (cause == SSL_ERROR_SSL || cause == SSL_ERROR_SYSCALL) SSL_set_quiet_shutdown(transport->tls, 1);
    return -1;
}

ssize_t hg_transport_receive(hg_transport *transport, char *room, size_t bytes) {
    if (!transport->tls) return recv(transport->socket, room, bytes, 0);
    size_t received;
    return SSL_read_ex(transport->tls, room, bytes, &received) ? (ssize_t)received : report_failure(transport);
}

/* Copies up to a record of the parts, less their first `skipped_bytes`. */
static size_t gather(char record[RECORD_BYTES], const struct iovec *parts, size_t count, size_t skipped_bytes) {
    size_t bytes = 0;
    for (const struct iovec *part = parts; part < parts + count && bytes < RECORD_BYTES; part++) {
        const size_t start = hg_min(skipped_bytes, part->iov_len);
        const size_t taken = hg_min(part->iov_len - start, RECORD_BYTES - bytes);
        if (taken) memcpy(record + bytes, (const char *)part->iov_base + start, taken);
        skipped_bytes -= start;
        bytes += taken;
    }
    return bytes;
}

static ssize_t send_records(hg_transport *transport, const struct iovec *parts, size_t count) {
    char record[RECORD_BYTES];
    size_t sent_bytes = 0;
    for (size_t turn = 0, bytes; turn < RECORDS_PER_TURN && (bytes = gather(record, parts, count, sent_bytes));
         turn++) {
        if (!SSL_write_ex(transport->tls, record, bytes, &bytes)) {
            report_failure(transport);
            return sent_bytes ? (ssize_t)sent_bytes : -1;
        }
        sent_bytes += bytes;
    }
    return (ssize_t)sent_bytes;
}

ssize_t hg_transport_send(hg_transport *transport, const struct iovec *parts, size_t count) {
    if (transport->tls) return send_records(transport, parts, count);
    const struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = count};
    return sendmsg(transport->socket, &message, MSG_NOSIGNAL);
}

bool hg_transport_holds_input(const hg_transport *transport) { return transport->tls && SSL_pending(transport->tls); }

bool hg_transport_awaits_room(const hg_transport *transport) {
    return transport->tls && SSL_want_write(transport->tls);
}

/* A connection's bytes, plain or through TLS. The calls are like recv and sendmsg on a socket that does not block. */
#pragma once

#include <openssl/types.h>
#include <stdbool.h>
#include <sys/uio.h>

#include "base/status.h"

typedef struct {
    int socket; /* -1 once closed */
    SSL *tls;   /* or NULL */
} hg_transport;

/* From PEM files: the certificate with its chain, and its key. The caller frees it with SSL_CTX_free. */
HG_MUST_CHECK hg_status hg_tls_load(const char *certificate_path, const char *key_path, SSL_CTX **out, hg_error *err);

/* Takes the socket, on failure too. `tls` may be NULL. */
bool hg_transport_open(hg_transport *transport, int socket, SSL_CTX *tls);
void hg_transport_close(hg_transport *transport);
/* Sends the end of the output. TLS is over then, and the socket is only good for discarding input. */
void hg_transport_end_output(hg_transport *transport);

ssize_t hg_transport_receive(hg_transport *transport, char *room, size_t bytes);
/* What it does not take must be offered again before anything else is. */
ssize_t hg_transport_send(hg_transport *transport, const struct iovec *parts, size_t count);

/* Input that is decrypted already, and so will not make the socket readable. */
bool hg_transport_holds_input(const hg_transport *transport);
/* The last receive stopped in a handshake, for want of room to send. */
bool hg_transport_awaits_room(const hg_transport *transport);

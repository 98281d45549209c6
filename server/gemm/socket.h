/* The GEMM socket. Each connection has a thread, so whatever a client makes it wait for holds up nobody else. */
#pragma once

#include "server/service.h"

typedef struct hg_gemm_socket hg_gemm_socket;

/* Binds the path, so that a taken one fails before any model loads. Connections wait until the start. */
HG_MUST_CHECK hg_status hg_gemm_socket_create(const char *path, hg_gemm_socket **out, hg_error *err);
/* Starts a thread, which inherits the caller's signal mask, and returns. */
HG_MUST_CHECK hg_status hg_gemm_socket_start(hg_gemm_socket *gemm_socket, hg_service *service, hg_error *err);

/* Removes the path and closes each connection once its call is answered. Calls that outlast the timeout are cancelled.
 * It returns at once, and takes NULL. */
void hg_gemm_socket_stop(hg_gemm_socket *gemm_socket, uint32_t timeout_ms);
/* Waits for the connections to close, which needs the service. Without an earlier stop, calls get no time. */
void hg_gemm_socket_drain(hg_gemm_socket *gemm_socket);
/* Drains first, if need be. */
void hg_gemm_socket_destroy(hg_gemm_socket *gemm_socket);

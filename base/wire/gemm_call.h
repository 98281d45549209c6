/* A GEMM call and its reply, as they travel over the Unix socket and over HTTP. docs/gemm-service.md has the protocol.
 *
 * The structs are the bytes on the wire: little-endian, with no padding. Matrices are row-major, so a column-major
 * caller swaps a with b, and m with n. The call is
 *
 *   out[m, n] = alpha * op(a)[m, k] op(b)[k, n] + beta * c[m, n]
 *
 * As in BLAS, c is not read if beta is zero, nor are a and b if alpha or k is. */
#pragma once

#include <stdbool.h>

#include "base/status.h"

#define HG_GEMM_ROUTE "/api/gemm"

/* The last letter of each is the protocol's version. */
enum {
    HG_GEMM_HELLO_MAGIC = 0x31484748, /* "HGH1" */
    HG_GEMM_CALL_MAGIC = 0x31434748,  /* "HGC1" */
    HG_GEMM_REPLY_MAGIC = 0x31524748, /* "HGR1" */
};

enum { HG_GEMM_NAME_BYTES = 32, HG_GEMM_MAX_SIZE = INT32_MAX };

typedef enum {
    HG_GEMM_SENT,  /* the matrix is in the call's memory */
    HG_GEMM_KEEP,  /* likewise, and is to stay resident if there is room: the reply gives its name */
    HG_GEMM_NAMED, /* it is resident; `offset` and `stride` are ignored. If it is gone, the reply is 404 */
} hg_gemm_source;

/* Where a matrix lies in the call's memory: the shared region, or the HTTP body, counted from its first byte. */
typedef struct {
    uint64_t offset; /* in bytes, and a multiple of the element's */
    uint64_t stride; /* in elements, from one stored row to the next: BLAS's leading dimension */
} hg_gemm_place;

typedef struct {
    uint32_t source;        /* an hg_gemm_source */
    uint32_t is_transposed; /* 1 if a is stored as [k, m], or b as [n, k]; otherwise 0 */
    hg_gemm_place place;
    uint8_t name[HG_GEMM_NAME_BYTES]; /* if named: the SHA-256 of the stored rows, end to end */
} hg_gemm_operand;

typedef struct {
    uint32_t magic;
    uint32_t element_bytes; /* 4 for f32, 8 for f64 */
    uint64_t m, n, k;
    double alpha, beta;
    hg_gemm_operand a, b;
    hg_gemm_place c;
    hg_gemm_place out;  /* overlaps no other matrix. Over HTTP it is ignored: the result follows the reply, dense */
    char budget[32];    /* terminated, as Helmgemm-Budget. Empty keeps the caller's precision */
    char caller_id[16]; /* terminated, for the ledger; may be empty */
} hg_gemm_call;

/* The first message on a socket. It is answered by a reply. */
typedef struct {
    uint32_t magic;
    char key[252]; /* terminated; empty for none */
} hg_gemm_hello;

/* On a socket, a reply with this status comes about that often while a call waits or runs. Another follows it. */
enum { HG_GEMM_STILL_WORKING = 102, HG_GEMM_HEARTBEAT_MS = 250 };

enum { HG_GEMM_A_IS_RESIDENT = 1, HG_GEMM_B_IS_RESIDENT = 2 };

typedef struct {
    uint32_t magic;
    uint32_t status;         /* as in HTTP. Only with 200 is `out` the result */
    uint32_t resident;       /* which of the two names below are filled in */
    uint32_t attempts;       /* above 1 if a precision missed the budget, or a device failed */
    uint32_t retry_after_ms; /* with 429 and 503 */
    uint32_t reserved;
    uint64_t energy_uj;
    double error; /* the product's relative error, as the probe found it; 0 in the caller's own precision */
    uint8_t names[2][HG_GEMM_NAME_BYTES];
    /* All are terminated. */
    char id[40], plan[64], energy_source[40];
    char message[264]; /* with any status but 200 */
} hg_gemm_reply;

_Static_assert(sizeof(hg_gemm_call) == 240 && sizeof(hg_gemm_hello) == 256 && sizeof(hg_gemm_reply) == 512,
               "the wire's layout");

/* As a matrix is stored. */
typedef struct {
    uint64_t rows, columns;
} hg_gemm_shape;

static inline hg_gemm_shape hg_gemm_shape_of_a(const hg_gemm_call *call) {
    return call->a.is_transposed ? (hg_gemm_shape){call->k, call->m} : (hg_gemm_shape){call->m, call->k};
}

static inline hg_gemm_shape hg_gemm_shape_of_b(const hg_gemm_call *call) {
    return call->b.is_transposed ? (hg_gemm_shape){call->n, call->k} : (hg_gemm_shape){call->k, call->n};
}

static inline bool hg_gemm_has_result(const hg_gemm_call *call) { return call->m && call->n; }
static inline bool hg_gemm_reads_c(const hg_gemm_call *call) { return hg_gemm_has_result(call) && call->beta != 0; }
static inline bool hg_gemm_reads_operands(const hg_gemm_call *call) {
    return hg_gemm_has_result(call) && call->k && call->alpha != 0;
}

/* For a client, whose call has all but its places: lays the matrices that travel out densely, each on a cache line,
 * after room for the call itself. Returns the bytes of memory that they need, or 0 if that is beyond any memory. */
size_t hg_gemm_call_lay_out(hg_gemm_call *call, bool with_out);

/* For a server: copies a call from its `bytes`, and checks it. Whatever it reads or writes then lies inside
 * `memory_bytes`. In an f32 call, alpha and beta are rounded to f32. */
HG_MUST_CHECK hg_status hg_gemm_call_read(const void *data, size_t bytes, size_t memory_bytes, bool with_out,
                                          hg_gemm_call *out, hg_error *err);

/* For a client: copies a reply from the start of `bytes`, and checks it. */
HG_MUST_CHECK hg_status hg_gemm_reply_read(const void *data, size_t bytes, hg_gemm_reply *out, hg_error *err);

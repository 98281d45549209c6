/* The four BLAS routines. What the server does not compute goes, with its very arguments, to the routine of the same
 * name in the program's own BLAS. So do wrong arguments, which that then reports as it always has. */
#include <dlfcn.h>
#include <stdio.h>

#include "clients/blas/offload.h"
#include "clients/blas/own.h"

enum { ROW_MAJOR = 101, COLUMN_MAJOR, NO_TRANSPOSE = 111, TRANSPOSE, CONJUGATE_TRANSPOSE };

/* Fortran passes the lengths of its two strings last. Callers in C leave them out, so we never read them. */
typedef void fortran_gemm(const char *transa, const char *transb, const int *m, const int *n, const int *k,
                          const void *alpha, const void *a, const int *lda, const void *b, const int *ldb,
                          const void *beta, void *c, const int *ldc, size_t transa_length, size_t transb_length);
typedef void c_sgemm(int order, int transa, int transb, int m, int n, int k, float alpha, const float *a, int lda,
                     const float *b, int ldb, float beta, float *c, int ldc);
typedef void c_dgemm(int order, int transa, int transb, int m, int n, int k, double alpha, const double *a, int lda,
                     const double *b, int ldb, double beta, double *c, int ldc);

/* In the order of CBLAS. */
typedef struct {
    size_t element_bytes;
    int order, transa, transb, m, n, k;
    double alpha;
    const void *a;
    int lda;
    const void *b;
    int ldb;
    double beta;
    void *c;
    int ldc;
} arguments;

/* Set while the program's BLAS has a call that the server was offered: the reference's cblas_sgemm calls sgemm_, which
 * is ours again. Never set around wrong arguments, since an xerbla need not return. A preloaded library can have
 * static TLS, which costs no call to the loader. */
static _Thread_local bool is_falling_back __attribute__((tls_model("initial-exec")));

static bool is_transpose(int mode) { return mode >= NO_TRANSPOSE && mode <= CONJUGATE_TRANSPOSE; }

/* The position in CBLAS of the first wrong argument, or 0. In Fortran it is one less. */
static int find_wrong_argument(const arguments *call) {
    const bool is_row_major = call->order == ROW_MAJOR;
    if (!is_row_major && call->order != COLUMN_MAJOR) return 1;
    if (!is_transpose(call->transa)) return 2;
    if (!is_transpose(call->transb)) return 3;
    if (call->m < 0) return 4;
    if (call->n < 0) return 5;
    if (call->k < 0) return 6;
    if (call->lda < hg_max(1, (call->transa == NO_TRANSPOSE) == is_row_major ? call->k : call->m)) return 9;
    if (call->ldb < hg_max(1, (call->transb == NO_TRANSPOSE) == is_row_major ? call->n : call->k)) return 11;
    return call->ldc < hg_max(1, is_row_major ? call->n : call->m) ? 14 : 0;
}

/* Column-major C is the row-major transpose, op(B)' op(A)'. */
static hg_blas_product make_product(const arguments *call) {
    const hg_blas_operand a = {call->a, call->lda, call->transa != NO_TRANSPOSE};
    const hg_blas_operand b = {call->b, call->ldb, call->transb != NO_TRANSPOSE};
    const bool is_row_major = call->order == ROW_MAJOR;
    return (hg_blas_product){.element_bytes = call->element_bytes,
                             .m = is_row_major ? call->m : call->n,
                             .n = is_row_major ? call->n : call->m,
                             .k = call->k,
                             .alpha = call->alpha,
                             .beta = call->beta,
                             .a = is_row_major ? a : b,
                             .b = is_row_major ? b : a,
                             .c = call->c,
                             .c_stride = call->ldc};
}

/* For a program with no other BLAS, which may still have a handler. */
static void report(const arguments *call, const char *name, int position) {
    const bool is_fortran = name[0] != 'c';
    void *handler = dlsym(RTLD_DEFAULT, is_fortran ? "xerbla_" : "cblas_xerbla");
    const char *fortran_name = call->element_bytes == sizeof(float) ? "SGEMM " : "DGEMM ";
    position -= is_fortran;
    if (!handler)
        fprintf(stderr, "helmgemm-blas: argument %d of %s has an illegal value\n", position, name);
    else if (is_fortran)
        ((void (*)(const char *, const int *, size_t))handler)(fortran_name, &position, sizeof "SGEMM " - 1);
    else
        ((void (*)(int, const char *, const char *, ...))handler)(position, name, "");
}

/* Returns the program's own routine if that must make the call; the caller then clears `is_falling_back`. */
static void *compute(const arguments *call, hg_blas_own *own) {
    const int wrong_position = find_wrong_argument(call);
    const hg_blas_product product = make_product(call);
    const bool is_offered = !wrong_position && !is_falling_back && hg_blas_is_worth_sending(&product);
    /* First, so that a child which is forked while HTTP's libraries load has no need of the loader. */
    void *routine = hg_blas_own_find(own);
    if (is_offered && hg_blas_offload(&product)) return NULL;
    if (routine)
        is_falling_back = is_offered;
    else if (wrong_position)
        report(call, own->name, wrong_position);
    else
        hg_blas_multiply(&product);
    return routine;
}

static int read_transpose(const char *letter) {
    switch (*letter) {
    case 'N':
    case 'n': return NO_TRANSPOSE;
    case 'T':
    case 't':
    case 'C':
    case 'c': return TRANSPOSE;
    default: return 0;
    }
}

HG_EXPORT void sgemm_(const char *transa, const char *transb, const int *m, const int *n, const int *k,
                      const float *alpha, const float *a, const int *lda, const float *b, const int *ldb,
                      const float *beta, float *c, const int *ldc) {
    static hg_blas_own own = {.name = "sgemm_"};
    const int a_mode = read_transpose(transa), b_mode = read_transpose(transb);
    const arguments call = {sizeof *c, COLUMN_MAJOR, a_mode, b_mode, *m,    *n, *k,  *alpha,
                            a,         *lda,         b,      *ldb,   *beta, c,  *ldc};
    fortran_gemm *routine = compute(&call, &own);
    if (routine) routine(transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, 1, 1);
    is_falling_back = false;
}

HG_EXPORT void dgemm_(const char *transa, const char *transb, const int *m, const int *n, const int *k,
                      const double *alpha, const double *a, const int *lda, const double *b, const int *ldb,
                      const double *beta, double *c, const int *ldc) {
    static hg_blas_own own = {.name = "dgemm_"};
    const int a_mode = read_transpose(transa), b_mode = read_transpose(transb);
    const arguments call = {sizeof *c, COLUMN_MAJOR, a_mode, b_mode, *m,    *n, *k,  *alpha,
                            a,         *lda,         b,      *ldb,   *beta, c,  *ldc};
    fortran_gemm *routine = compute(&call, &own);
    if (routine) routine(transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, 1, 1);
    is_falling_back = false;
}

HG_EXPORT void cblas_sgemm(int order, int transa, int transb, int m, int n, int k, float alpha, const float *a, int lda,
                           const float *b, int ldb, float beta, float *c, int ldc) {
    static hg_blas_own own = {.name = "cblas_sgemm"};
    const arguments call = {sizeof *c, order, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc};
    c_sgemm *routine = compute(&call, &own);
    if (routine) routine(order, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
    is_falling_back = false;
}

HG_EXPORT void cblas_dgemm(int order, int transa, int transb, int m, int n, int k, double alpha, const double *a,
                           int lda, const double *b, int ldb, double beta, double *c, int ldc) {
    static hg_blas_own own = {.name = "cblas_dgemm"};
    const arguments call = {sizeof *c, order, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc};
    c_dgemm *routine = compute(&call, &own);
    if (routine) routine(order, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
    is_falling_back = false;
}

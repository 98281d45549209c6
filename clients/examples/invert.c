/* Inverts a matrix by the Newton-Schulz iteration, X <- X + X (I - A X), starting coarse and finishing exact. Each step
 * squares the residual, so it needs products only as accurate as the residual that it aims for, and mends the errors of
 * the steps before it.
 *
 *     helmgemm serve --gemm-socket /tmp/gemm.sock &
 *     cc -O2 invert.c -lblas -lm
 *     LD_PRELOAD=libhelmgemm-blas.so HELMGEMM_SERVER=unix:/tmp/gemm.sock ./a.out [SIZE] */
#include <helmgemm-blas.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma weak helmgemm_blas_set_budget /* it also runs without the drop-in */

enum { ROW_MAJOR = 101, NO_TRANSPOSE = 111, MOST_STEPS = 50, LARGEST_SIZE = 16384 };
void cblas_dgemm(int order, int transa, int transb, int m, int n, int k, double alpha, const double *a, int lda,
                 const double *b, int ldb, double beta, double *c, int ldc);

static const double tolerance = 1e-13;

/* c += alpha a b, within the budget. */
static void add_product(int n, double alpha, const double *a, const double *b, double *c, const char *budget) {
    if (helmgemm_blas_set_budget) helmgemm_blas_set_budget(budget);
    cblas_dgemm(ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, n, n, n, alpha, a, n, b, n, 1, c, n);
}

/* Sets r = I - a x, and returns the root mean square of its rows' lengths. */
static double find_residual(int n, const double *a, const double *x, double *r, const char *budget) {
    for (int i = 0; i < n * n; i++) r[i] = i % (n + 1) == 0;
    add_product(n, -1, a, x, r, budget);
    double squares = 0;
    for (int i = 0; i < n * n; i++) squares += r[i] * r[i];
    return sqrt(squares / n);
}

static int invert(int n, const double *a, double *x, double *r, double *last_x) {
    double residual = 1;
    for (int step = 1; step <= MOST_STEPS; step++) {
        /* The residual to come is about the square of the last, and is wanted to a few digits. */
        const char *budget = residual > 0.3 ? "balanced" : residual > 0.01 ? "1e-6" : "exact";
        residual = find_residual(n, a, x, r, budget);
        printf("step %2d  budget %-8s  residual %.1e\n", step, budget, residual);
        if (residual < tolerance && strcmp(budget, "exact") == 0) return EXIT_SUCCESS;
        memcpy(last_x, x, sizeof *x * n * n);
        add_product(n, 1, last_x, r, x, budget);
    }
    return EXIT_FAILURE;
}

int main(int argc, char **argv) {
    const long size = argc > 1 ? strtol(argv[1], NULL, 10) : 1024;
    double *a = size > 0 && size <= LARGEST_SIZE ? calloc(4 * size * size, sizeof *a) : NULL;
    if (!a) {
        fprintf(stderr, "SIZE must be from 1 to %d, and fit in memory\n", LARGEST_SIZE);
        return EXIT_FAILURE;
    }
    /* A cosine transform plus noise, and the textbook's first guess: its transpose, scaled down. */
    const int n = (int)size, count = n * n;
    double *x = a + count;
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) {
            a[i * n + j] = (cos(M_PI * (i + 0.5) * (j + 0.5) / n) + 0.5 * (drand48() - 0.5)) * sqrt(2.0 / n);
            x[j * n + i] = a[i * n + j] / (4 * n);
        }
    const int status = invert(n, a, x, x + count, x + 2 * count);
    free(a);
    return status;
}

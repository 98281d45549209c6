/* What the tests of the BLAS drop-in share. It reads its settings once, so each case loads a copy of its own. The log
 * says where a call was computed, and the ledger confirms it. */
#pragma once

#include "tests/clients/rig.h"

enum { ROW_MAJOR = 101, COLUMN_MAJOR, NO_TRANSPOSE = 111, TRANSPOSE, SIDE = 128, PADDING = 3 };
enum { ELEMENTS = SIDE * (SIDE + PADDING) };

typedef struct {
    void (*sgemm)(int, int, int, int, int, int, float, const float *, int, const float *, int, float, float *, int);
    void (*dgemm)(int, int, int, int, int, int, double, const double *, int, const double *, int, double, double *,
                  int);
    int (*set_budget)(const char *);
} drop_in;

/* Row-major f32, with padded rows. */
typedef struct {
    float a[ELEMENTS], b[ELEMENTS], c[ELEMENTS], c_before[ELEMENTS];
} matrices;

#define SETTINGS(...) ((const char *[]){__VA_ARGS__, NULL})
#define SOCKET "unix:gemm.sock"

/* `settings` is names and values in turn, and ends with NULL. */
drop_in load_drop_in(const test_program *program, const char *server, const char *const *settings);
void fill(float *values, uint64_t seed);
/* c = 2 a b + beta c. Returns the relative error; the padding must stay as it is. */
double multiply(const drop_in *blas, matrices *x, int m, int n, int k, float beta);
int begin_capture(void);
test_text end_capture(int kept);
/* One exact product, with a b of 64 KiB. Gives what the drop-in said. */
test_text log_of_product(const drop_in *blas, matrices *x);
void expect_product(const drop_in *blas, matrices *x, const char *words);
matrices *create_matrices(test_program *program);
int64_t count_rows(test_program *program);
void start_server(test_program *program);
int start_for_drop_in(void **state);

#include "tests/clients/blas_rig.h"

#include <dlfcn.h>
#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/mix.h"

drop_in load_drop_in(const test_program *program, const char *server, const char *const *settings) {
    static int copy_count;
    const char *const usual[] = {"HELMGEMM_SERVER",
                                 server,
                                 "HELMGEMM_KEY",
                                 "tenant-key",
                                 "HELMGEMM_BUDGET",
                                 "",
                                 "HELMGEMM_BLAS_LOG",
                                 "1",
                                 "HELMGEMM_BLAS_THRESHOLD",
                                 "0",
                                 "HELMGEMM_BLAS_TIMEOUT",
                                 "60",
                                 NULL};
    for (const char *const *pair = usual; *pair; pair += 2) setenv(pair[0], pair[1], true);
    for (; settings && *settings; settings += 2) setenv(settings[0], settings[1], true);
    char name[32];
    snprintf(name, sizeof name, "./copy-%d.so", ++copy_count);
    test_shell(program, 0, "cp " BUILD "/libhelmgemm-blas.so %s", name);
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    assert_non_null(library);
    return (drop_in){dlsym(library, "cblas_sgemm"), dlsym(library, "cblas_dgemm"),
                     dlsym(library, "helmgemm_blas_set_budget")};
}

void fill(float *values, uint64_t seed) {
    for (int i = 0; i < ELEMENTS; i++) values[i] = (float)(hg_mix_bits(seed * ELEMENTS + i) % 17) - 8;
}

double multiply(const drop_in *blas, matrices *x, int m, int n, int k, float beta) {
    enum { STRIDE = SIDE + PADDING };
    const float *before = memcpy(x->c_before, x->c, sizeof x->c);
    blas->sgemm(ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, m, n, k, 2, x->a, STRIDE, x->b, STRIDE, beta, x->c, STRIDE);
    double errors = 0, squares = 0;
    for (int i = 0; i < SIDE; i++)
        for (int j = 0; j < STRIDE; j++) {
            double wanted = i < m && j < n && beta == 0 ? 0 : (i < m && j < n ? beta : 1) * before[i * STRIDE + j];
            for (int p = 0; i < m && j < n && p < k; p++) wanted += 2 * x->a[i * STRIDE + p] * x->b[p * STRIDE + j];
            errors += (x->c[i * STRIDE + j] - wanted) * (x->c[i * STRIDE + j] - wanted);
            squares += i < m && j < n ? wanted * wanted : 0;
        }
    return sqrt(errors / squares);
}

int begin_capture(void) {
    const int kept = dup(STDERR_FILENO), file = memfd_create("log", 0);
    dup2(file, STDERR_FILENO);
    close(file);
    return kept;
}

test_text end_capture(int kept) {
    test_text log;
    log.text[hg_max(pread(STDERR_FILENO, log.text, sizeof log.text - 1, 0), 0)] = '\0';
    dup2(kept, STDERR_FILENO);
    close(kept);
    return log;
}

test_text log_of_product(const drop_in *blas, matrices *x) {
    fill(x->c, 3);
    const int kept = begin_capture();
    const double error = multiply(blas, x, 4, SIDE, SIDE, 1);
    const test_text log = end_capture(kept);
    if (error != 0) fail_msg("the error is %g: %s", error, log.text);
    return log;
}

void expect_product(const drop_in *blas, matrices *x, const char *words) {
    const test_text log = log_of_product(blas, x);
    if (*words ? !strstr(log.text, words) : *log.text) fail_msg("expected '%s' in the log: %s", words, log.text);
}

matrices *create_matrices(test_program *program) {
    hg_error err;
    matrices *x = hg_arena_array(&program->arena, 1, sizeof *x, &err);
    fill(x->a, 1);
    fill(x->b, 2);
    return x;
}

int64_t count_rows(test_program *program) {
    return test_program_query(program, "SELECT count(*) FROM requests WHERE tenant = 'a' AND status = 200");
}

void start_server(test_program *program) {
    test_program_start(program, (const char *[]){"--gemm-socket", "gemm.sock", "--config", "keys.ini", NULL});
}

int start_for_drop_in(void **state) {
    if (test_program_create(state) != 0 || chdir(((test_program *)*state)->folder) != 0) return -1;
    test_write_keys(*state);
    start_server(*state);
    return dlopen(BUILD "/libhelmgemm.so.0", RTLD_NOW) ? 0 : -1; /* the copies do not lie beside it */
}

/* Ledgers with made-up pasts, written by the real writer, and questions about them. */
#pragma once

#include <jansson.h>

#include "base/mix.h"
#include "store/ledger.h"
#include "store/query/query.h"
#include "tests/scratch.h"

/* 2026-03-28 00:00 UTC. Europe's clocks change a day later, and the month ends after four. */
#define TEST_EPOCH_US (INT64_C(1774656000) * HG_SECOND_US)

static inline int64_t test_below(uint64_t *seed, int64_t limit) {
    return (int64_t)(hg_mix_bits(*seed += HG_MIX_STEP) % limit);
}

enum { TEST_CPU, TEST_GPU, TEST_FPGA, TEST_METER_COUNT };
/* A counter, the model and a simulation. */
extern const hg_meter_identity test_meters[TEST_METER_COUNT];

hg_ledger *test_ledger_open(const char *path, const hg_meter_identity *meters, size_t meter_count);
/* Also dates the ledger's runs back to the made-up past. */
void test_ledger_close(hg_ledger *ledger, const char *path);
/* Fills in the id and the energy, from the time and the shares. */
void test_ledger_append(hg_ledger *ledger, hg_ledger_row *row);
/* The window's `meter_uj` is worked out. With a row, `requests_uj` is its share on that meter, in one layer. */
void test_ledger_close_window(hg_ledger *ledger, hg_meter_window window, const hg_ledger_row *row, bool is_final);
/* Prunes as a server would that had run from TEST_EPOCH_US until then. */
void test_ledger_prune(const char *path, int64_t now_us, int64_t keep_rows_us, int64_t keep_totals_us);

/* Random requests over five days, close together around midnights. Each share has a window soon after. */
void test_history_write(const char *path, uint64_t seed, hg_ledger_row *rows, size_t count);

/* `paths` ends with NULL. `target` is what follows /api/energy/ in a URL. The caller frees the text. */
HG_MUST_CHECK hg_status test_try_asking(const char *const *paths, const char *target, char **text, hg_error *err);
json_t *test_ask(const char *const *paths, const char *format, ...) HG_PRINTF(2, 3);

#define PATHS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Both fail unless the member is there, with that type. */
int64_t test_integer(const json_t *object, const char *name);
double test_number(const json_t *object, const char *name);
const json_t *test_row(const json_t *report, size_t index);
const json_t *test_total(const json_t *report);
size_t test_row_count(const json_t *report);
bool test_has_note(const json_t *report, const char *words);
void expect_near(double value, double wanted);

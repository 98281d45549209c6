/* What steps cost on one device. Plain data that may be copied, and that is too large for a stack. */
#pragma once

#include "base/arena.h"
#include "gemm/device.h"
#include "policy/cost/work.h"

enum { HG_COST_SPOTS = 8, HG_COST_SECONDS = 3 };

/* A timing that is longer than the best by more than this met other work. */
#define HG_CALM_RATIO 1.3

typedef enum {
    HG_COST_MEASURED,
    HG_COST_MODELLED,  /* worked out from figures, with no step run */
    HG_COST_SIMULATED, /* from the clock of a simulated device */
} hg_cost_source;

/* A shape that was seen to take `factor` times what the rates say. */
typedef struct {
    float amounts[HG_AMOUNT_FETCHED];
    float factor;
} hg_cost_spot;

/* Of one kind of work, asked for in one precision. */
typedef struct {
    bool is_known;
    hg_precision runs_in;
    double weight_bytes;        /* for each weight */
    double ns[HG_AMOUNT_COUNT]; /* for one of each */
    double watts;               /* above idle; 0 for the table's */
    size_t spot_count;
    hg_cost_spot spots[HG_COST_SPOTS]; /* the latest first */
} hg_rates;

typedef struct {
    char text[192];
} hg_hardware_key;

typedef struct {
    hg_hardware_key key;
    hg_cost_source source;
    uint32_t kinds;     /* a bit for each that has been tried. One with no rates is one that the device cannot run */
    double threads;     /* its busy time in a unit of elapsed time */
    double watts;       /* above idle, while it is busy */
    double cache_bytes; /* of a run's weights of this size, half are fetched anew each time */
    double disturbed;   /* the share of the timings that other work spoilt */
    hg_rates rates[HG_WORK_KIND_COUNT][HG_PRECISION_COUNT]; /* a kind that is no layer has only f32 */
} hg_cost_table;

typedef struct {
    double ns, joules;
} hg_cost;

static inline hg_cost hg_cost_add(hg_cost a, hg_cost b, double times) {
    return (hg_cost){a.ns + times * b.ns, a.joules + times * b.joules};
}

/* Names the hardware, its threads, its kernels and their version. Cards of one model share a key. */
hg_hardware_key hg_hardware_key_of(const hg_device *device);
/* "measured", "modelled" or "simulated". */
const char *hg_cost_source_name(hg_cost_source source);
bool hg_device_is_simulated(const hg_device *device);

/* An empty table for the device. */
void hg_cost_table_init(hg_cost_table *table, const hg_device *device);
/* Times made-up steps of those `kinds` that the table lacks, and fits their rates. It takes about `seconds`, of
 * which HG_COST_SECONDS are enough, and up to three times that on a busy machine. The device may be serving meanwhile.
 * `budget` may be NULL. */
HG_MUST_CHECK hg_status hg_cost_table_measure(hg_cost_table *table, hg_device *device, uint32_t kinds, double seconds,
                                              hg_memory_budget *budget, hg_error *err);

/* NULL if the device cannot run that kind in that precision. */
const hg_rates *hg_cost_table_rates(const hg_cost_table *table, hg_work_kind kind, hg_precision precision);
/* The table has rates for it. */
hg_cost hg_cost_table_predict(const hg_cost_table *table, const hg_work *work, hg_precision precision);
/* Whether it spends more of its time moving data than computing. */
bool hg_cost_table_is_memory_bound(const hg_cost_table *table, const hg_work *work, hg_precision precision);
/* Learns from a live timing: much for shapes like this one, and a little for the rest of its kind. No single timing
 * moves a prediction far. */
void hg_cost_table_correct(hg_cost_table *table, const hg_work *work, hg_precision precision, double elapsed_ns);

/* Versioned JSON, terminated, in `arena`. */
HG_MUST_CHECK hg_status hg_cost_table_write(const hg_cost_table *table, hg_arena *arena, const char **json,
                                            size_t *bytes, hg_error *err);
/* HG_UNSUPPORTED for another version, and HG_INVALID for anything else that is no table. */
HG_MUST_CHECK hg_status hg_cost_table_read(hg_cost_table *table, const char *json, size_t bytes, hg_error *err);

/* Prunes what is old, by an age that the wall clock cannot hasten. All of it happens in the caller's transaction.
 * For store/ and its tests only. */
#pragma once

#include "store/sql.h"

/* Two clocks, read together. The steady one never jumps, and may start anywhere. */
typedef struct {
    int64_t wall_us, steady_us;
} hg_instant;

hg_instant hg_instant_now(void);

typedef struct {
    int64_t rows_us, totals_us; /* how long each is kept; 0 is for ever */

    int64_t age_minus_steady_us, offset_us;
} hg_retention;

/* Once for each run. */
void hg_retention_start(hg_retention *retention, hg_sql *sql, hg_instant now);

/* Whether the wall clock has been set since the last hg_retention_watch. */
bool hg_retention_sees_jump(const hg_retention *retention, hg_instant now);
/* Records the clock. Call it after a jump, before anything else is committed. A run's time counts towards the age of
 * rows up to its last call. If the transaction fails, put `retention` back as it was. */
void hg_retention_watch(hg_retention *retention, hg_sql *sql, hg_instant now);

/* Deletes about a millisecond's worth. True if there may be more. */
bool hg_retention_prune(hg_retention *retention, hg_sql *sql, hg_instant now);

/* A card's draw while it repeats some work. It is the whole board's, idle draw included. */
#pragma once

#include "gemm/meter.h"

enum { BENCH_SETTLING_US = 400000, BENCH_METERED_US = 900000 };

typedef struct {
    double watts, seconds_each;
} bench_power;

/* Calls `work` until the card has settled and been metered. Any failure ends the program. */
bench_power bench_measure_power(hg_meter *meter, void (*work)(void *context), void *context);

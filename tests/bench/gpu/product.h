/* The cuBLASLt call of a layer in fp8 or int8, without the passes that quantise before it and rescale after it. It is
 * planned by the module's own code, and reads what the layer's last run left. Any failure ends the program. */
#pragma once

#include "tests/bench/gpu/layer.h"

typedef struct bench_product bench_product;

bench_product *bench_product_create(const bench_layer *layer);
void bench_product_destroy(bench_product *product);
/* The mean of BENCH_REPEATS calls. */
double bench_product_ns(bench_product *product);

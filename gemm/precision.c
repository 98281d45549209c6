#include "gemm/precision.h"

#include <string.h>

static const char *const names[HG_PRECISION_COUNT] = {"f32", "tf32", "f16", "bf16", "fp8", "int8", "w8", "w4"};

const char *hg_precision_name(hg_precision precision) { return names[precision]; }

bool hg_precision_parse(const char *name, hg_precision *out) {
    for (hg_precision precision = 0; precision < HG_PRECISION_COUNT; precision++) {
        if (strcmp(name, names[precision]) != 0) continue;
        *out = precision;
        return true;
    }
    return false;
}

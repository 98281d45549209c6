/* A calibration's bytes. */
#include <string.h>

#include "policy/calibrate/calibration.h"
#include "tests/fuzz/require.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    static const hg_layer layers[] = {{"conv", .weight_count = 72}, {"attention", .weight_count = 0}};
    hg_arena arena = {0};
    hg_error err = {""};
    const hg_calibration *calibration;
    if (hg_calibration_read(data, bytes, layers, HG_COUNT(layers), &arena, &calibration, &err) == HG_OK) {
        const void *again;
        size_t size;
        fuzz_require(hg_calibration_write(calibration->layers, layers, HG_COUNT(layers), &arena, &again, &size, &err) ==
                             HG_OK &&
                         size == bytes && memcmp(again, data, size) == 0,
                     "what is read is written the same");
    } else {
        fuzz_require(*err.text, "a refusal is explained");
    }
    hg_arena_fini(&arena);
    return 0;
}

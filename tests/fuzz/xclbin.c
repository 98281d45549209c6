/* The check that stands between an xclbin and XRT. */
#include <stdint.h>
#include <string.h>

#include "fpga/host/xclbin.h"
#include "tests/fuzz/require.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    hg_error err = {""};
    hg_xclbin xclbin = {.data = data, .bytes = bytes};
    if (hg_xclbin_check(&xclbin, &err) == HG_OK)
        fuzz_require(xclbin.memory_bytes > 0 && xclbin.clock_mhz > 0 && strlen(xclbin.platform) <= 64,
                     "a card has memory, a clock and a name");
    else
        fuzz_require(*err.text, "a refusal is explained");
    return 0;
}

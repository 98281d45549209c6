/* A .npy file. What is read from it is no larger than the file or the limit. */
#include "base/wire/npy.h"
#include "tests/fuzz/require.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    const size_t limit = 128;
    hg_arena arena = {0};
    hg_error err = {""};
    hg_tensor tensor;
    if (hg_npy_read((hg_byte_source){(const char *)data, -1, 0, bytes}, limit, &arena, &tensor, &err) == HG_OK) {
        const int64_t count = hg_shape_elements(&tensor.shape);
        fuzz_require(count >= 0 && hg_tensor_bytes(&tensor) <= (size_t)hg_min(bytes, limit), "the tensor is in bounds");
        if (count) hg_tensor_value(&tensor, count - 1);
    } else {
        fuzz_require(*err.text, "a refusal is explained");
    }
    hg_arena_fini(&arena);
    return 0;
}

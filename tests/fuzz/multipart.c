/* A line as Content-Type, and the rest as a form. Its parts must lie in the body, in order. */
#include <string.h>

#include "server/http/multipart.h"
#include "tests/fuzz/require.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    const uint8_t *line_end = memchr(data, '\n', bytes);
    if (!line_end) return 0;
    char *content_type = strndup((const char *)data, line_end - data);
    const size_t start = line_end + 1 - data;
    hg_error err = {""};
    hg_form form;
    hg_status status =
        hg_form_read(content_type, (hg_byte_source){(const char *)data, -1, start, bytes - start}, &form, &err);
    fuzz_require(status == HG_OK || (status == HG_INVALID && *err.text), "a refusal is explained");
    for (size_t i = 0, end = start; i < form.count && status == HG_OK; i++) {
        const hg_form_part *part = &form.parts[i];
        fuzz_require(*part->name && strlen(part->name) < sizeof part->name, "a part has a name");
        fuzz_require(part->value.start > end && part->value.start < bytes &&
                         part->value.bytes < bytes - part->value.start,
                     "a part follows the last, within the body");
        end = part->value.start + part->value.bytes;
    }
    free(content_type);
    return 0;
}

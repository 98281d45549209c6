#include "base/byte_source.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

hg_status hg_byte_source_read(hg_byte_source source, size_t at, size_t bytes, void *out, hg_error *err) {
    if (source.data) {
        memcpy(out, source.data + source.start + at, bytes);
        return HG_OK;
    }
    for (size_t done = 0; done < bytes;) {
        ssize_t got = TEMP_FAILURE_RETRY(
            pread(source.descriptor, (char *)out + done, bytes - done, (off_t)(source.start + at + done)));
        if (got <= 0)
            return hg_fail(err, HG_IO, "cannot read a temporary file: %s", got ? strerror(errno) : "it is too short");
        done += got;
    }
    return HG_OK;
}

/* Compressing a reply, for a caller that asked. It is an offer: without the memory for it the reply leaves as it is. */
#include <limits.h>
#include <stdlib.h>
#include <strings.h>
#include <zlib.h>

#include "server/http/loop.h"

enum { STEP_BYTES = 64 << 10, GZIP_WRAPPER = 16, MEMORY_LEVEL = 8 };

/* The weight that a list such as "gzip;q=0.5, br" gives the coding. */
static double weigh_coding(const char *list, const char *coding) {
    for (const char *item = list; *(item += strspn(item, ", \t")); item += strcspn(item, ",")) {
        const size_t length = strcspn(item, ",; \t");
        if (length != strlen(coding) || strncasecmp(item, coding, length) != 0) continue;
        const char *equals = memchr(item, '=', strcspn(item, ","));
        return equals ? strtod(equals + 1, NULL) : 1;
    }
    return 0;
}

const char *hg_http_choose_coding(const hg_http_exchange *exchange) {
    const char *list = hg_http_header(exchange, "Accept-Encoding");
    if (!list) return NULL;
    const double gzip = weigh_coding(list, "gzip"), zlib = weigh_coding(list, "deflate");
    return gzip > 0 && gzip >= zlib ? "gzip" : zlib > 0 ? "deflate" : NULL;
}

static bool deflate_part(z_stream *stream, struct iovec part, int flush, hg_http_body *packed) {
    if (part.iov_len > UINT_MAX) return false;
    char step[STEP_BYTES];
    hg_error ignored;
    stream->next_in = part.iov_base;
    stream->avail_in = part.iov_len;
    do {
        stream->next_out = (Bytef *)step;
        stream->avail_out = sizeof step;
        deflate(stream, flush);
        if (hg_http_body_append(packed, step, sizeof step - stream->avail_out, &ignored)) return false;
    } while (!stream->avail_out);
    return true;
}

void hg_http_compress_reply(hg_http_call *call) {
    const char *coding = hg_http_choose_coding(&call->reader.exchange);
    const int wrapper = strcmp(coding, "gzip") == 0 ? GZIP_WRAPPER : 0;
    z_stream stream = {0};
    if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + wrapper, MEMORY_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
        return;
    hg_http_body *packed = &call->compressed_reply;
    *packed = (hg_http_body){.budget = call->reader.site->options.budget, .limit_bytes = SIZE_MAX};
    bool is_whole = true;
    for (size_t i = 0; is_whole && i < call->part_count; i++)
        is_whole = deflate_part(&stream, call->parts[i], Z_NO_FLUSH, packed);
    is_whole = is_whole && deflate_part(&stream, (struct iovec){0}, Z_FINISH, packed);
    deflateEnd(&stream);
    if (!is_whole) {
        hg_http_body_fini(packed);
        return;
    }
    hg_http_add_header(&call->reader.exchange, "Content-Encoding", "%s", coding);
    call->only_part = (struct iovec){packed->data, packed->bytes};
    call->parts = &call->only_part;
    call->part_count = 1;
}

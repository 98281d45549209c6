#include "server/http/body.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

enum { ALIGNMENT = 16, FIRST_BYTES = 16 << 10, INFLATE_STEP_BYTES = 64 << 10, GZIP_OR_ZLIB = 32 + MAX_WBITS };
enum { LARGEST_UPLOAD_IN_MEMORY_BYTES = 1 << 20 };

static int check_limit(const hg_http_body *body, uint64_t more_bytes, hg_error *err) {
    size_t limit = body->limit_bytes;
    if (more_bytes > limit - body->bytes) return hg_fail(err, 413, "the body is over the limit of %zu bytes", limit);
    if (!body->disk && body->budget && body->bytes + more_bytes > body->budget->limit_bytes)
        return hg_fail(err, 413, "the body is over the whole memory budget of %zu bytes", body->budget->limit_bytes);
    return 0;
}

static hg_memory_budget *budget_of(const hg_http_body *body) { return body->is_in_file ? body->disk : body->budget; }

static atomic_size_t *held_bytes(const hg_http_body *body) {
    return body->is_in_file ? &body->share->disk_bytes : &body->share->memory_bytes;
}

static void release(hg_http_body *body, size_t bytes) {
    hg_memory_release(budget_of(body), bytes);
    if (body->share) *held_bytes(body) -= bytes;
}

/* A tenant's other bodies may hold no more than stays free, so that its slow uploads leave the others about half. */
static hg_status reserve(hg_http_body *body, size_t bytes, hg_error *err) {
    hg_memory_budget *budget = budget_of(body);
    HG_TRY(hg_memory_reserve(budget, bytes, err));
    if (!body->share) return HG_OK;
    const size_t other_bytes = atomic_fetch_add(held_bytes(body), bytes) - body->bytes;
    if (!budget || other_bytes <= budget->limit_bytes - hg_memory_used_bytes(budget)) return HG_OK;
    release(body, bytes);
    return hg_fail(err, HG_NO_MEMORY, "this tenant's other bodies hold %zu bytes, which is more than would stay free",
                   other_bytes);
}

static int charge(hg_http_body *body, size_t bytes, hg_error *err) {
    if (reserve(body, bytes, err) == HG_OK) return 0;
    if (body->make_room) body->make_room(body->context);
    return reserve(body, bytes, err) == HG_OK ? 0 : hg_context(err, 503, "the request's body");
}

static int grow(hg_http_body *body, size_t capacity_bytes, hg_error *err) {
    char *block = realloc(body->block, ALIGNMENT + capacity_bytes);
    if (!block) return hg_fail(err, 503, "out of memory for a body of %zu bytes", capacity_bytes);
    body->block = block;
    body->data = block + -body->aligned_offset % ALIGNMENT;
    body->capacity_bytes = capacity_bytes;
    return 0;
}

static int append_to_file(hg_http_body *body, const char *data, size_t bytes, hg_error *err) {
    if (reserve(body, bytes, err) != HG_OK)
        return hg_fail(err, 503, "the uploads under way leave this one no room in their limit of %zu bytes in all",
                       body->disk->limit_bytes);
    body->bytes += bytes;
    for (size_t done = 0; done < bytes;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(body->descriptor, data + done, bytes - done));
        if (written < 0) return hg_fail(err, 503, "cannot keep the upload in a temporary file: %s", strerror(errno));
        done += written;
    }
    return 0;
}

static int move_to_file(hg_http_body *body, hg_error *err) {
    const char *folder = getenv("TMPDIR");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/helmgemm-upload-XXXXXX", folder && *folder ? folder : P_tmpdir);
    hg_http_body in_memory = *body;
    body->descriptor = mkostemp(path, O_CLOEXEC);
    if (body->descriptor < 0) return hg_fail(err, 503, "cannot make %.300s for the upload: %s", path, strerror(errno));
    unlink(path);
    body->is_in_file = true;
    body->block = body->data = NULL;
    body->bytes = 0;
    int refusal = append_to_file(body, in_memory.data, in_memory.bytes, err);
    hg_http_body_fini(&in_memory);
    return refusal;
}

static bool needs_file(const hg_http_body *body, uint64_t more_bytes) {
    return body->disk && !body->is_in_file && body->bytes + more_bytes > LARGEST_UPLOAD_IN_MEMORY_BYTES;
}

int hg_http_body_expect(hg_http_body *body, uint64_t bytes, hg_error *err) {
    int refusal = check_limit(body, bytes, err);
    if (!refusal && needs_file(body, bytes)) {
        body->capacity_bytes = bytes;
        return move_to_file(body, err);
    }
    if (!refusal) refusal = charge(body, bytes, err);
    if (refusal) return refusal;
    release(body, bytes);
    return grow(body, bytes, err);
}

int hg_http_body_append(hg_http_body *body, const char *data, size_t bytes, hg_error *err) {
    if (!bytes) return 0;
    int refusal = check_limit(body, bytes, err);
    if (!refusal && needs_file(body, bytes)) refusal = move_to_file(body, err);
    if (!refusal && body->is_in_file) return append_to_file(body, data, bytes, err);
    if (!refusal && bytes > body->capacity_bytes - body->bytes)
        refusal = grow(body, hg_max(2 * (body->bytes + bytes), FIRST_BYTES), err);
    if (!refusal) refusal = charge(body, bytes, err);
    if (refusal) return refusal;
    if (data != body->data + body->bytes) memcpy(body->data + body->bytes, data, bytes);
    body->bytes += bytes;
    return 0;
}

static int inflate_all(z_stream *stream, const hg_http_body *from, hg_http_body *to, hg_error *err) {
    char step[INFLATE_STEP_BYTES];
    const Bytef *end = (Bytef *)from->data + from->bytes;
    stream->next_in = (Bytef *)from->data;
    for (;;) {
        stream->avail_in = hg_min(end - stream->next_in, UINT_MAX);
        stream->next_out = (Bytef *)step;
        stream->avail_out = sizeof step;
        int result = inflate(stream, Z_NO_FLUSH);
        if (result != Z_OK && result != Z_STREAM_END)
            return hg_fail(err, 400, "the body does not match its Content-Encoding: %s",
                           stream->msg ? stream->msg : "it ends too soon");
        int refusal = hg_http_body_append(to, step, sizeof step - stream->avail_out, err);
        if (refusal) return hg_context(err, refusal, "once inflated");
        if (result != Z_STREAM_END) continue;
        if (stream->next_in == end) return 0;
        inflateReset(stream); /* a gzip file may be several, end to end */
    }
}

int hg_http_body_inflate(hg_http_body *body, hg_error *err) {
    z_stream stream = {0};
    if (inflateInit2(&stream, GZIP_OR_ZLIB) != Z_OK) return hg_fail(err, 503, "out of memory to inflate the body");
    hg_http_body packed = *body;
    body->block = body->data = NULL;
    body->bytes = body->capacity_bytes = 0;
    int refusal = inflate_all(&stream, &packed, body, err);
    inflateEnd(&stream);
    hg_http_body_fini(&packed);
    return refusal;
}

void hg_http_body_fini(hg_http_body *body) {
    release(body, body->bytes);
    if (body->is_in_file) close(body->descriptor);
    body->is_in_file = false;
    free(body->block);
    body->block = body->data = NULL;
    body->bytes = body->capacity_bytes = 0;
}

/* A reply, up to its first blank line as headers, to the client library: as a stream and as tensors, whole and a byte
 * at a time. How it is cut up must not matter. */
#include "clients/library/parts.h"
#include "tests/fuzz/require.h"

static int hash_event(void *hash, const char *json) {
    while (*json) *(uint64_t *)hash = *(uint64_t *)hash * 31 + (unsigned char)*json++;
    return 0;
}

static uint64_t read_reply(const char *at, const char *end, bool is_stream, size_t piece_bytes) {
    helmgemm_client client = {.server = "server", .reply_limit_bytes = 4096};
    helmgemm_call *call = helmgemm_call_create_infer(&client, "m", NULL);
    uint64_t hash = 0;
    if (is_stream) helmgemm_call_set_listener(call, hash_event, &hash);
    for (const char *line_end; at < end && *at != '\n' && (line_end = memchr(at, '\n', end - at)); at = line_end + 1)
        hg_call_take_header(call, at, line_end - at);
    for (at += at < end; at < end && hg_call_take_body(call, at, hg_min(end - at, piece_bytes));)
        at += hg_min(end - at, piece_bytes);
    if (call->status == HELMGEMM_OK) hg_call_finish_reply(call);
    for (size_t i = 0, bytes; i < helmgemm_call_output_count(call); i++) {
        const unsigned char *data = helmgemm_call_output_data(call, i, &bytes);
        fuzz_require((uintptr_t)data % sizeof(double) == 0, "an output is aligned");
        while (bytes) hash = hash * 31 + data[--bytes];
    }
    hash += call->status + (helmgemm_call_joules(call) > 0);
    helmgemm_call_destroy(call);
    return hash;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    const char *text = (const char *)data;
    for (int is_stream = 0; is_stream < 2; is_stream++)
        fuzz_require(read_reply(text, text + bytes, is_stream, 1) == read_reply(text, text + bytes, is_stream, bytes),
                     "pieces read as the whole does");
    return 0;
}

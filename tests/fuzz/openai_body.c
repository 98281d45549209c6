/* Any bytes as the body of each /v1 route that generates, and after a NUL as what the model says. The reply must be
 * strict JSON, or a stream of it; it must not blame the server; and the request must give back its memory. */
#include <openssl/crypto.h>

#include "tests/fuzz/require.h"
#include "tests/server/openai/scripted.h"

static void stop(void) { scripted_stop(NULL); }

int LLVMFuzzerInitialize(const int *count, char ***arguments) {
    (void)count, (void)arguments;
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    /* Now, so that its own exit handler runs after our threads have ended. */
    OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG, NULL);
    fuzz_require(scripted_start(NULL) == 0 && atexit(stop) == 0, "the server starts");
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    const char *body = (const char *)data;
    const size_t body_bytes = strnlen(body, bytes), skipped = body_bytes + (body_bytes < bytes);
    char *said = strndup(body + skipped, hg_min(bytes - skipped, 200));
    script.text = said;
    const char *route = memmem(body, body_bytes, "\"messages\"", strlen("\"messages\"")) ? "POST /v1/chat/completions"
                        : memmem(body, body_bytes, "\"input\"", strlen("\"input\""))     ? "POST /v1/responses"
                                                                                         : "POST /v1/completions";
    const test_reply reply = scripted_send(route, "", body, body_bytes);
    fuzz_require(reply.status == 200 || reply.status == 400 || reply.status == 404, "the server is not at fault");
    fuzz_require(script.row_status == reply.status, "the row has the reply's status");
    if (test_header(&reply, "Transfer-Encoding"))
        test_events(reply);
    else if (reply.status == 200)
        test_document(reply);
    else
        fuzz_require(*test_string_at(test_document(reply), "error.message"), "a refusal is explained");
    fuzz_require(scripted_reset(NULL) == 0, "the memory is given back");
    free(said);
    return 0;
}

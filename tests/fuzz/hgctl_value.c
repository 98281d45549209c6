/* A tensor as it is typed to hgctl. Whatever is taken must be one that the library finds whole. */
#include "clients/hgctl/inputs.h"
#include "clients/library/parts.h"
#include "tests/fuzz/require.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    if (bytes < 2 || memchr(data, '@', bytes)) return 0; /* that would name a file */
    char *word = strndup((const char *)data + 1, bytes - 1);
    json_t *ports = json_pack("[{ss ss s[ii]}]", "name", "x", "datatype", hg_type_name(data[0] % HG_PLAIN_TYPE_COUNT),
                              "shape", -1, -1);
    hgctl_session session = {0};
    helmgemm_call *call = helmgemm_call_create_infer(&(helmgemm_client){0}, "m", NULL);
    const bool is_taken = hgctl_add_input(&session, call, ports, word);
    fuzz_require(is_taken ? call->status == HELMGEMM_OK : session.exit == HGCTL_USAGE, "it is whole, or refused");
    helmgemm_call_destroy(call);
    hg_arena_fini(&session.arena);
    json_decref(ports);
    free(word);
    return 0;
}

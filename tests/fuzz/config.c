/* Any bytes as the config file. One that is taken must find each of its own names and keys, and have usable limits. */
#include "server/tenants/config.h"

#include "tests/fuzz/require.h"

static void check(const hg_config *config) {
    for (size_t i = 0; i < config->party_count; i++) {
        const hg_party *party = config->parties[i];
        fuzz_require(hg_config_find_name(config, party->name) == party, "a name is found");
        fuzz_require(party->weight > 0 && party->limits.concurrency >= 0, "the weight and the concurrency are sane");
        for (int period = 0; period < HG_PERIOD_COUNT; period++)
            fuzz_require(party->limits.requests[period] >= 0 && party->limits.energy_uj[period] >= 0,
                         "no limit overflows");
    }
    for (size_t i = 0; i < config->key_count; i++)
        fuzz_require(hg_config_find_key(config, &config->keys[i].hash) == config->keys[i].party, "a key is found");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    hg_config config;
    hg_error err = {""};
    if (hg_config_parse(&config, (const char *)data, bytes, &err) == HG_OK) {
        fuzz_require(memmem(data, bytes, "[end]", strlen("[end]")) != NULL, "the file is whole");
        check(&config);
    } else {
        fuzz_require(*err.text, "a refusal is explained");
    }
    hg_config_fini(&config);
    return 0;
}

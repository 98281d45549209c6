/* `helmgemm key new` and `helmgemm config check` */
#include <stdio.h>

#include "server/cli/commands.h"
#include "server/tenants/config.h"

hg_status hg_command_key(hg_options *options, hg_error *err) {
    (void)options;
    hg_key_text key;
    HG_TRY(hg_key_make(&key, err));
    const hg_key_hash hash = hg_key_hash_of(key.text);
    fputs("The first line is the key, which is shown only this once. The second goes in the config file.\n", stderr);
    printf("%s\nkey = %s\n", key.text, hg_key_hash_format(&hash).text);
    return HG_OK;
}

hg_status hg_command_config(hg_options *options, hg_error *err) {
    const char *path = options->service.registry.sources.models[1];
    hg_config config;
    const hg_status status = hg_config_load(&config, path, err);
    size_t counts[HG_ROLE_COUNT] = {0};
    for (size_t i = 0; i < config.party_count; i++) counts[config.parties[i]->role]++;
    if (status == HG_OK)
        printf("%s is sound; tenants: %zu, operators: %zu, admins: %zu, keys: %zu, gateways: %zu\n", path,
               counts[HG_ROLE_TENANT], counts[HG_ROLE_OPERATOR], counts[HG_ROLE_ADMIN], config.key_count,
               config.gateway_count);
    hg_config_fini(&config);
    return status;
}

/* `helmgemm pull` */
#include <stdio.h>

#include "server/cli/commands.h"
#include "server/log.h"

hg_status hg_command_pull(hg_options *options, hg_error *err) {
    const hg_registry_options *given = &options->service.registry;
    for (size_t i = 0; i < given->sources.model_count; i++) {
        hg_model_location location;
        HG_TRY(hg_model_locate(given->sources.models[i], given->progress, given->progress_context, &location, err));
        if (location.warning.text[0]) hg_log(HG_LOG_WARNING, "%s", location.warning.text);
        puts(location.path);
    }
    return HG_OK;
}

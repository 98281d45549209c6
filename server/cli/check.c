/* `helmgemm check` */
#include <stdio.h>

#include "base/utf8.h"
#include "server/cli/commands.h"
#include "server/repository/inspect.h"

static void print_line(const char *before, const char *text, const char *after) {
    char safe[sizeof(hg_error) * HG_ESCAPE_BYTES];
    hg_escape_controls(safe, text);
    printf("%s%s%s\n", before, safe, after);
}

static void print_findings(const char *before, const hg_findings *findings) {
    size_t shown = 0;
    for (const hg_finding *each = findings->first; each; each = each->next, shown++) print_line(before, each->text, "");
    if (shown < findings->count) printf("%sand %zu more\n", before, findings->count - shown);
}

static bool check_one(const hg_sources *sources, const hg_source *source) {
    hg_arena arena = {0};
    hg_findings refusals = {.arena = &arena}, warnings = {.arena = &arena};
    hg_source_inspect(source, &refusals, &warnings);
    for (const hg_source *other = sources->items; other < source; other++)
        if (other->name != source->name && strcmp(other->name, source->name) == 0)
            hg_findings_add(&refusals, "%s has the same name", other->location);
    hg_error title;
    hg_error_set(&title, "%s%s%s", source->name, source->version ? "/" : "", source->version ? source->version : "");
    print_line("", title.text, refusals.count ? ": cannot be served" : ": ok");
    print_findings("  ", &refusals);
    print_findings("  warning: ", &warnings);
    hg_arena_fini(&arena);
    return refusals.count == 0;
}

hg_status hg_command_check(hg_options *options, hg_error *err) {
    const hg_source_options *given = &options->service.registry.sources;
    const hg_source_options wanted = {
        .repositories = given->models, .repository_count = given->model_count, .follows_links = given->follows_links};
    hg_sources sources;
    const hg_status status = hg_sources_list(&sources, &wanted, err);
    size_t refused_count = 0;
    for (size_t i = 0; status == HG_OK && i < sources.count; i++)
        refused_count += !check_one(&sources, &sources.items[i]);
    hg_arena_fini(&sources.arena);
    fflush(stdout);
    if (!refused_count) return status;
    return hg_fail(err, HG_INVALID, "%zu of %zu cannot be served", refused_count, sources.count);
}

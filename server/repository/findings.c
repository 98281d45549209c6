#include "server/repository/findings.h"

#include <stdarg.h>
#include <stdio.h>

void hg_findings_add(hg_findings *findings, const char *format, ...) {
    hg_error line, ignored;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line.text, sizeof line.text, format, arguments);
    va_end(arguments);
    for (const hg_finding *each = findings->first; each; each = each->next)
        if (strcmp(each->text, line.text) == 0) return;
    if (findings->count++ >= HG_MAX_FINDINGS) return;
    const size_t bytes = strlen(line.text) + 1;
    hg_finding *finding = hg_arena_array(findings->arena, 1, sizeof *finding + bytes, &ignored);
    if (!finding) return;
    memcpy(finding->text, line.text, bytes);
    *(findings->last ? &findings->last->next : &findings->first) = finding;
    findings->last = finding;
}

void hg_findings_add_all(hg_findings *findings, const hg_findings *more) {
    size_t kept = 0;
    for (const hg_finding *each = more->first; each; each = each->next, kept++)
        hg_findings_add(findings, "%s", each->text);
    findings->count += more->count - kept;
}

hg_error hg_findings_join(const hg_findings *findings) {
    hg_error line = {""};
    const int room = (int)(sizeof line.text - sizeof "; and 1000000 more");
    int used = 0;
    size_t shown = 0;
    for (const hg_finding *each = findings->first; each; each = each->next, shown++) {
        if (used && used + 2 + strlen(each->text) > (size_t)room) break;
        used += snprintf(line.text + used, sizeof line.text - used, "%s%.*s", used ? "; " : "", room, each->text);
    }
    if (shown < findings->count)
        snprintf(line.text + used, sizeof line.text - used, "; and %zu more", findings->count - shown);
    return line;
}

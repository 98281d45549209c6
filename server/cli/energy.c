/* `helmgemm energy` */
#include <stdio.h>

#include "server/cli/commands.h"
#include "server/cli/energy_table.h"
#include "server/log.h"
#include "store/query/encode.h"
#include "store/query/query.h"

enum { MAX_ROWS = 1000000 };

static hg_status print_report(const hg_report *report, const char *ledger_name) {
    const hg_format format = report->question->format;
    if (format == HG_FORMAT_TABLE) return hg_energy_print_table(report, ledger_name);
    hg_text text = {.arena = report->arena, .err = report->err};
    (format == HG_FORMAT_CSV ? hg_report_write_csv : hg_report_write_json)(report, &text);
    HG_TRY(hg_text_status(&text));
    fwrite(text.data, 1, text.bytes, stdout);
    for (const char *note = NULL; format == HG_FORMAT_CSV && (note = hg_report_next_note(report, note));)
        hg_log(HG_LOG_INFO, "%s", note);
    return HG_OK;
}

hg_status hg_command_energy(hg_options *options, hg_error *err) {
    hg_energy_options *energy = &options->energy;
    if (!energy->ledger_count) energy->ledgers[energy->ledger_count++] = options->service.ledger_path;
    if (energy->export_path) return hg_query_export(energy->ledgers[0], energy->export_path, err);
    const hg_query_scope scope = {energy->ledgers, energy->ledger_count, .max_rows = MAX_ROWS};
    hg_arena arena = {.budget = &options->budget};
    hg_report report;
    hg_status status = hg_query_answer(&scope, &energy->question, &arena, &report, err);
    if (status == HG_OK) status = print_report(&report, energy->ledger_count == 1 ? energy->ledgers[0] : "the ledgers");
    hg_arena_fini(&arena);
    return status;
}

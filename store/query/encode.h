/* A report for programs to read. */
#pragma once

#include "store/query/report.h"

/* One object, with a line for each row. */
void hg_report_write_json(const hg_report *report, hg_text *out);
/* RFC 4180: the names of the columns, and then the rows alone, so that they can be summed. Text that a spreadsheet
 * would take for a formula gets an apostrophe before it, and control characters are escaped. */
void hg_report_write_csv(const hg_report *report, hg_text *out);

/* A report for people to read. */
#pragma once

#include "store/query/report.h"

/* Prints its range, its table without the columns that say nothing, and its notes. */
HG_MUST_CHECK hg_status hg_energy_print_table(const hg_report *report, const char *ledger_name);

/* The commands. Each prints its result on standard output, and leaves a failure for `main` to log. */
#pragma once

#include "server/cli/options.h"

typedef struct {
    const char *name, *operands; /* a first operand in lower case is a verb, which must be given */
    hg_command_id id;
    size_t least_operands, most_operands;
    hg_status (*run)(hg_options *options, hg_error *err);
    const char *summary;
    const char *notes; /* whole lines, or NULL. Each indented one starts with a word that may be the operand */
} hg_command;

/* It ends with a zeroed entry. */
extern const hg_command hg_commands[];

HG_MUST_CHECK hg_status hg_command_serve(hg_options *options, hg_error *err);
HG_MUST_CHECK hg_status hg_command_plan(hg_options *options, hg_error *err);
HG_MUST_CHECK hg_status hg_command_explain(hg_options *options, hg_error *err);
HG_MUST_CHECK hg_status hg_command_energy(hg_options *options, hg_error *err);
HG_MUST_CHECK hg_status hg_command_devices(hg_options *options, hg_error *err);
HG_MUST_CHECK hg_status hg_command_pull(hg_options *options, hg_error *err);
HG_MUST_CHECK hg_status hg_command_key(hg_options *options, hg_error *err);
HG_MUST_CHECK hg_status hg_command_config(hg_options *options, hg_error *err);
HG_MUST_CHECK hg_status hg_command_check(hg_options *options, hg_error *err);
HG_MUST_CHECK hg_status hg_command_manual(hg_options *options, hg_error *err);
HG_MUST_CHECK hg_status hg_command_completion(hg_options *options, hg_error *err);

/* Opens the devices that the options could use, and says once if it looked for a card and found none.
 * Afterwards the options name only FPGAs that are open: the CPU stands in for others. */
HG_MUST_CHECK hg_status hg_command_open_devices(hg_options *options, hg_devices *devices, hg_error *err);

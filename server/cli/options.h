/* The command line, parsed. The tables of flags.h say what each flag means, and which commands take it. */
#pragma once

#include "server/cli/samples.h"
#include "server/devices.h"
#include "server/http/server.h"
#include "server/service_setup.h"
#include "server/tenants/setup.h"

typedef enum {
    HG_COMMAND_SERVE = 1 << 0,
    HG_COMMAND_EXPLAIN = 1 << 1,
    HG_COMMAND_ENERGY = 1 << 2,
    HG_COMMAND_DEVICES = 1 << 3,
    HG_COMMAND_PULL = 1 << 4,
    HG_COMMAND_PLAN = 1 << 5,
    HG_COMMAND_KEY = 1 << 10,
    HG_COMMAND_CONFIG = 1 << 11,
    HG_COMMAND_CHECK = 1 << 12,
    HG_COMMAND_MANUAL = 1 << 13,
    HG_COMMAND_COMPLETION = 1 << 14,
} hg_command_id;

typedef struct {
    const char **ledgers;
    size_t ledger_count;
    hg_question question;
    const char *export_path; /* if it is set, there is no question */
} hg_energy_options;

/* It points into itself and into `argv`. The words that are not flags are in `service.registry.sources`. */
typedef struct {
    hg_arena arena;
    bool wants_help;
    const char *flag_name; /* of the one being read */
    hg_energy_options energy;
    hg_service_options service;
    hg_http_options http;
    size_t listen_count;
    const char *gemm_socket;
    hg_tenants_options tenants;
    bool allows_no_keys;
    hg_cpu_options cpu;
    const char *fpga;
    hg_remote_address *remotes;
    size_t remote_count;
    bool lends;
    bool verifies;
    hg_memory_budget budget;
    hg_pin *pins;
    hg_network *gateways;
    const char **repositories;

    hg_size_choice *sizes;
    size_t size_count;
    int repeats, tokens, streams;
    bool lists_all_steps;
    const char *explained_budget;

    const char *plans_in, *plans_out;
    bool searches_again;
} hg_options;

/* `argv[0]` is the command. The caller finishes the arena, on failure too. */
HG_MUST_CHECK hg_status hg_options_parse(hg_options *options, hg_command_id command, int argc, char **argv,
                                         hg_error *err);
void hg_options_print_help(hg_command_id command);

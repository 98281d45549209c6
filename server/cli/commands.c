#include "server/cli/commands.h"

static const char model_help[] =
    "MODEL is an .onnx file, a folder with one or with a checkpoint, or hf:OWNER/NAME[@REVISION][:FILE].\n";

static const char report_help[] = "\nREPORT is one of:\n"
                                  "  totals        of requests, filtered and grouped; the default\n"
                                  "  bill          all that the meters read, shared among the tenants\n"
                                  "  meters        the same by meter: requests, idle, server and other\n"
                                  "  power         watts over time; by default the last hour\n"
                                  "  events        restarts, loads, plan changes and faults\n"
                                  "  layers        by model, layer, device and precision\n"
                                  "  requests      the newest, or those with the most energy\n"
                                  "  request ID    one, with its devices\n"
                                  "  export FILE   no report, but a snapshot of the ledger\n";

const hg_command hg_commands[] = {
    {"serve", "[NAME=]MODEL...", HG_COMMAND_SERVE, 1, SIZE_MAX, hg_command_serve,
     "Serve models over HTTP, with an energy row for each request", model_help},
    {"plan", "MODEL", HG_COMMAND_PLAN, 1, 1, hg_command_plan,
     "Find the cheapest precisions inside an accuracy budget, and store them", model_help},
    {"explain", "MODEL", HG_COMMAND_EXPLAIN, 1, 1, hg_command_explain,
     "Time each layer's GEMM against its device's measured peak", model_help},
    {"energy", "[REPORT]", HG_COMMAND_ENERGY, 0, 2, hg_command_energy,
     "Report on the ledger: totals, bills, power and events", report_help},
    {"devices", "", HG_COMMAND_DEVICES, 0, 0, hg_command_devices, "List the devices, their precisions and meters",
     NULL},
    {"pull", "MODEL...", HG_COMMAND_PULL, 1, SIZE_MAX, hg_command_pull, "Download models, and print their paths",
     model_help},
    {"check", "DIR...", HG_COMMAND_CHECK, 1, SIZE_MAX, hg_command_check,
     "List all that cannot be served of model repositories", NULL},
    {"key", "new", HG_COMMAND_KEY, 1, 1, hg_command_key, "Make an API key, and its line for the config file", NULL},
    {"config", "check FILE", HG_COMMAND_CONFIG, 2, 2, hg_command_config, "Say whether a server would take the file",
     NULL},
    {"manual", "", HG_COMMAND_MANUAL, 0, 0, hg_command_manual, "Print the man page", NULL},
    {"completion", "bash", HG_COMMAND_COMPLETION, 1, 1, hg_command_completion, "Print the shell's completion script",
     NULL},
    {0},
};

/* Flags of `helmgemm explain`. */
#include "server/cli/flags.h"

static hg_status add_shape(hg_options *options, const char *text, hg_error *err) {
    return hg_size_choice_parse(text, false, &options->sizes[options->size_count++], err);
}

static hg_status add_dim(hg_options *options, const char *text, hg_error *err) {
    return hg_size_choice_parse(text, true, &options->sizes[options->size_count++], err);
}

static hg_status set_tokens(hg_options *options, const char *text, hg_error *err) {
    return hg_flag_parse_int(text, 1 << 24, &options->tokens, err);
}

static hg_status set_streams(hg_options *options, const char *text, hg_error *err) {
    return hg_flag_parse_int(text, HG_MAX_BATCH, &options->streams, err);
}

static hg_status set_repeats(hg_options *options, const char *text, hg_error *err) {
    return hg_flag_parse_int(text, 1000000, &options->repeats, err);
}

const hg_flag hg_explain_flags[] = {
    {"--shape", "INPUT=1x128", EXPLAIN, add_shape, 0, "an input's shape; repeatable"},
    {"--dim", "SYMBOL=N", EXPLAIN, add_dim, 0, "a free dimension, as in batch_size=8; repeatable"},
    {"--tokens", "N", EXPLAIN, set_tokens, 0, "in a language model's prompt; default: 128"},
    {"--streams", "N", EXPLAIN, set_streams, 0, "in its decode step; default: 1"},
    {"--repeats", "N", EXPLAIN, set_repeats, 0, "each time is the best of N runs; default: 10"},
    {"--budget", "BUDGET", EXPLAIN, STORED(explained_budget), "run the stored plan that meets it; default: exact"},
    {"--db", "FILE", EXPLAIN, STORED(service.ledger_path), "with stored plans and costs; default: the usual ledger"},
    {"--all-steps", NULL, EXPLAIN, STORED(lists_all_steps), "list the other steps among the layers"},
    {0},
};

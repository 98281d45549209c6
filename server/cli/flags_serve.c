/* Flags for how a server listens, and what it admits. */
#include "server/cli/flags.h"

static hg_status add_gateway(hg_options *options, const char *text, hg_error *err) {
    return hg_network_parse(text, &options->gateways[options->http.gateway_count++], err);
}

static hg_status set_max_body(hg_options *options, const char *text, hg_error *err) {
    HG_TRY(hg_flag_parse_bytes(text, &options->http.max_body_bytes, err));
    options->http.max_upload_bytes = options->http.max_body_bytes;
    return HG_OK;
}

static hg_status set_max_queue(hg_options *options, const char *text, hg_error *err) {
    int64_t count;
    HG_TRY(hg_flag_parse_count(text, 1000000, &count, err));
    options->service.limits.max_queue = count;
    return HG_OK;
}

static hg_status set_max_batch(hg_options *options, const char *text, hg_error *err) {
    int64_t count;
    HG_TRY(hg_flag_parse_count(text, HG_MAX_BATCH, &count, err));
    options->service.limits.max_batch = count;
    return HG_OK;
}

const hg_flag hg_serve_flags[] = {
    {"--listen", "HOST:PORT", SERVE, STORED(http.listen), "default: 127.0.0.1:8000"},
    {"--gateway", "ADDRESS[/BITS]", SERVE, add_gateway, 0,
     "believe the tenant that requests from there name; repeatable"},
    {"--tenant-header", "NAME", SERVE, STORED(http.tenant_header),
     "where a gateway names it; default: Helmgemm-Tenant"},
    {"--max-body", "SIZE", SERVE, set_max_body, 0, "of a request; default: 64M, and 2G with a recording"},
    {"--max-queue", "N", SERVE, set_max_queue, 0, "requests that may wait for one model; default: 1024"},
    {"--max-batch", "N", SERVE, set_max_batch, 0, "requests, or generated texts, that run together; default: 32"},
    {0},
};

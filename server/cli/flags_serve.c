/* Flags for how a server listens, and what it admits. */
#include <stdlib.h>
#include <string.h>

#include "server/cli/flags.h"

enum { MAX_DRAIN_S = 86400 };

static hg_status add_listener(hg_options *options, const char *text, hg_error *err) {
    if (options->listen_count == HG_HTTP_MAX_LISTENERS)
        return hg_fail(err, HG_INVALID, "a server listens in %d places at most", HG_HTTP_MAX_LISTENERS);
    options->http.listen[options->listen_count++] = text;
    return HG_OK;
}

static hg_status parse_seconds(const char *text, uint32_t *out_ms, hg_error *err) {
    char *unit;
    const double seconds = strtod(text, &unit);
    if (unit == text || (*unit && strcmp(unit, "s") != 0) || !(seconds >= 0 && seconds <= MAX_DRAIN_S))
        return hg_fail(err, HG_INVALID, "expected seconds, from 0 to %d", MAX_DRAIN_S);
    *out_ms = (uint32_t)(seconds * 1000);
    return HG_OK;
}

static hg_status set_drain_delay(hg_options *options, const char *text, hg_error *err) {
    return parse_seconds(text, &options->http.drain_delay_ms, err);
}

static hg_status set_drain_timeout(hg_options *options, const char *text, hg_error *err) {
    return parse_seconds(text, &options->http.drain_timeout_ms, err);
}

static hg_status add_gateway(hg_options *options, const char *text, hg_error *err) {
    return hg_network_parse(text, &options->gateways[options->tenants.gateway_count++], err);
}

static hg_status set_max_body(hg_options *options, const char *text, hg_error *err) {
    HG_TRY(hg_parse_bytes(text, &options->http.max_body_bytes, err));
    options->http.max_upload_bytes = options->http.max_body_bytes;
    return HG_OK;
}

static hg_status set_max_resident(hg_options *options, const char *text, hg_error *err) {
    return hg_parse_bytes(text, &options->service.max_resident_bytes, err);
}

static hg_status set_max_queue(hg_options *options, const char *text, hg_error *err) {
    int64_t count;
    HG_TRY(hg_parse_count(text, 1000000, &count, err));
    options->service.limits.max_queue = count;
    return HG_OK;
}

static hg_status set_max_batch(hg_options *options, const char *text, hg_error *err) {
    int64_t count;
    HG_TRY(hg_parse_count(text, HG_MAX_BATCH, &count, err));
    options->service.limits.max_batch = count;
    return HG_OK;
}

const hg_flag hg_serve_flags[] = {
    {"--listen", "HOST:PORT", SERVE, add_listener, 0, "or unix:PATH; repeatable; default: 127.0.0.1:8000"},
    {"--tls-cert", "FILE", SERVE, STORED(http.certificate_path), "serve https with this PEM certificate and its chain"},
    {"--tls-key", "FILE", SERVE, STORED(http.key_path), "its key; default: in the certificate's file"},
    {"--access-log", "FILE", SERVE, STORED(http.access_log_path),
     "append a line of JSON for each request; - is stdout"},
    {"--gemm-socket", "FILE", SERVE, STORED(gemm_socket), "take GEMM calls on this Unix socket; it needs no model"},
    {"--drain-delay", "SECONDS", SERVE, set_drain_delay, 0, "after SIGTERM, serve on while not ready; default: 0"},
    {"--drain-timeout", "SECONDS", SERVE, set_drain_timeout, 0,
     "then wait so long for requests under way; default: 25"},
    {"--config", "FILE", SERVE, STORED(tenants.config_path), "tenants, keys and quotas; SIGHUP reads it again"},
    {"--allow-no-keys", NULL, SERVE, STORED(allows_no_keys), "listen beyond loopback, and let in all who come"},
    {"--gateway", "ADDRESS[/BITS]", SERVE, add_gateway, 0,
     "believe the tenant that requests from there name; repeatable"},
    {"--tenant-header", "NAME", SERVE, STORED(tenants.tenant_header),
     "where a gateway names it; default: Helmgemm-Tenant"},
    {"--max-body", "SIZE", SERVE, set_max_body, 0, "of a request; default: 64M, and 2G with a recording"},
    {"--max-resident", "SIZE", SERVE, set_max_resident, 0,
     "a tenant's resident operands; default: 1/8 of --max-memory"},
    {"--max-queue", "N", SERVE, set_max_queue, 0, "requests that may wait for one model; default: 1024"},
    {"--max-batch", "N", SERVE, set_max_batch, 0, "requests, or generated texts, that run together; default: 32"},
    {0},
};

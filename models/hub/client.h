/* HTTP to the hub, set up from HF_ENDPOINT, HF_TOKEN and HF_HUB_DOWNLOAD_TIMEOUT. The token goes to the endpoint's own
 * scheme, host and port, and nowhere else. */
#pragma once

#include <curl/curl.h>
#include <jansson.h>
#include <limits.h>
#include <stdbool.h>

#include "base/status.h"

typedef struct {
    CURL *curl;
    char endpoint[PATH_MAX], token[PATH_MAX];
    long stall_seconds;
    int attempts; /* in a row that gain nothing, before a request fails */
} hg_hub_client;

/* Where a body goes. A transfer that breaks is taken up again at `offset`, or else starts over from 0. */
typedef struct hg_hub_sink {
    hg_status (*write)(struct hg_hub_sink *sink, const char *data, size_t bytes, hg_error *err);
    uint64_t offset, limit_bytes;
    bool can_resume;
} hg_hub_sink;

/* hg_hub_client_fini accepts a client that is zeroed or failed here. */
HG_MUST_CHECK hg_status hg_hub_client_init(hg_hub_client *client, hg_error *err);
void hg_hub_client_fini(hg_hub_client *client);

/* Percent-encodes all but the characters in `kept` and those that never need it. */
HG_MUST_CHECK hg_status hg_hub_escape(const char *text, const char *kept, char out[PATH_MAX], hg_error *err);

HG_MUST_CHECK hg_status hg_hub_get(hg_hub_client *client, const char *url, hg_hub_sink *sink, hg_error *err);
/* The caller owns the document. An array that the hub gives in pages comes back whole. */
HG_MUST_CHECK hg_status hg_hub_get_json(hg_hub_client *client, const char *url, json_t **out, hg_error *err);

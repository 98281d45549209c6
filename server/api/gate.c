#include "server/api/gate.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <strings.h>

#include "server/api/openai/fault.h"
#include "server/service.h"

enum { MAX_BASIC_BYTES = 1024 };

static bool only_reads(const hg_http_exchange *exchange) {
    return strcmp(exchange->method, "GET") == 0 || strcmp(exchange->method, "HEAD") == 0;
}

/* What follows the scheme's name, or NULL. */
static const char *credentials_of(const char *header, const char *scheme) {
    const size_t length = strlen(scheme);
    if (!header || strncasecmp(header, scheme, length) != 0 || header[length] != ' ') return NULL;
    return header + length + strspn(header + length, " ");
}

/* The password, whatever the user's name. */
static const char *decode_basic(const char *credentials, char room[MAX_BASIC_BYTES]) {
    const size_t length = strlen(credentials);
    const int bytes =
        length < MAX_BASIC_BYTES ? EVP_DecodeBlock((uint8_t *)room, (const uint8_t *)credentials, (int)length) : 0;
    room[hg_max(bytes, 0)] = '\0';
    const char *colon = strchr(room, ':');
    return colon ? colon + 1 : "";
}

/* The last, since a gateway may add its header after one that its caller forged. */
static const char *find_last_header(const void *exchange, const char *name) {
    const char *last = NULL;
    for (const char *each = NULL; (each = hg_http_next_header(exchange, name, each));) last = each;
    return last;
}

static void send_refusal(hg_http_exchange *exchange) {
    if (strncmp(exchange->route->pattern, "/v1", strlen("/v1")) == 0)
        hg_openai_send_error(exchange, &(hg_openai_fault){HG_INVALID, exchange->refusal_status, exchange->state,
                                                          .message = exchange->refusal.text});
    else
        hg_http_send_error(exchange, exchange->refusal_status, exchange->refusal.text);
}

static hg_http_task *refuse(hg_http_exchange *exchange, const hg_refusal *refusal) {
    exchange->refusal_status = refusal->http_status;
    exchange->refusal = refusal->error;
    exchange->state = (void *)refusal->code;
    if (refusal->http_status == 401) {
        if (only_reads(exchange)) hg_http_add_header(exchange, "WWW-Authenticate", "%s", "Basic realm=\"helmgemm\"");
        hg_http_add_header(exchange, "WWW-Authenticate", "%s", "Bearer realm=\"helmgemm\"");
    }
    if (refusal->retry_after_s) hg_http_add_header(exchange, "Retry-After", "%" PRId64, refusal->retry_after_s);
    if (refusal->is_lasting) hg_http_add_header(exchange, "X-Should-Retry", "%s", "false");
    return send_refusal;
}

/* Basic is for browsers. They send it along with any other site's requests too, so it opens nothing but reading. */
static hg_http_task *admit(hg_http_exchange *exchange) {
    hg_tenants *tenants = hg_service_tenants(exchange->context);
    if (!tenants) return NULL;
    char room[MAX_BASIC_BYTES];
    const char *header = hg_http_header(exchange, "Authorization");
    const char *basic = header && only_reads(exchange) ? credentials_of(header, "Basic") : NULL;
    const hg_approach approach = {(hg_access)exchange->route->access,
                                  basic ? decode_basic(basic, room) : credentials_of(header, "Bearer"),
                                  hg_http_peer(exchange), find_last_header, exchange};
    hg_refusal refusal;
    const bool is_admitted = hg_tenants_admit(tenants, &approach, &exchange->caller, &refusal);
    if (exchange->caller) exchange->tenant = hg_caller_name(exchange->caller);
    if (is_admitted) {
        exchange->max_body_bytes = hg_caller_max_body_bytes(exchange->caller);
        return NULL;
    }
    if (basic && refusal.http_status == 403) refusal.http_status = 401; /* or the browser would never ask again */
    return refuse(exchange, &refusal);
}

static void dismiss(hg_http_exchange *exchange) { hg_caller_release(exchange->caller); }

const hg_http_gate *hg_api_gate(void) {
    static const hg_http_gate gate = {admit, dismiss};
    return &gate;
}

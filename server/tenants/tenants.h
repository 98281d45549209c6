/* Who is asking, and whether they may. It knows no transport. Safe from any thread, and waits for nothing but a short
 * lock, so the event loop may call it.
 *
 *   hg_tenants_admit -> [hg_request_init -> hg_caller_sign -> ... -> hg_service_record] -> hg_caller_release
 *
 * A server with no config file and no gateway has no tenants. Its hg_tenants and its callers are NULL, which every
 * function here takes: such a caller is the default tenant, and may do anything. */
#pragma once

#include <stdbool.h>

#include "base/wire/text.h"
#include "store/query/question.h"

typedef struct hg_tenants hg_tenants;
/* One request's caller, under the rules of the moment when it came. */
typedef struct hg_caller hg_caller;

struct hg_request;
struct sockaddr_storage;

/* Whom something is for. Admins may do everything. */
typedef enum {
    HG_FOR_ADMINS,    /* changes */
    HG_FOR_OPERATORS, /* reading about the whole server */
    HG_FOR_TENANTS,   /* reading about one's own part of it; operators too */
    HG_FOR_WORK,      /* what a tenant is billed for: it has a row in the ledger, and counts against the quotas */
    HG_FOR_ANYBODY,   /* probes */
} hg_access;

typedef struct {
    hg_access access;
    const char *key; /* or NULL */

    /* For a transport that a gateway may speak. The header's value must last until the admission returns. */
    const struct sockaddr_storage *peer;
    const char *(*find_header)(const void *context, const char *name);
    const void *context;
} hg_approach;

typedef struct {
    int http_status;       /* 401, 403, 429 or 503 */
    const char *code;      /* "invalid_api_key", "insufficient_quota" */
    int64_t retry_after_s; /* with 429 */
    bool is_lasting;       /* a client should not wait for it by itself */
    hg_error error;
} hg_refusal;

/* False if it is refused, which has no row in the ledger. Release the caller in either case. */
HG_MUST_CHECK bool hg_tenants_admit(hg_tenants *tenants, const hg_approach *approach, hg_caller **out,
                                    hg_refusal *refusal);
/* Once the request is over, and its reply is written. */
void hg_caller_release(hg_caller *caller);

/* It lasts until the release. NULL for one that was refused as a stranger; nothing below takes a refused one. */
const char *hg_caller_name(const hg_caller *caller);
/* False for a tenant, who sees only its own energy and requests. */
bool hg_caller_sees_all(const hg_caller *caller);
/* A model that it may not use must look like one that is not there. */
bool hg_caller_may_use(const hg_caller *caller, const char *model);
/* Each is 0 unless the tenant's section gives it. */
size_t hg_caller_max_body_bytes(const hg_caller *caller);
size_t hg_caller_max_resident_bytes(const hg_caller *caller);
/* Fills the gaps in `factors` from the config file. */
void hg_caller_add_factors(const hg_caller *caller, hg_energy_factors *factors);
/* True if a key or a gateway said who it is. */
bool hg_caller_is_identified(const hg_caller *caller);
/* The limits of a tenant and their use, or for one who sees all, those of each tenant in the file. It may take long. */
void hg_caller_print_usage(const hg_caller *caller, hg_text *text);

/* Reports wait in one short queue, so a tenant has only a few at a time. False if this would be one too many. */
HG_MUST_CHECK bool hg_caller_begin_report(hg_caller *caller);

/* Makes the request the caller's: its tenant, weight, budgets and batches, and the quota that its joules count against.
 * A caller signs one request, and outlives it. */
void hg_caller_sign(hg_caller *caller, struct hg_request *request);

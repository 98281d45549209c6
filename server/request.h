/* One inference request, from its first byte to its row in the ledger. The route owns the storage and hands it from
 * thread to thread; only one thread uses it at a time.
 *
 *   hg_request_init -> [hg_service_submit -> on_computed] -> hg_service_record -> on_recorded -> hg_request_fini
 *
 * A request that is refused, or cannot be parsed, skips the part in brackets. */
#pragma once

#include <stdatomic.h>
#include <sys/queue.h>

#include "models/runner.h"
#include "models/speech/transcriber.h"
#include "models/text/generate/generator.h"
#include "policy/budget.h"
#include "store/accounts/accounts.h"

#define HG_BUDGET_HEADER "Helmgemm-Budget"
#define HG_TIMEOUT_HEADER "Helmgemm-Timeout"

typedef struct hg_request hg_request;

/* Called once, on one of the service's threads, which it should hand back at once. */
typedef void hg_request_callback(hg_request *request);

struct hg_request {
    /* Charged to the server's memory budget. The route keeps its parsed inputs here, and the outputs arrive here. */
    hg_arena arena;

    /* Init fills `id`, for X-Request-Id. The route fills `route`, `tenant`, `model` and `caller_id`. The service fills
     * `plan`, `energy_uj` and `energy_source`, for the reply's other headers: init gives them the values of a request
     * that never ran. */
    hg_ledger_row row;

    /* The route fills `inputs` and `wanted`; the results are there for `on_computed`. */
    hg_job job;

    /* In place of the job's tensors, a route may give one of these three. `job.status` and `job.error` still tell how
     * it went, and the service fills the row's tokens. Neighbours that share a `prompt` pointer count it once. */
    hg_sequence *sequences;
    size_t sequence_count;
    const hg_passage *passages;
    size_t passage_count;
    hg_transcription *transcription;
    const char *cache_scope; /* only requests with the same text here share cached prompts; or NULL */

    /* Or this, for hg_service_submit_errand. */
    const struct hg_errand *errand;

    /* Its claim on the devices. Zeroed, it counts against one common share, and has all the time that it needs. */
    const char *share;    /* the name of the tenant whose share it counts against, or NULL */
    double weight;        /* of that share, which has that of its newest request; 0 stands for 1 */
    bool keeps_apart;     /* it never runs in one batch with a request of another share */
    uint64_t deadline_ns; /* by the monotonic clock, or 0. Then it ends with HG_BUSY, whether it waits or runs */
    uint64_t priority;    /* among its share's requests for one model, 1 goes first, then 2, and 0 last */

    /* Called on a worker each time that `row.energy_uj` has grown, by `added_uj`: some tens of times a second for a
     * long run. It holds up the device, and may call nothing of the service's. Or NULL. */
    void (*on_charged)(hg_request *request, int64_t added_uj);

    const char *budget_text;  /* what the caller gave as HG_BUDGET_HEADER, or NULL */
    const char *timeout_text; /* and as HG_TIMEOUT_HEADER, which may bring the deadline forward */

    /* The tenants', from hg_caller_sign; or NULL. */
    struct hg_caller *caller;
    const struct hg_budget_range *budgets;

    hg_request_callback *on_computed, *on_recorded;
    bool defers_start; /* an idle worker sleeps on until hg_service_start_deferred, for more may come at once */

    /* The route's. */
    void *context;
    bool is_submitted;
    atomic_bool has_hung_up;

    /* For `on_recorded`. If false the row could not be committed, and the reply is a 503 with `job.error`. */
    bool is_recorded;

    struct hg_service *service;
    uint64_t started_ns, first_token_ns; /* by the monotonic clock; the second is 0 until a token is generated */

    /* The planning's. */
    struct hg_planning *planning;
    hg_budget budget;
    struct hg_offer *checked_offer;
    hg_request_callback *on_ran; /* before `on_computed`; or NULL */

    /* The scheduler's. */
    hg_request *next;
    hg_tab *tab;
    struct hg_lane *lane;
    struct hg_track *track;
    struct hg_request_flow *flow;  /* NULL unless it waits or runs */
    LIST_ENTRY(hg_request) timing; /* among those whose deadline is watched */
    bool is_timed;
    uint64_t queued_ns, short_since_ns; /* the second is 0 until it has lacked memory */
    double cost_ns;                     /* what its flow is yet to be charged */
    size_t input_bytes;
    atomic_bool is_cancelled;
    hg_claim claim;
    bool is_done; /* with its steps */
    hg_text_job text_job;
    hg_speech_job speech_job;
    size_t embedded_count, step_passages, step_tokens;
};

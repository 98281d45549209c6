/* All that the routes see of the server: its models, its queue and its ledger. Everything here is safe from any thread
 * and waits for neither inference nor SQLite, so the event loop may call it. */
#pragma once

#include "models/vision/labels.h"
#include "models/vision/preprocessor.h"
#include "policy/planner.h"
#include "server/metrics/metrics.h"
#include "server/planning/view.h"
#include "server/repository/signature.h"
#include "server/repository/statistics.h"
#include "server/request.h"
#include "server/tenants/tenants.h"
#include "store/query/desk.h"
#include "store/query/question.h"

typedef struct hg_service hg_service;

typedef enum {
    HG_MODEL_LOADED,
    HG_MODEL_ON_DEMAND, /* evicted, or not needed yet: a request loads it */
    HG_MODEL_UNLOADED,  /* only an explicit load brings it */
    HG_MODEL_FAILED,
} hg_model_state;

/* One version of a model. It is fixed for as long as it is held: a change puts another in its place. */
typedef struct {
    const char *name;
    hg_model_state state;
    const char *version;             /* digits: the number of the folder that was chosen, and otherwise "1" */
    const hg_model *model;           /* for its ports and hg_model_check_inputs; NULL unless it is loaded */
    const hg_signature *signature;   /* its tensors as callers see them */
    hg_statistics *statistics;       /* since it was loaded */
    const hg_text_model *text;       /* NULL if it serves no text */
    const hg_speech_model *speech;   /* NULL if it transcribes nothing */
    const char *text_failure;        /* why a model that takes tokens serves no text, or NULL */
    const hg_preprocessor *pictures; /* NULL if it takes none */
    const char *picture_failure;     /* why its preprocessor did not load, or NULL */
    hg_labels labels;
    const char *repository; /* "OWNER/NAME" if it came from the hub, or NULL */
    const hg_draft *draft;  /* its layers, and the plan that it was loaded with */
    const char *failure;    /* why it is not loaded, or NULL */
    /* The most that a decoder's cache can hold of one sequence; at most its context. This alone changes, as other
     * models come and go, and any value that it has had will do. */
    _Atomic size_t cache_tokens;
} hg_served_model;

/* With no version, the highest. NULL if there is no such name or version. A model stays held for as long as anything
 * here uses it, a request too. Routes hold theirs through server/api/holding.h. */
const hg_served_model *hg_service_hold(hg_service *service, const char *name, const char *version);
/* `model` may be NULL. */
void hg_service_release(hg_service *service, const hg_served_model *model);

typedef enum { HG_HIGHEST_VERSIONS, HG_ALL_VERSIONS, HG_VERSION_CHOICES } hg_version_choice;

/* A name's versions stand together, the lowest first. */
typedef struct {
    const hg_served_model **items;
    size_t count;
} hg_model_list;

/* Models that are not loaded are listed too. */
HG_MUST_CHECK hg_status hg_service_hold_all(hg_service *service, hg_version_choice versions, hg_arena *arena,
                                            hg_model_list *out, hg_error *err);
void hg_service_release_all(hg_service *service, hg_model_list list);

typedef struct {
    bool is_loading;      /* or waits for its turn to */
    size_t waiting_count; /* requests, for that load */
    hg_error failure;     /* of the last load, if that left older versions in service; or empty */
} hg_load_news;

hg_load_news hg_service_load_news(hg_service *service, const char *name);

typedef enum {
    HG_ORDER_LOAD,    /* or reload. HG_NOT_FOUND for an unknown name; any failure leaves in service what was */
    HG_ORDER_UNLOAD,  /* requests that hold the model finish on it */
    HG_ORDER_REFRESH, /* with no name: brings the list of names up to date with the repositories, and loads nothing */
    HG_ORDER_DEMAND,  /* loads the model for a request, if it may be. HG_BUSY if a later try may fare better */
} hg_order_kind;

/* The caller's storage, as are the names, until `on_done`. */
typedef struct hg_model_order {
    hg_order_kind kind;
    const char *name, *version;                    /* only a demand has a version, and it need not */
    const char *config_json;                       /* for a load: stands in for config.pbtxt; or NULL */
    void (*on_done)(struct hg_model_order *order); /* on any thread, perhaps before hg_service_order returns */
    void *context;

    hg_status status;
    hg_error error;
    const hg_served_model *served; /* for a demand, as from hg_service_hold */
    bool is_withdrawn;

    struct hg_model_order *next; /* the registry's */
} hg_model_order;

/* It may look at the disk, so it is not for the event loop. It waits for no load. */
void hg_service_order(hg_service *service, hg_model_order *order);
/* Ends a demand's wait at once, though a load that has begun goes on. It may come before the order, or after its end.
 */
void hg_service_withdraw(hg_service *service, hg_model_order *demand);
/* False if a demand would be in vain. */
bool hg_service_may_demand(hg_service *service, const char *name);

/* HG_BUSY, with the reason, while no request can be taken because the ledger cannot be written. */
HG_MUST_CHECK hg_status hg_service_check_ready(hg_service *service, hg_error *err);
/* The same for one model, which is also not ready if no request can load it, or it lost its only device. */
HG_MUST_CHECK hg_status hg_service_check_model_ready(hg_service *service, const hg_served_model *model, hg_error *err);

/* What a model has in hand. A request that waits for its load, or for room in the cache, counts as waiting. */
typedef struct {
    size_t waiting_count, running_count;
    size_t used_pages, cache_pages; /* of a decoder's caches, as of their last steps */
} hg_backlog;

hg_backlog hg_service_backlog(hg_service *service, const hg_served_model *model);
/* With NULL, of the plan that the model's own budget gets now. With a budget, its plan need not be built yet. */
void hg_service_view_plans(hg_service *service, const hg_served_model *model, const hg_budget *budget,
                           hg_plan_view *out);
hg_metrics *hg_service_metrics(hg_service *service);
struct hg_gemm_office *hg_service_gemm_office(hg_service *service);
hg_tenants *hg_service_tenants(hg_service *service);

/* Where reports are made, and from what. */
typedef struct {
    hg_desk *desk;
    const char *ledger_path;
    hg_energy_factors factors;
} hg_service_reports;

const hg_service_reports *hg_service_get_reports(const hg_service *service);

/* To charge bodies and replies to, while they are held. */
hg_memory_budget *hg_service_budget(hg_service *service);
/* Has the idle models give back their activations. For a route that was refused memory, before it tries once more.
 * It may take milliseconds. */
void hg_service_reclaim_memory(hg_service *service);

/* Clears the request, stamps it with an id and the time, and ties its arena to the budget. */
void hg_request_init(hg_request *request, hg_service *service);
void hg_request_fini(hg_request *request);
/* Brings the deadline forward by `timeout_text`, as submitting does. */
HG_MUST_CHECK hg_status hg_request_read_timeout(hg_request *request, hg_error *err);

/* For a request that is ready to be submitted: settles its plan, and gives that plan's id. A card's fault may still
 * change it. HG_INVALID if the request's budget is none, or cannot be promised. */
HG_MUST_CHECK hg_status hg_service_choose_plan(hg_service *service, const hg_served_model *model, hg_request *request,
                                               const char **plan, hg_error *err);

/* Queues a request whose inputs have passed hg_model_check_inputs, or that has sequences, passages or a transcription.
 * HG_BUSY if the queue is full or the model is not ready, or as hg_service_choose_plan; there is then no callback.
 * Otherwise `on_computed` follows, perhaps before this returns, and `job.status` is HG_OK; HG_INVALID or HG_UNSUPPORTED
 * for the request's own fault; HG_NO_MEMORY; HG_DEVICE; or HG_BUSY if it expired or was shed. */
HG_MUST_CHECK hg_status hg_service_submit(hg_service *service, const hg_served_model *model, hg_request *request,
                                          hg_error *err);

/* The same for a request that has an `errand`. Its row names a model and a plan, such as "gemm" and "cpu-f32", of which
 * there must be few: the accounts keep each pair. A fault of the device is the request's: nothing runs again. */
HG_MUST_CHECK hg_status hg_service_submit_errand(hg_service *service, hg_request *request, hg_error *err);

/* Must follow the submission of requests that have `defers_start`. */
void hg_service_start_deferred(hg_service *service);

/* For a caller that hung up. True if the request was still waiting: `on_computed` will then not be called. Otherwise
 * it stops as soon as that costs no other request its work, and `on_computed` follows, with HG_BUSY unless it was
 * done. */
bool hg_service_cancel(hg_service *service, hg_request *request);

/* Writes the request's row, with the HTTP status that its reply will have. `on_recorded` follows within a few seconds
 * at worst, perhaps before this returns and on this thread; only then may the reply leave. */
void hg_service_record(hg_service *service, hg_request *request, int http_status);

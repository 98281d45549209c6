/* All that the routes see of the server: its models, its queue and its ledger. Everything here is safe from any thread
 * and waits for neither inference nor SQLite, so the event loop may call it. */
#pragma once

#include "models/vision/labels.h"
#include "models/vision/preprocessor.h"
#include "policy/planner.h"
#include "server/metrics/metrics.h"
#include "server/planning/view.h"
#include "server/request.h"
#include "store/query/desk.h"
#include "store/query/question.h"

typedef struct hg_service hg_service;

/* Fixed for as long as the service lives. */
typedef struct {
    const char *name;
    const char *version;             /* digits: the number of the folder that was chosen, and otherwise "1" */
    const hg_model *model;           /* for its ports and hg_model_check_inputs; NULL if it did not load */
    const hg_text_model *text;       /* NULL if it serves no text */
    const hg_speech_model *speech;   /* NULL if it transcribes nothing */
    const char *text_failure;        /* why its tokenizer or the like did not load, or NULL */
    const hg_preprocessor *pictures; /* NULL if it takes none */
    const char *picture_failure;     /* why its preprocessor did not load, or NULL */
    hg_labels labels;
    const char *repository; /* "OWNER/NAME" if it came from the hub, or NULL */
    const hg_draft *draft;  /* its layers, and the plan that it was loaded with */
    size_t cache_tokens;    /* the most that a decoder's cache can hold of one sequence; at most its context */
    const char *failure;    /* why it did not load, or NULL */
} hg_served_model;

/* Models that did not load are listed too. */
size_t hg_service_model_count(const hg_service *service);
const hg_served_model *hg_service_model(const hg_service *service, size_t index);
/* NULL if there is no such name. */
const hg_served_model *hg_service_find(const hg_service *service, const char *name);

/* HG_BUSY, with the reason, while no request can be taken because the ledger cannot be written. */
HG_MUST_CHECK hg_status hg_service_check_ready(hg_service *service, hg_error *err);
/* The same for one model, which is also not ready if it did not load, or lost its only device. */
HG_MUST_CHECK hg_status hg_service_check_model_ready(hg_service *service, const hg_served_model *model, hg_error *err);

/* What a model has in hand. A request that waits for room in the cache counts as waiting. */
typedef struct {
    size_t waiting_count, running_count;
    size_t used_pages, cache_pages; /* of a decoder's caches, as of their last steps */
} hg_backlog;

hg_backlog hg_service_backlog(hg_service *service, const hg_served_model *model);
/* With NULL, of the plan that the model's own budget gets now. With a budget, its plan need not be built yet. */
void hg_service_view_plans(hg_service *service, const hg_served_model *model, const hg_budget *budget,
                           hg_plan_view *out);
hg_metrics *hg_service_metrics(hg_service *service);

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

/* For a request that is ready to be submitted: settles its plan, and gives that plan's id. A card's fault may still
 * change it. HG_INVALID if the request's budget is none, or cannot be promised. */
HG_MUST_CHECK hg_status hg_service_choose_plan(hg_service *service, const hg_served_model *model, hg_request *request,
                                               const char **plan, hg_error *err);

/* Queues a request whose inputs have passed hg_model_check_inputs, or that has sequences, passages or a transcription.
 * HG_BUSY if the queue is full or the model is not ready, or as hg_service_choose_plan; there is then no callback.
 * Otherwise `on_computed` follows, perhaps before this returns, and `job.status` is HG_OK; HG_INVALID or HG_UNSUPPORTED
 * for the request's own fault; HG_NO_MEMORY; or HG_DEVICE. */
HG_MUST_CHECK hg_status hg_service_submit(hg_service *service, const hg_served_model *model, hg_request *request,
                                          hg_error *err);

/* Must follow the submission of requests that have `defers_start`. */
void hg_service_start_deferred(hg_service *service);

/* For a caller that hung up. True if the request was still waiting: `on_computed` will then not be called. Otherwise
 * a text or speech request stops after the step that is under way, and `on_computed` follows, with HG_BUSY unless it
 * was done. */
bool hg_service_cancel(hg_service *service, hg_request *request);

/* Writes the request's row, with the HTTP status that its reply will have. `on_recorded` follows within a few seconds
 * at worst, perhaps before this returns and on this thread; only then may the reply leave. */
void hg_service_record(hg_service *service, hg_request *request, int http_status);

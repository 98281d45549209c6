/* A kind of request that takes many short runs of a model: generating, embedding or transcribing. */
#pragma once

#include "server/charging.h"

/* One replica, as a task sees it. */
typedef struct {
    hg_engine *engine;
    uint32_t devices; /* a bit for each that the engine uses */
    const hg_text_model *text;
    const hg_speech_model *speech;
    size_t cache_pages, max_sequences;
    hg_memory_budget *budget;
    const _Atomic size_t *allowed_pages; /* of `cache_pages`, at the moment */
} hg_task_setting;

/* `worker` is the task's own state for one seat. It is used by one thread at a time, but while one step is paused,
 * another may run for other requests. */
typedef struct hg_task {
    bool has_one_worker; /* to a replica, since its state is large */
    hg_status (*create)(const hg_task_setting *setting, void **worker, hg_error *err);
    void (*destroy)(void *worker);
    void (*trim)(void *worker);

    /* A request that is removed can be added to another worker of the same model, and goes on. */
    void (*add)(void *worker, hg_request *request);
    void (*remove)(void *worker, hg_request *request);
    /* The request's `claim` holds for the steps that begin from now on. */
    void (*update_claim)(hg_request *request);
    /* Runs once, for the `members`: those that do not sit out. Some that have no work in it may leave that set while it
     * is paused. On success it sets each member's `is_done`, and for one that has failed alone its `job.status` and
     * `job.error`. On failure no request has changed; HG_BUSY if it was cancelled, or others hold what it needs. */
    hg_status (*step)(void *worker, const hg_request_set *members, hg_forward_result *run, hg_error *err);
    /* A member's, from when the step begins to run. */
    hg_run_work (*work_of)(const hg_request *request);

    /* For a request that no worker holds: frees what is left of it, and fills in its row's counts. */
    void (*finish)(hg_request *request);
    /* NULL for a task whose requests share no cache. */
    hg_cache_load (*cache_load)(const void *worker);
} hg_task;

extern const hg_task hg_generation_task, hg_embedding_task, hg_transcription_task;

/* Tokens in one run of a decoder. On a CPU more gain no speed, and would only hold back streams and other models. */
static inline size_t hg_task_step_tokens(const hg_task_setting *setting) { return setting->devices & 1 ? 256 : 4096; }

static inline void hg_task_report(hg_request *request, bool is_done, hg_status status, const hg_error *cause) {
    request->is_done = is_done;
    request->job.status = status;
    if (status != HG_OK) request->job.error = *cause;
}

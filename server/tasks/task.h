/* A kind of request that takes many short runs of a model: generating, embedding or transcribing. */
#pragma once

#include "server/request_queue.h"

/* One replica, as a task sees it. */
typedef struct {
    hg_engine *engine;
    uint32_t devices; /* a bit for each that the engine uses */
    const hg_text_model *text;
    const hg_speech_model *speech;
    size_t cache_pages, max_sequences;
    hg_memory_budget *budget;
} hg_task_setting;

/* `worker` is the task's own state for one replica's worker, and is used by one thread at a time. */
typedef struct hg_task {
    bool has_one_worker; /* to a replica, since its state is large */
    hg_status (*create)(const hg_task_setting *setting, void **worker, hg_error *err);
    void (*destroy)(void *worker);
    void (*trim)(void *worker);

    /* A request that is removed can be added to another worker of the same model, and goes on. */
    void (*add)(void *worker, hg_request *request);
    void (*remove)(void *worker, hg_request *request);
    /* Runs once. On success it fills each request's `step`, and for one that has failed alone its `job.status` and
     * `job.error`. On failure no request has changed. */
    hg_status (*step)(void *worker, const hg_request_queue *taken, hg_forward_result *run, hg_error *err);

    /* For a request that no worker holds: frees what is left of it, and fills in its row's counts. */
    void (*finish)(hg_request *request);
    /* NULL for a task whose requests share no cache. */
    hg_cache_load (*cache_load)(const void *worker);
} hg_task;

extern const hg_task hg_generation_task, hg_embedding_task, hg_transcription_task;

/* Tokens in one run of a decoder. On a CPU more gain no speed, and would only hold back streams and other models. */
static inline size_t hg_task_step_tokens(const hg_task_setting *setting) { return setting->devices & 1 ? 256 : 4096; }

static inline void hg_task_report(hg_request *request, hg_step_part part, hg_status status, const hg_error *cause) {
    request->step = part;
    request->job.status = status;
    if (status != HG_OK) request->job.error = *cause;
}

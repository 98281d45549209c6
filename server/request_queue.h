/* Lists of requests. A request is in at most one queue, and in any number of sets. */
#pragma once

#include "server/request.h"

enum { HG_MAX_BATCH = 256 };

/* Ready when zeroed. */
typedef struct {
    hg_request *first, *last;
    size_t count, input_bytes;
} hg_request_queue;

typedef struct {
    size_t count;
    hg_request *items[HG_MAX_BATCH];
} hg_request_set;

void hg_request_queue_push(hg_request_queue *queue, hg_request *request);
void hg_request_queue_push_first(hg_request_queue *queue, hg_request *request);
/* Behind those of its own priority. */
void hg_request_queue_insert(hg_request_queue *queue, hg_request *request);
/* NULL if it is empty. */
hg_request *hg_request_queue_pop(hg_request_queue *queue);
/* False if it is not there. */
bool hg_request_queue_remove(hg_request_queue *queue, const hg_request *request);

/* Moves requests that can join the batch into it, until it has `max_count`, or `max_rows` along its first axis. Any can
 * join an empty one. */
void hg_request_queue_fill_batch(hg_request_queue *queue, const hg_model *model, size_t max_count, int64_t max_rows,
                                 hg_request_set *batch);

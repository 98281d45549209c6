/* Requests in the order of their coming. A request is in at most one queue. */
#pragma once

#include "server/request.h"

/* Ready when zeroed. */
typedef struct {
    hg_request *first, *last;
    size_t count, input_bytes;
} hg_request_queue;

void hg_request_queue_push(hg_request_queue *queue, hg_request *request);
/* NULL if it is empty. */
hg_request *hg_request_queue_pop(hg_request_queue *queue);
/* False if it is not there. */
bool hg_request_queue_remove(hg_request_queue *queue, const hg_request *request);
/* Takes the first request, and the later ones that can join it, up to `max_count`. Gives how many. */
size_t hg_request_queue_take_batch(hg_request_queue *queue, const hg_model *model, size_t max_count,
                                   hg_request **batch);

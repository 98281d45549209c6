#include "server/request_queue.h"

/* Past this much input a batch gains no speed, and only holds back its first replies. */
enum { MAX_BATCH_INPUT_BYTES = 32 << 20 };

static void link_request(hg_request_queue *queue, hg_request *before, hg_request *request) {
    hg_request **link = before ? &before->next : &queue->first;
    request->next = *link;
    *link = request;
    if (!request->next) queue->last = request;
    queue->count++;
    queue->input_bytes += request->input_bytes;
}

void hg_request_queue_push(hg_request_queue *queue, hg_request *request) { link_request(queue, queue->last, request); }

void hg_request_queue_push_first(hg_request_queue *queue, hg_request *request) { link_request(queue, NULL, request); }

static bool outranks(const hg_request *request, const hg_request *other) {
    return request->priority && (!other->priority || request->priority < other->priority);
}

void hg_request_queue_insert(hg_request_queue *queue, hg_request *request) {
    hg_request *before = queue->last;
    if (before && outranks(request, before)) {
        before = NULL;
        for (hg_request *each = queue->first; !outranks(request, each); each = each->next) before = each;
    }
    link_request(queue, before, request);
}

static void unlink_request(hg_request_queue *queue, hg_request *before, const hg_request *request) {
    *(before ? &before->next : &queue->first) = request->next;
    if (queue->last == request) queue->last = before;
    queue->count--;
    queue->input_bytes -= request->input_bytes;
}

hg_request *hg_request_queue_pop(hg_request_queue *queue) {
    hg_request *first = queue->first;
    if (first) unlink_request(queue, NULL, first);
    return first;
}

bool hg_request_queue_remove(hg_request_queue *queue, const hg_request *request) {
    for (hg_request *before = NULL, *each = queue->first; each; before = each, each = each->next) {
        if (each != request) continue;
        unlink_request(queue, before, each);
        return true;
    }
    return false;
}

static int64_t rows_of(const hg_request *request) { return request->job.inputs[0].shape.dims[0]; }

void hg_request_queue_fill_batch(hg_request_queue *queue, const hg_model *model, size_t max_count, int64_t max_rows,
                                 hg_request_set *batch) {
    if (!batch->count && queue->count) batch->items[batch->count++] = hg_request_queue_pop(queue);
    size_t bytes = 0, counted = 0;
    for (hg_request *before = NULL, *each = queue->first; each && batch->count < max_count; each = each->next) {
        if (!hg_model_can_join(model, batch->items[0]->job.inputs, each->job.inputs)) {
            before = each;
            continue;
        }
        for (; counted < batch->count; counted++) {
            bytes += batch->items[counted]->input_bytes;
            max_rows -= hg_min(rows_of(batch->items[counted]), max_rows);
        }
        if (bytes + each->input_bytes > MAX_BATCH_INPUT_BYTES || rows_of(each) > max_rows) break;
        unlink_request(queue, before, each);
        batch->items[batch->count++] = each;
    }
}

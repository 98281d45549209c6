#include "server/request_queue.h"

/* Past this much input a batch gains no speed, and only holds back its first replies. */
enum { MAX_BATCH_INPUT_BYTES = 32 << 20 };

void hg_request_queue_push(hg_request_queue *queue, hg_request *request) {
    request->next = NULL;
    *(queue->count ? &queue->last->next : &queue->first) = request;
    queue->last = request;
    queue->count++;
    queue->input_bytes += request->input_bytes;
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

size_t hg_request_queue_take_batch(hg_request_queue *queue, const hg_model *model, size_t max_count,
                                   hg_request **batch) {
    size_t count = 0, bytes = 0;
    for (hg_request *before = NULL, *each = queue->first; each && count < max_count; each = each->next) {
        if (count && !hg_model_can_join(model, batch[0]->job.inputs, each->job.inputs)) {
            before = each;
            continue;
        }
        bytes += each->input_bytes;
        if (count && bytes > MAX_BATCH_INPUT_BYTES) break;
        unlink_request(queue, before, each);
        batch[count++] = each;
    }
    return count;
}

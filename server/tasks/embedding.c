#include <math.h>
#include <stdlib.h>

#include "server/tasks/task.h"

/* An encoder's step holds back no stream of its own, so it may be this much longer than a decoder's. */
enum { STEP_FACTOR = 4, MAX_STEP_PASSAGES = 512 };

typedef struct {
    hg_forward *forward;
    const hg_pooling *pooling;
    size_t step_tokens, affordable_tokens;

    /* The step under way. */
    hg_passage passages[MAX_STEP_PASSAGES];
    size_t passage_count, token_count;
} embedder;

static hg_status create(const hg_task_setting *setting, void **worker, hg_error *err) {
    embedder *self = calloc(1, sizeof *self);
    if (!self) return hg_fail(err, HG_NO_MEMORY, "no memory for an embedder");
    self->pooling = setting->text->pooling;
    self->affordable_tokens = self->step_tokens = hg_task_step_tokens(setting) * STEP_FACTOR;
    hg_status status =
        hg_forward_create(setting->engine, 0, (int64_t)setting->text->context_tokens, &self->forward, err);
    if (status == HG_OK)
        *worker = self;
    else
        free(self);
    return status;
}

static void destroy(void *worker) {
    hg_forward_destroy(((embedder *)worker)->forward);
    free(worker);
}

static void trim(void *worker) { hg_forward_trim(((embedder *)worker)->forward); }

/* A request keeps its own place, so the embedder has nothing to note. */
static void add_or_remove(void *worker, hg_request *request) { (void)worker, (void)request; }

/* Takes one passage from each request in turn, so that a long list does not shut a short one out. */
static void choose_passages(embedder *self, const hg_request_queue *taken) {
    self->passage_count = self->token_count = 0;
    for (hg_request *each = taken->first; each; each = each->next) each->step_passages = 0;
    for (size_t count_before = SIZE_MAX; self->passage_count != count_before;) {
        count_before = self->passage_count;
        for (hg_request *each = taken->first; each && self->passage_count < MAX_STEP_PASSAGES; each = each->next) {
            size_t next = each->embedded_count + each->step_passages;
            if (next == each->passage_count) continue;
            if (self->passage_count && self->token_count + each->passages[next].count > self->affordable_tokens)
                continue;
            self->passages[self->passage_count++] = each->passages[next];
            self->token_count += each->passages[next].count;
            each->step_passages++;
        }
    }
}

static void accept_passages(hg_request *request, size_t width) {
    hg_step_part part = {0};
    hg_status status = HG_OK;
    hg_error err;
    for (; request->step_passages; request->step_passages--, request->embedded_count++) {
        const hg_passage *passage = &request->passages[request->embedded_count];
        part.prefill_share += passage->count;
        for (size_t i = 0; i < width && status == HG_OK; i++)
            if (!isfinite(passage->out[i]))
                status =
                    hg_fail(&err, HG_DEVICE, "the model's output for text %zu is not finite", request->embedded_count);
    }
    part.is_done = request->embedded_count == request->passage_count;
    hg_task_report(request, part, status, &err);
}

static hg_status step(void *worker, const hg_request_queue *taken, hg_forward_result *run, hg_error *err) {
    embedder *self = worker;
    choose_passages(self, taken);
    hg_status status = hg_embed(self->forward, self->pooling, self->passages, self->passage_count, run, err);
    if (status == HG_NO_MEMORY) self->affordable_tokens = self->token_count / 2;
    if (status != HG_OK) return status;
    self->affordable_tokens = hg_min(self->affordable_tokens + self->affordable_tokens / 8 + 1, self->step_tokens);
    for (hg_request *each = taken->first; each; each = each->next)
        accept_passages(each, hg_pooling_width(self->pooling));
    return HG_OK;
}

static void finish(hg_request *request) {
    for (size_t i = 0; i < request->passage_count; i++) request->row.tokens_in += (int64_t)request->passages[i].count;
}

const hg_task hg_embedding_task = {false, create, destroy, trim, add_or_remove, add_or_remove, step, finish, NULL};

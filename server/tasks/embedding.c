#include <math.h>
#include <stdlib.h>

#include "server/tasks/task.h"

/* An encoder's step holds back no stream of its own, so it may be this much longer than a decoder's. */
enum { STEP_FACTOR = 4, MAX_STEP_PASSAGES = 512 };

typedef struct {
    hg_forward *forward;
    const hg_pooling *pooling;
    size_t step_tokens, affordable_tokens;
} embedder;

typedef struct {
    hg_passage passages[MAX_STEP_PASSAGES];
    size_t passage_count, token_count;
} step_plan;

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

static void update_claim(hg_request *request) { (void)request; }

static hg_run_work work_of(const hg_request *request) { return (hg_run_work){.prefill = request->step_tokens}; }

/* Takes one passage from each request in turn, so that a long list does not shut a short one out. */
static void choose_passages(step_plan *plan, const hg_request_set *members, size_t max_tokens) {
    plan->passage_count = plan->token_count = 0;
    for (size_t i = 0; i < members->count; i++) members->items[i]->step_passages = members->items[i]->step_tokens = 0;
    for (size_t count_before = SIZE_MAX; plan->passage_count != count_before;) {
        count_before = plan->passage_count;
        for (size_t i = 0; i < members->count && plan->passage_count < MAX_STEP_PASSAGES; i++) {
            hg_request *each = members->items[i];
            size_t next = each->embedded_count + each->step_passages;
            if (next == each->passage_count) continue;
            if (plan->passage_count && plan->token_count + each->passages[next].count > max_tokens) continue;
            plan->passages[plan->passage_count++] = each->passages[next];
            plan->token_count += each->passages[next].count;
            each->step_tokens += each->passages[next].count;
            each->step_passages++;
        }
    }
}

static void accept_passages(hg_request *request, size_t width) {
    hg_status status = HG_OK;
    hg_error err;
    for (; request->step_passages; request->step_passages--, request->embedded_count++) {
        const hg_passage *passage = &request->passages[request->embedded_count];
        for (size_t i = 0; i < width && status == HG_OK; i++)
            if (!isfinite(passage->out[i]))
                status =
                    hg_fail(&err, HG_DEVICE, "the model's output for text %zu is not finite", request->embedded_count);
    }
    hg_task_report(request, request->embedded_count == request->passage_count, status, &err);
}

static hg_status step(void *worker, const hg_request_set *members, hg_forward_result *run, hg_error *err) {
    embedder *self = worker;
    step_plan plan;
    choose_passages(&plan, members, self->affordable_tokens);
    hg_status status = hg_embed(self->forward, self->pooling, plan.passages, plan.passage_count, run, err);
    if (status == HG_NO_MEMORY) self->affordable_tokens = plan.token_count / 2;
    if (status != HG_OK) return status;
    self->affordable_tokens = hg_min(self->affordable_tokens + self->affordable_tokens / 8 + 1, self->step_tokens);
    for (size_t i = 0; i < members->count; i++) accept_passages(members->items[i], hg_pooling_width(self->pooling));
    return HG_OK;
}

static void finish(hg_request *request) {
    for (size_t i = 0; i < request->passage_count; i++) request->row.tokens_in += (int64_t)request->passages[i].count;
}

const hg_task hg_embedding_task = {false,        create, destroy, trim,   add_or_remove, add_or_remove,
                                   update_claim, step,   work_of, finish, NULL};

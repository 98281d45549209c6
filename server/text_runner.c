#include "server/text_runner.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "policy/planner.h"

/* Tokens in one run. On a CPU more gain no speed, and would only hold back streams and other models. */
enum { CPU_STEP_TOKENS = 256, CARD_STEP_TOKENS = 4096, ENCODER_STEP_FACTOR = 4, MAX_STEP_PASSAGES = 512 };

/* Bodies and replies come and go, so a lack of memory is waited out for this long. */
#define MAX_SHORTAGE_NS UINT64_C(5000000000)

typedef struct {
    hg_status status;
    hg_error error;
    hg_forward_result run;
    size_t token_count;
} outcome;

static size_t step_tokens(const hg_text_setting *setting) {
    return setting->devices >> HG_CPU_DEVICE & 1 ? CPU_STEP_TOKENS : CARD_STEP_TOKENS;
}

hg_status hg_text_runner_prepare(hg_text_runner *runner, const hg_text_setting *setting, hg_error *err) {
    const hg_text_model *text = setting->text;
    if (runner->generator || runner->forward) return HG_OK;
    if (text->kind != HG_SEQUENCES_DECODER)
        return hg_forward_create(setting->engine, 0, (int64_t)text->context_tokens, &runner->forward, err);
    hg_generator_limits limits = {setting->cache_pages, setting->max_sequences, step_tokens(setting)};
    return hg_generator_create(setting->engine, text, limits, setting->budget, &runner->generator, err);
}

void hg_text_runner_trim(hg_text_runner *runner) {
    if (runner->generator) hg_generator_trim(runner->generator);
    if (runner->forward) hg_forward_trim(runner->forward);
}

void hg_text_runner_fini(hg_text_runner *runner) {
    hg_generator_destroy(runner->generator);
    hg_forward_destroy(runner->forward);
}

void hg_text_request_begin(hg_request *request) {
    request->text_job = (hg_text_job){.sequences = request->sequences,
                                      .count = request->sequence_count,
                                      .scope = request->cache_scope,
                                      .budget = request->arena.budget};
}

static bool repeats_prompt(const hg_request *request, size_t index) {
    return index && request->sequences[index].prompt == request->sequences[index - 1].prompt;
}

void hg_text_request_end(hg_request *request) {
    hg_ledger_row *row = &request->row;
    hg_text_job_fini(&request->text_job);
    row->has_tokens = true;
    for (size_t i = 0; i < request->passage_count; i++) row->tokens_in += (int64_t)request->passages[i].count;
    for (size_t i = 0; i < request->sequence_count; i++) {
        const hg_sequence *sequence = &request->sequences[i];
        row->tokens_out += (int64_t)sequence->generated_count;
        if (repeats_prompt(request, i)) continue;
        row->tokens_in += (int64_t)sequence->prompt_count;
        row->tokens_cached += (int64_t)sequence->cached_count;
    }
}

static void let_go(hg_text_runner *runner, hg_request *request, hg_status status, const hg_error *cause,
                   hg_request_queue *ended) {
    hg_request_queue_remove(&runner->taken, request);
    if (runner->generator) hg_generator_remove(runner->generator, &request->text_job);
    request->job.status = status;
    if (status != HG_OK) request->job.error = *cause;
    hg_request_queue_push(ended, request);
}

/* Takes one passage from each request in turn, so that a long list does not shut a short one out. */
static size_t choose_passages(hg_text_runner *runner, size_t room, hg_passage *chosen, size_t *token_count) {
    size_t count = 0;
    for (size_t count_before = SIZE_MAX; count != count_before;) {
        count_before = count;
        for (hg_request *each = runner->taken.first; each && count < MAX_STEP_PASSAGES; each = each->next) {
            size_t next = each->embedded_count + each->step_passages;
            if (next == each->passage_count || (count && *token_count + each->passages[next].count > room)) continue;
            chosen[count++] = each->passages[next];
            each->step_passages++;
            each->text_job.step_prompt_tokens += each->passages[next].count;
            *token_count += each->passages[next].count;
        }
    }
    return count;
}

static void accept_passages(hg_request *request, size_t width) {
    for (; request->step_passages; request->step_passages--, request->embedded_count++) {
        bool is_finite = true;
        for (size_t i = 0; i < width; i++)
            is_finite &= isfinite(request->passages[request->embedded_count].out[i]) != 0;
        if (!is_finite)
            request->text_job.status =
                hg_fail(&request->text_job.error, HG_DEVICE, "the model's output for text %zu is not finite",
                        request->embedded_count);
    }
}

static void embed(hg_text_runner *runner, const hg_text_setting *setting, outcome *out) {
    for (hg_request *each = runner->taken.first; each; each = each->next)
        each->step_passages = each->text_job.step_prompt_tokens = 0;
    hg_passage chosen[MAX_STEP_PASSAGES];
    size_t room = runner->affordable_tokens ? runner->affordable_tokens : step_tokens(setting) * ENCODER_STEP_FACTOR;
    size_t count = choose_passages(runner, room, chosen, &out->token_count);
    out->status = hg_embed(runner->forward, setting->text->pooling, chosen, count, &out->run, &out->error);
    if (out->status == HG_NO_MEMORY) runner->affordable_tokens = hg_divide_up((int64_t)out->token_count, 2);
    for (hg_request *each = runner->taken.first; each && out->status == HG_OK; each = each->next)
        accept_passages(each, hg_pooling_width(setting->text->pooling));
}

static void generate(hg_text_runner *runner, outcome *out) {
    hg_generator_report report;
    out->status = hg_generator_step(runner->generator, &report, &out->error);
    out->run = report.run;
    out->token_count = report.token_count;
}

static void charge_tokens(const hg_text_setting *setting, const outcome *done, size_t tokens, hg_ledger_row *row) {
    uint64_t busy_ns[HG_MAX_DEVICES];
    for (size_t i = 0; i < HG_MAX_DEVICES; i++) busy_ns[i] = done->run.busy_ns[i] * tokens / done->token_count;
    hg_meters_charge(setting->meters, busy_ns, row);
}

/* A run's energy is shared by tokens. */
static void charge(hg_text_runner *runner, const hg_text_setting *setting, const outcome *done, uint64_t start_ns) {
    uint64_t end_ns = hg_now_ns();
    int64_t member_count = 0;
    for (hg_request *each = runner->taken.first; each; each = each->next)
        member_count += each->text_job.step_prompt_tokens || each->text_job.step_new_tokens;
    for (hg_request *each = runner->taken.first; each; each = each->next) {
        const hg_text_job *part = &each->text_job;
        hg_ledger_row *row = &each->row;
        if (!part->step_prompt_tokens && !part->step_new_tokens) continue;
        charge_tokens(setting, done, part->step_prompt_tokens, row);
        int64_t before_uj = row->energy_uj;
        charge_tokens(setting, done, part->step_new_tokens, row);
        row->decode_uj += row->energy_uj - before_uj;
        row->batch_size = hg_max(row->batch_size, member_count);
        row->compute_us += hg_divide_up((int64_t)(end_ns - start_ns), 1000);
        row->queue_us += (int64_t)(start_ns - each->queued_ns) / 1000;
        each->queued_ns = end_ns;
        memcpy(row->plan, hg_engine_plan(setting->engine)->id, sizeof row->plan);
    }
}

/* False for a lack of memory that may yet pass. */
static bool handle_failure(hg_text_runner *runner, const outcome *done, hg_request_queue *ended) {
    hg_request *victim = runner->taken.last;
    if (done->status == HG_NO_MEMORY) {
        if (!runner->short_since_ns) runner->short_since_ns = hg_now_ns();
        if (hg_now_ns() - runner->short_since_ns < MAX_SHORTAGE_NS) return false;
    }
    do {
        victim->job.failed_device = done->run.failed_device;
        let_go(runner, victim, done->status, &done->error, ended);
    } while (done->status != HG_NO_MEMORY && (victim = runner->taken.first));
    return true;
}

static void let_finished_go(hg_text_runner *runner, hg_request_queue *ended) {
    for (hg_request *each = runner->taken.first, *next; each; each = next) {
        next = each->next;
        const hg_text_job *job = &each->text_job;
        each->job.failed_device = HG_CPU_DEVICE;
        if (job->status != HG_OK || (job->finished_count == job->count && each->embedded_count == each->passage_count))
            let_go(runner, each, job->status, &job->error, ended);
        else if (each->is_cancelled)
            let_go(runner, each, HG_BUSY, &(hg_error){"the caller left"}, ended);
    }
}

bool hg_text_runner_turn(hg_text_runner *runner, const hg_text_setting *setting, hg_request_queue *arrivals,
                         hg_request_queue *ended) {
    outcome done = {0};
    done.status = hg_text_runner_prepare(runner, setting, &done.error);
    for (hg_request *each; (each = hg_request_queue_pop(arrivals));) {
        hg_request_queue_push(&runner->taken, each);
        if (runner->generator) hg_generator_add(runner->generator, &each->text_job);
    }
    if (done.status != HG_OK) {
        for (hg_request *each; (each = runner->taken.first);) {
            each->job.failed_device = 31 - __builtin_clz(setting->devices);
            let_go(runner, each, done.status, &done.error, ended);
        }
        return true;
    }
    let_finished_go(runner, ended);
    bool has_run = true;
    if (runner->taken.count) {
        hg_meters_count_runs(setting->meters, setting->devices, 1);
        uint64_t start_ns = hg_now_ns();
        if (runner->generator)
            generate(runner, &done);
        else
            embed(runner, setting, &done);
        if (done.status == HG_OK) charge(runner, setting, &done, start_ns);
        hg_meters_count_runs(setting->meters, setting->devices, -1);
        if (done.status != HG_OK) has_run = handle_failure(runner, &done, ended);
        let_finished_go(runner, ended);
    }
    if (done.status == HG_OK || !runner->taken.count) runner->short_since_ns = 0;
    if (!runner->taken.count) runner->affordable_tokens = 0;
    return has_run;
}

#include "server/text_work.h"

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

hg_status hg_text_work_prepare(hg_text_work *work, const hg_text_setting *setting, hg_error *err) {
    const hg_text_model *text = setting->text;
    if (work->generator || work->forward) return HG_OK;
    if (text->kind != HG_SEQUENCES_DECODER)
        return hg_forward_create(setting->engine, 0, (int64_t)text->context_tokens, &work->forward, err);
    hg_generator_limits limits = {setting->cache_pages, setting->max_sequences, step_tokens(setting)};
    return hg_generator_create(setting->engine, text, limits, setting->budget, &work->generator, err);
}

void hg_text_work_trim(hg_text_work *work) {
    if (work->generator) hg_generator_trim(work->generator);
    if (work->forward) hg_forward_trim(work->forward);
}

void hg_text_work_fini(hg_text_work *work) {
    hg_generator_destroy(work->generator);
    hg_forward_destroy(work->forward);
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

static void let_go(hg_text_work *work, hg_request *request, hg_status status, const hg_error *cause,
                   hg_request_queue *ended) {
    hg_request_queue_remove(&work->taken, request);
    if (work->generator) hg_generator_remove(work->generator, &request->text_job);
    request->job.status = status;
    if (status != HG_OK) request->job.error = *cause;
    hg_request_queue_push(ended, request);
}

/* Takes one passage from each request in turn, so that a long list does not shut a short one out. */
static size_t choose_passages(hg_text_work *work, size_t room, hg_passage *chosen, size_t *token_count) {
    size_t count = 0;
    for (size_t count_before = SIZE_MAX; count != count_before;) {
        count_before = count;
        for (hg_request *each = work->taken.first; each && count < MAX_STEP_PASSAGES; each = each->next) {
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

static void embed(hg_text_work *work, const hg_text_setting *setting, outcome *out) {
    for (hg_request *each = work->taken.first; each; each = each->next)
        each->step_passages = each->text_job.step_prompt_tokens = 0;
    hg_passage chosen[MAX_STEP_PASSAGES];
    size_t room = work->affordable_tokens ? work->affordable_tokens : step_tokens(setting) * ENCODER_STEP_FACTOR;
    size_t count = choose_passages(work, room, chosen, &out->token_count);
    out->status = hg_embed(work->forward, setting->text->pooling, chosen, count, &out->run, &out->error);
    if (out->status == HG_NO_MEMORY) work->affordable_tokens = hg_divide_up((int64_t)out->token_count, 2);
    for (hg_request *each = work->taken.first; each && out->status == HG_OK; each = each->next)
        each->embedded_count += each->step_passages;
}

static void generate(hg_text_work *work, outcome *out) {
    hg_generator_report report;
    out->status = hg_generator_step(work->generator, &report, &out->error);
    out->run = report.run;
    out->token_count = report.token_count;
}

static void charge_tokens(const hg_text_setting *setting, const outcome *done, size_t tokens, hg_ledger_row *row) {
    uint64_t busy_ns[HG_MAX_DEVICES];
    for (size_t i = 0; i < HG_MAX_DEVICES; i++) busy_ns[i] = done->run.busy_ns[i] * tokens / done->token_count;
    hg_meters_charge(setting->meters, busy_ns, row);
}

/* A run's energy is shared by tokens. */
static void charge(hg_text_work *work, const hg_text_setting *setting, const outcome *done, uint64_t start_ns) {
    uint64_t end_ns = hg_now_ns();
    int64_t member_count = 0;
    for (hg_request *each = work->taken.first; each; each = each->next)
        member_count += each->text_job.step_prompt_tokens || each->text_job.step_new_tokens;
    for (hg_request *each = work->taken.first; each; each = each->next) {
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
static bool handle_failure(hg_text_work *work, const outcome *done, hg_request_queue *ended) {
    hg_request *victim = work->taken.last;
    if (done->status == HG_NO_MEMORY) {
        if (!work->short_since_ns) work->short_since_ns = hg_now_ns();
        if (hg_now_ns() - work->short_since_ns < MAX_SHORTAGE_NS) return false;
    }
    do {
        victim->job.failed_device = done->run.failed_device;
        let_go(work, victim, done->status, &done->error, ended);
    } while (done->status != HG_NO_MEMORY && (victim = work->taken.first));
    return true;
}

static void let_finished_go(hg_text_work *work, hg_request_queue *ended) {
    for (hg_request *each = work->taken.first, *next; each; each = next) {
        next = each->next;
        const hg_text_job *job = &each->text_job;
        each->job.failed_device = HG_CPU_DEVICE;
        if (job->status != HG_OK || (job->finished_count == job->count && each->embedded_count == each->passage_count))
            let_go(work, each, job->status, &job->error, ended);
        else if (each->is_cancelled)
            let_go(work, each, HG_BUSY, &(hg_error){"the caller left"}, ended);
    }
}

bool hg_text_work_turn(hg_text_work *work, const hg_text_setting *setting, hg_request_queue *arrivals,
                       hg_request_queue *ended) {
    outcome done = {0};
    done.status = hg_text_work_prepare(work, setting, &done.error);
    for (hg_request *each; (each = hg_request_queue_pop(arrivals));) {
        hg_request_queue_push(&work->taken, each);
        if (work->generator) hg_generator_add(work->generator, &each->text_job);
    }
    if (done.status != HG_OK) {
        for (hg_request *each; (each = work->taken.first);) {
            each->job.failed_device = 31 - __builtin_clz(setting->devices);
            let_go(work, each, done.status, &done.error, ended);
        }
        return true;
    }
    let_finished_go(work, ended);
    bool has_run = true;
    if (work->taken.count) {
        hg_meters_count_runs(setting->meters, setting->devices, 1);
        uint64_t start_ns = hg_now_ns();
        if (work->generator)
            generate(work, &done);
        else
            embed(work, setting, &done);
        if (done.status == HG_OK) charge(work, setting, &done, start_ns);
        hg_meters_count_runs(setting->meters, setting->devices, -1);
        if (done.status != HG_OK) has_run = handle_failure(work, &done, ended);
        let_finished_go(work, ended);
    }
    if (done.status == HG_OK || !work->taken.count) work->short_since_ns = 0;
    if (!work->taken.count) work->affordable_tokens = 0;
    return has_run;
}

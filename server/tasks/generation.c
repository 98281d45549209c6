#include "base/clock.h"
#include "server/tasks/task.h"

static hg_status create(const hg_task_setting *setting, void **worker, hg_error *err) {
    hg_generator *generator;
    hg_generator_limits limits = {setting->cache_pages, setting->max_sequences, hg_task_step_tokens(setting)};
    HG_TRY(hg_generator_create(setting->engine, setting->text, limits, setting->budget, &generator, err));
    hg_generator_allow_pages(generator, setting->allowed_pages);
    *worker = generator;
    return HG_OK;
}

static void destroy(void *worker) { hg_generator_destroy(worker); }
static void trim(void *worker) { hg_generator_trim(worker); }
static hg_cache_load cache_load(const void *worker) { return hg_generator_cache_load(worker); }

static void add(void *worker, hg_request *request) {
    hg_text_job *job = &request->text_job;
    job->sequences = request->sequences;
    job->count = request->sequence_count;
    job->scope = request->cache_scope;
    job->budget = request->arena.budget;
    hg_generator_add(worker, job);
}

static void remove_request(void *worker, hg_request *request) { hg_generator_remove(worker, &request->text_job); }

static void update_claim(hg_request *request) { request->text_job.claim = request->claim; }

static hg_run_work work_of(const hg_request *request) {
    return (hg_run_work){request->text_job.step_prompt_tokens, request->text_job.step_new_tokens};
}

static hg_status step(void *worker, const hg_request_set *members, hg_forward_result *run, hg_error *err) {
    HG_TRY(hg_generator_step(worker, run, err));
    for (size_t member = 0; member < members->count; member++) {
        hg_request *each = members->items[member];
        const hg_text_job *job = &each->text_job;
        hg_task_report(each, job->finished_count == job->count, job->status, &job->error);
        for (size_t i = 0; i < job->started_count && !each->first_token_ns; i++)
            if (job->sequences[i].generated_count) each->first_token_ns = hg_now_ns();
    }
    return HG_OK;
}

static void finish(hg_request *request) {
    hg_ledger_row *row = &request->row;
    hg_text_job_fini(&request->text_job);
    for (size_t i = 0; i < request->sequence_count; i++) {
        const hg_sequence *sequence = &request->sequences[i];
        row->tokens_out += (int64_t)sequence->generated_count;
        if (i && sequence->prompt == sequence[-1].prompt) continue;
        row->tokens_in += (int64_t)sequence->prompt_count;
        row->tokens_cached += (int64_t)sequence->cached_count;
    }
}

const hg_task hg_generation_task = {true,         create, destroy, trim,   add,       remove_request,
                                    update_claim, step,   work_of, finish, cache_load};

#include <math.h>

#include "server/tasks/task.h"

static hg_status create(const hg_task_setting *setting, void **worker, hg_error *err) {
    hg_transcriber *transcriber;
    HG_TRY(hg_transcriber_create(setting->engine, setting->speech, setting->max_sequences, setting->budget,
                                 &transcriber, err));
    *worker = transcriber;
    return HG_OK;
}

static void destroy(void *worker) { hg_transcriber_destroy(worker); }
static void trim(void *worker) { hg_transcriber_trim(worker); }

static void add(void *worker, hg_request *request) {
    request->speech_job.transcription = request->transcription;
    request->speech_job.budget = request->arena.budget;
    hg_transcriber_add(worker, &request->speech_job);
}

static void remove_request(void *worker, hg_request *request) { hg_transcriber_remove(worker, &request->speech_job); }

static void update_claim(hg_request *request) { request->speech_job.claim = request->claim; }

static hg_run_work work_of(const hg_request *request) {
    const hg_speech_job *job = &request->speech_job;
    return job->is_encoding ? (hg_run_work){.prefill = job->step_share} : (hg_run_work){.decode = job->step_share};
}

static hg_status step(void *worker, const hg_request_set *members, hg_forward_result *run, hg_error *err) {
    hg_transcriber_report report = {0};
    hg_status status = hg_transcriber_step(worker, &report, err);
    *run = report.run;
    for (size_t i = 0; i < members->count && status == HG_OK; i++) {
        const hg_speech_job *job = &members->items[i]->speech_job;
        hg_task_report(members->items[i], job->is_finished, job->status, &job->error);
    }
    return status;
}

static void finish(hg_request *request) {
    const hg_transcription *transcription = request->transcription;
    hg_speech_job_fini(&request->speech_job);
    request->row.tokens_in = (int64_t)transcription->prompt_tokens;
    request->row.tokens_out = (int64_t)transcription->generated_tokens;
    request->row.audio_us = llround(transcription->seconds * 1e6);
}

const hg_task hg_transcription_task = {true,         create, destroy, trim,   add, remove_request,
                                       update_claim, step,   work_of, finish, NULL};

/* Continuous batching: each step gives every running sequence its next token, and computes as much of new prompts as
 * there is room for. When the cache is full, or must shrink for want of memory, sequences are paused, and later
 * computed again. None of this changes an answer. One thread at a time; but while a pacer has one step paused,
 * another may do anything that leaves that step's jobs alone. */
#pragma once

#include "models/claim.h"
#include "models/text/text_model.h"

typedef struct hg_generator hg_generator;

/* The sequences of one request. Ready when zeroed but for the first five fields. */
typedef struct hg_text_job {
    hg_sequence *sequences;
    size_t count;
    const char *scope;        /* only jobs with the same text here share cached prompts; or NULL */
    hg_memory_budget *budget; /* is charged for each sequence's state */
    hg_claim claim;

    size_t finished_count;
    hg_status status; /* once it is not HG_OK, the job must be removed */
    hg_error error;
    size_t step_prompt_tokens, step_new_tokens; /* its part in its last step, from when that begins to run */

    /* The generator's. */
    struct hg_text_job *next;
    struct hg_continuation *paused;
    size_t started_count, running_count;
    bool lacks_pages; /* to start its next sequence */
} hg_text_job;

typedef struct {
    size_t pages;       /* the cache's capacity. Each sequence, with its `max_tokens`, must fit it alone */
    size_t sequences;   /* in one step, and of one owner at once */
    size_t step_tokens; /* in one step, but halved while it holds back a sequence that is generating */
} hg_generator_limits;

/* The engine, the text model and the budget outlive it. */
HG_MUST_CHECK hg_status hg_generator_create(hg_engine *engine, const hg_text_model *text, hg_generator_limits limits,
                                            hg_memory_budget *budget, hg_generator **out, hg_error *err);
/* Another thread may then lower the cache's size through `pages`, though never below what one sequence needs. */
void hg_generator_allow_pages(hg_generator *generator, const _Atomic size_t *pages);
/* It holds no job. */
void hg_generator_destroy(hg_generator *generator);
/* Gives back the activations, and the cache too if no sequence is running. */
void hg_generator_trim(hg_generator *generator);

typedef struct {
    size_t used_pages;    /* those of running sequences; the others can be had at once */
    size_t waiting_count; /* jobs that have no sequence running */
} hg_cache_load;

hg_cache_load hg_generator_cache_load(const hg_generator *generator);

void hg_generator_add(hg_generator *generator, hg_text_job *job);
/* Frees its pages. Added to another generator of the same model, it goes on where it was. */
void hg_generator_remove(hg_generator *generator, hg_text_job *job);
/* For a job that no generator holds. Its unfinished sequences count as cancelled. */
void hg_text_job_fini(hg_text_job *job);

/* The CPU's time in `run` includes sampling. A failure changes no sequence. After HG_NO_MEMORY, later steps are smaller
 * until one succeeds. HG_BUSY if jobs that sit out hold the pages that it needs, or a pacer ended it. */
HG_MUST_CHECK hg_status hg_generator_step(hg_generator *generator, hg_forward_result *run, hg_error *err);

/* The text requests that one worker has taken for one replica. They stay with it over many turns, each of which is one
 * run of the model. */
#pragma once

#include "models/text/generate/generator.h"
#include "server/meters.h"
#include "server/request_queue.h"

/* Zeroed, it is idle. One thread at a time. */
typedef struct {
    hg_request_queue taken;
    hg_generator *generator;  /* a decoder's; made when first needed, as is the next */
    hg_forward *forward;      /* an encoder's */
    size_t affordable_tokens; /* of an encoder's run, while memory is short; otherwise 0 */
    uint64_t short_since_ns;  /* since when every turn has lacked memory, or 0 */
} hg_text_runner;

/* What a turn has to hand. */
typedef struct {
    hg_engine *engine;
    uint32_t devices; /* those that the engine uses */
    const hg_text_model *text;
    size_t cache_pages, max_sequences;
    hg_memory_budget *budget;
    hg_meters *meters;
} hg_text_setting;

/* Makes the generator, or the encoder's runner, unless it is there. */
HG_MUST_CHECK hg_status hg_text_runner_prepare(hg_text_runner *runner, const hg_text_setting *setting, hg_error *err);
void hg_text_runner_trim(hg_text_runner *runner);
/* It holds no request. */
void hg_text_runner_fini(hg_text_runner *runner);

/* Takes the `arrivals`, runs once, and charges each request its share. A request that is done, cancelled or failed
 * moves to `ended`, with its `job.status`. If a card failed it, another worker can go on where this one stopped.
 * False if nothing could run for lack of memory: the caller should free some, and wait a little. */
bool hg_text_runner_turn(hg_text_runner *runner, const hg_text_setting *setting, hg_request_queue *arrivals,
                         hg_request_queue *ended);

/* Call the first before a text request is queued, and the second before it goes back to its route. */
void hg_text_request_begin(hg_request *request);
void hg_text_request_end(hg_request *request);

/* Live corrections of the CPU's cost table, which later searches and `explain` read. */
#include "base/clock.h"
#include "models/speech/trial.h"
#include "policy/cost/rehearsal.h"
#include "server/log.h"
#include "server/planning/archive.h"
#include "server/planning/parts.h"

#define PAUSE_NS UINT64_C(60000000000)

/* The pause is also at least so many times what a correction took. A Whisper sample has no tokens, so some are assumed.
 */
enum { PAUSE_TIMES = 200, TRANSCRIPT_TOKENS = 64 };

static hg_typical_request request_like(const hg_sample *sample) {
    const int64_t tokens = (int64_t)sample->token_count,
                  prompt = sample->prompt_count ? (int64_t)sample->prompt_count : tokens;
    if (sample->audio)
        return (hg_typical_request){.prompt_tokens = HG_WHISPER_TASK_TOKENS, .generated_tokens = TRANSCRIPT_TOKENS};
    return (hg_typical_request){sample->inputs, prompt, .generated_tokens = tokens - prompt};
}

/* Both engines are timed, so that a machine that is slower now does not seem to favour the other's precisions. */
static hg_status correct(hg_planning *planning, const hg_check *check, hg_shelf *shelf, hg_arena *arena,
                         hg_error *err) {
    const hg_device_list host = {1, {planning->setting.devices->devices[HG_CPU_DEVICE]}};
    hg_cost_table *tables[HG_MAX_DEVICES];
    HG_TRY(hg_archive_load_tables(shelf, &host, arena, tables, err));
    if (!tables[HG_CPU_DEVICE]->kinds) return HG_OK;
    const hg_typical_request request = request_like(check->sample);
    hg_engine *engines[] = {hg_scheduler_first_engine(planning->setting.scheduler, check->portfolio->lane),
                            hg_track_home(check->offer->track)->engine};
    for (size_t i = 0; i < HG_COUNT(engines); i++)
        HG_TRY(hg_rehearse_to_correct(tables[HG_CPU_DEVICE], engines[i], &request, arena->budget, err));
    return hg_archive_save_tables(shelf, tables, 1, err);
}

void hg_planning_correct_costs(hg_planning *planning, const hg_check *check) {
    const uint64_t start_ns = hg_now_ns();
    const uint32_t devices = check->offer->devices | hg_draft_devices(&check->portfolio->lane->draft);
    if (devices != 1u << HG_CPU_DEVICE || start_ns < planning->next_correction_ns) return;
    hg_arena arena = {.budget = check->portfolio->subject.memory};
    hg_error err;
    hg_shelf *shelf;
    hg_status status = hg_shelf_open(planning->setting.ledger_path, &shelf, &err);
    if (status == HG_OK) status = correct(planning, check, shelf, &arena, &err);
    hg_shelf_close(shelf);
    if (status == HG_IO) hg_log(HG_LOG_WARNING, "the CPU's cost table is not corrected: %s", err.text);
    hg_arena_fini(&arena);
    const uint64_t end_ns = hg_now_ns();
    planning->next_correction_ns = end_ns + hg_max(PAUSE_NS, PAUSE_TIMES * (end_ns - start_ns));
}

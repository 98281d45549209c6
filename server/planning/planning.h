/* Gives each request the cheapest verified plan inside its budget. A thread of its own searches for plans, builds them,
 * and checks live requests against f32, giving way to requests as it goes. Safe from any thread, and no call but
 * remove and stop waits for that one. */
#pragma once

#include "server/planning/options.h"
#include "server/planning/view.h"
#include "server/scheduler.h"

typedef struct hg_planning hg_planning;

/* All of it outlives the planning, but the scheduler and the meters only its stop. */
typedef struct {
    hg_planning_options options;
    const char *ledger_path;
    const char *device; /* the only card that plans may use; or NULL */
    hg_ledger *ledger;
    const hg_device_list *devices;
    hg_memory_budget *memory;
    hg_scheduler *scheduler;
    hg_accounts *accounts;
} hg_planning_setting;

HG_MUST_CHECK hg_status hg_planning_create(const hg_planning_setting *setting, hg_planning **out, hg_error *err);
/* Gives up a search that is under way. Requests may still come. */
void hg_planning_stop(hg_planning *planning);
/* After every lane has been removed. */
void hg_planning_destroy(hg_planning *planning);

/* For a lane that the scheduler has. Checks the options against the model, and returns once the stored plans for its
 * own budget are ready. */
HG_MUST_CHECK hg_status hg_planning_add(hg_planning *planning, hg_lane *lane, hg_error *err);
/* Ends the lane's searches and checks. Requests still get the plans that it has. Both take a lane that was not added.
 */
void hg_planning_retire(hg_planning *planning, hg_lane *lane);
/* After the lane's last request. Waits until the planning's thread has let it go. The lane's engines point into its
 * plans, so these are given back: destroy them after the lane is unloaded. */
struct hg_portfolio *hg_planning_remove(hg_planning *planning, hg_lane *lane);
void hg_portfolio_destroy(struct hg_portfolio *portfolio);

/* Sets the request's `track`. HG_INVALID if its budget is none, or cannot be promised. */
HG_MUST_CHECK hg_status hg_planning_choose(hg_planning *planning, hg_lane *lane, hg_request *request, hg_error *err);
/* As hg_service_view_plans. */
void hg_planning_view(hg_planning *planning, const hg_lane *lane, const hg_budget *budget, hg_plan_view *out);

void hg_planning_note_window(hg_planning *planning, const hg_meter_window *window);

/* From a source to a lane that can run, for the registry and for the commands that look at one model. */
#pragma once

#include "server/lane.h"
#include "server/registry/options.h"
#include "store/ledger.h"

/* `number` may be NULL, for version 1. */
void hg_lane_name(hg_lane *lane, const char *name, const char *number);

/*   locate -> read -> hg_lane_draft -> hg_lane_place -> open; hg_lane_unload follows any of them */

/* It names the lane, on failure too. */
HG_MUST_CHECK hg_status hg_lane_locate(hg_lane *lane, const hg_source *source, const hg_registry_options *options,
                                       hg_error *err);
/* The graph, and the files beside it. `config` may be NULL. */
HG_MUST_CHECK hg_status hg_lane_read(hg_lane *lane, const hg_model_config *config, hg_memory_budget *budget,
                                     hg_error *err);
/* Gives a model that is on a card a second engine, on the CPU. Made only once a card has failed, that engine might
 * find the model's file changed. */
void hg_lane_add_standby(hg_lane *lane, hg_memory_budget *budget);
/* Shows the model to the routes, and tells where it runs. `ledger` may be NULL. */
void hg_lane_open(hg_lane *lane, hg_ledger *ledger);

/* All the stages, for the first of the options' models. The caller unloads the lane, on failure too. */
HG_MUST_CHECK hg_status hg_lane_load_alone(hg_lane *lane, const hg_registry_options *options,
                                           const hg_device_list *devices, hg_memory_budget *budget, hg_error *err);

/* Whether a pin matches a layer of any lane. Zeroed but for the pin. */
typedef struct {
    const hg_pin *pin;
    bool has_matched;
    const char *example;
} hg_pin_search;

void hg_pin_search_lane(hg_pin_search *search, const hg_lane *lane);
HG_MUST_CHECK hg_status hg_pin_search_end(const hg_pin_search *search, hg_error *err);

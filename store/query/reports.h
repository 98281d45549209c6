/* What fills in each kind of report. For store/query/ only. */
#pragma once

#include "store/query/fleet.h"

HG_MUST_CHECK hg_status hg_make_totals(hg_fleet *fleet);
HG_MUST_CHECK hg_status hg_make_bill(hg_fleet *fleet);
HG_MUST_CHECK hg_status hg_make_meters(hg_fleet *fleet);
HG_MUST_CHECK hg_status hg_make_power(hg_fleet *fleet);
HG_MUST_CHECK hg_status hg_make_events(hg_fleet *fleet);
HG_MUST_CHECK hg_status hg_make_layers(hg_fleet *fleet);
HG_MUST_CHECK hg_status hg_make_requests(hg_fleet *fleet);
HG_MUST_CHECK hg_status hg_make_request(hg_fleet *fleet);

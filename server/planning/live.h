/* A sample from a live request. */
#pragma once

#include "policy/samples/sample.h"
#include "server/request.h"

/* Before it is submitted: has the request keep what it would otherwise forget as it runs. False if it lacks memory. */
bool hg_live_prepare(hg_request *request, const hg_subject *subject);
/* After it has run well. Of several texts it takes the first. NULL if the request makes no sample. */
hg_sample *hg_live_sample(const hg_request *request, const hg_subject *subject);

/* The routes through which this server is another's device, and what it says of those that it uses itself. */
#pragma once

#include "base/wire/text.h"
#include "models/plan.h"
#include "server/http/exchange.h"
#include "server/remote/protocol.h"

hg_http_task hg_remote_list_devices, hg_remote_time_link, hg_remote_take_piece, hg_remote_take_layer, hg_remote_run;

/* For Prometheus. */
void hg_remote_expose(const hg_device_list *devices, hg_text *text);

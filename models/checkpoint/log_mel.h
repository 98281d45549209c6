/* Whisper's front end as nodes. */
#pragma once

#include "models/checkpoint/builder.h"

enum { HG_MEL_HOP = 160 };

/* From [batch, `samples`] at 16 kHz to [batch, samples / HG_MEL_HOP, `bins`]. Each row is floored against its own peak.
 */
hg_value_id hg_build_log_mel(hg_builder *b, hg_value_id audio, int64_t samples, int64_t bins);

/* What Whisper may write next. With times, text stands between two of them, and they never go back. */
#include <math.h>

#include "models/speech/parts.h"

static void bar(float *logits, int64_t first, int64_t end) {
    for (int64_t id = first; id < end; id++) logits[id] = -INFINITY;
}

static void bar_listed(float *logits, const hg_text *list) {
    const int32_t *ids = (const int32_t *)list->data;
    for (size_t i = 0; i < list->bytes / sizeof *ids; i++) logits[ids[i]] = -INFINITY;
}

/* A time must come where all of them together are likelier than any one other token. */
static void favour_times(const hg_whisper_setup *setup, float *logits, float *spare) {
    const float *times = logits + setup->first_time;
    const size_t count = setup->traits.token_count - setup->first_time;
    const float likeliest = hg_logits_largest(times, count);
    if (!isfinite(likeliest)) return;
    const double together = likeliest + log(hg_logits_weigh(times, count, likeliest, 1, spare));
    if (together > hg_logits_largest(logits, setup->first_time)) bar(logits, 0, setup->first_time);
}

void hg_reading_mask(const hg_whisper_setup *setup, const hg_reading *reading, bool has_times, float *logits,
                     float *spare) {
    const int64_t token_count = setup->traits.token_count, first_time = setup->first_time;
    bar_listed(logits, &setup->suppressed);
    if (!reading->count) bar_listed(logits, &setup->suppressed_first);
    bar(logits, setup->end + 1, has_times ? first_time : token_count);
    if (!has_times) return;
    if (!reading->count) {
        bar(logits, 0, first_time);
        bar(logits, setup->latest_first_time + 1, token_count);
        return;
    }
    const int32_t *last = &reading->tokens[reading->count - 1], *latest_time = last;
    while (*latest_time < first_time) latest_time--;
    const bool has_closed = latest_time == last && reading->count > 1 && last[-1] < first_time;
    if (has_closed) bar(logits, 0, setup->end);
    bar(logits, first_time, latest_time == last && !has_closed ? token_count : *latest_time + !has_closed);
    favour_times(setup, logits, spare);
}

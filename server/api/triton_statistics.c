/* Triton's statistics. perf_analyzer reads every duration without looking whether it is there, the cache's too. */
#include <inttypes.h>

#include "server/api/support.h"
#include "server/api/triton.h"

static void print_model(hg_text *text, const char *before, const hg_served_model *served) {
    const hg_counts counts = hg_statistics_read(served->statistics);
    const uint64_t answered = counts.success.count;
    const struct {
        const char *name;
        hg_duration duration;
    } durations[] = {
        {"success", counts.success},
        {"fail", counts.fail},
        {"queue", {answered, counts.queue_ns}},
        {"compute_input", {answered, counts.input_ns}},
        {"compute_infer", {answered, counts.infer_ns}},
        {"compute_output", {answered, counts.output_ns}},
        {"cache_hit", {0}},
        {"cache_miss", {0}},
    };
    hg_text_print(text, "%s", before);
    hg_text_quote(text, "{\"name\":", served->name);
    hg_text_quote(text, ",\"version\":", served->version);
    hg_text_print(text,
                  ",\"last_inference\":%" PRId64 ",\"inference_count\":%" PRIu64 ",\"execution_count\":%.0f,"
                  "\"inference_stats\":{",
                  counts.last_us / 1000, counts.row_count, counts.run_count);
    for (size_t i = 0; i < HG_COUNT(durations); i++)
        hg_text_print(text, "%s\"%s\":{\"count\":%" PRIu64 ",\"ns\":%" PRIu64 "}", i ? "," : "", durations[i].name,
                      durations[i].duration.count, durations[i].duration.ns);
    hg_text_print(text, "},\"response_stats\":{},\"batch_stats\":[],\"memory_usage\":[]}");
}

void hg_api_statistics(hg_http_exchange *exchange) {
    const char *name = exchange->arguments[0], *version = exchange->arguments[1];
    const hg_served_model *named = name ? hg_api_find_model_or_refuse(exchange) : NULL;
    if (name && !named) return;
    hg_error err;
    hg_text text = {.arena = &exchange->arena, .err = &err};
    hg_model_list models = {&named, 1};
    if (!named || !version) text.has_failed = hg_api_hold_models(exchange, HG_ALL_VERSIONS, &models, &err) != HG_OK;
    hg_text_print(&text, "{\"model_stats\":[");
    for (size_t i = 0, listed = 0; i < models.count; i++)
        if (models.items[i]->model && (!named || strcmp(models.items[i]->name, named->name) == 0))
            print_model(&text, listed++ ? "," : "", models.items[i]);
    hg_text_print(&text, "]}");
    hg_api_send_text(exchange, "application/json", &text);
}

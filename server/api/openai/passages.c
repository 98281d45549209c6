#include "server/api/openai/passages.h"

#include <inttypes.h>

hg_prompt_rules hg_openai_read_truncation(const hg_openai_call *call, hg_fields *body) {
    static const char *const directions[] = {"right", "left", NULL};
    const int64_t context = (int64_t)call->served->text->context_tokens;
    const int64_t length = hg_field_integer(body, "truncate_prompt_tokens", -1, context, 0);
    return (hg_prompt_rules){
        .max_count = HG_OPENAI_MAX_PASSAGES,
        .max_tokens = length > 0 ? length : context,
        .truncates = hg_field_bool(body, "truncate", false) || length,
        .truncates_start = hg_field_choice(body, "truncation_direction", directions, 0),
    };
}

hg_status hg_openai_set_passages(hg_openai_call *call, const char *name, const hg_prompt *prompts, size_t count) {
    const size_t width = hg_pooling_width(call->served->text->pooling);
    hg_passage *passages = hg_openai_allocate(call, count, sizeof *passages);
    float *outputs = hg_openai_allocate(call, count, width * sizeof *outputs);
    if (!passages || !outputs) return HG_NO_MEMORY;
    for (size_t i = 0; i < count; i++) {
        if (!prompts[i].count)
            return hg_openai_refuse(&call->fault, "invalid_value", name, "item %zu of \"%s\" has no tokens", i, name);
        passages[i] = (hg_passage){prompts[i].ids, prompts[i].type_ids, prompts[i].count, outputs + i * width};
    }
    call->request.passages = passages;
    call->request.passage_count = count;
    return HG_OK;
}

void hg_openai_print_passage_usage(hg_text *reply, const hg_openai_call *call) {
    const hg_ledger_row *row = &call->request.row;
    hg_text_quote(reply, "\"model\":", call->model_name);
    hg_text_print(reply, ",\"usage\":{\"prompt_tokens\":%" PRId64 ",\"total_tokens\":%" PRId64 "}", row->tokens_in,
                  row->tokens_in);
}

#include "server/api/openai/prompts.h"

#include <stdio.h>

/* A text is counted to the end, for the message, unless it is so far over the limit. */
enum { COUNTED_EXCESS_TOKENS = 1 << 16 };

static hg_status refuse_length(hg_openai_call *call, const char *param, bool is_exact, size_t count, size_t most) {
    const size_t context = call->served->text->context_tokens;
    hg_openai_refuse(&call->fault, "context_length_exceeded", param,
                     "\"%s\" has %s%zu tokens, but this model's maximum context length is %zu tokens%s", param,
                     is_exact ? "" : "more than ", count, most, most < context ? " as it is served" : "");
    return HG_INVALID;
}

hg_status hg_openai_encode(hg_openai_call *call, const char *param, hg_span text, hg_span pair,
                           const hg_prompt_rules *rules, hg_prompt *out) {
    const hg_text_model *model = call->served->text;
    const hg_encode_request request = {
        .text = text,
        .pair = pair,
        .omits_template = rules->omits_template,
        .truncate_to = rules->truncates ? rules->max_tokens : 0,
        .truncates_start = rules->truncates_start,
        .gives_up_above = rules->truncates ? 0 : rules->max_tokens + COUNTED_EXCESS_TOKENS,
    };
    hg_encoding encoding;
    hg_status status =
        hg_tokenizer_encode(model->tokenizer, &request, &call->request.arena, &encoding, &call->fault.error);
    HG_TRY(hg_openai_blame(&call->fault, status, param));
    if (encoding.has_given_up) return refuse_length(call, param, false, request.gives_up_above, rules->max_tokens);
    if (encoding.count > rules->max_tokens) return refuse_length(call, param, true, encoding.count, rules->max_tokens);
    for (size_t i = 0; i < encoding.count; i++)
        if ((size_t)encoding.ids[i] >= model->token_count)
            return hg_openai_refuse(
                &call->fault, "invalid_value", param,
                "\"%s\" has the token %d, but the model knows only the first %zu of its tokenizer's", param,
                encoding.ids[i], model->token_count);
    *out = (hg_prompt){encoding.ids, encoding.type_ids, encoding.count, text};
    return HG_OK;
}

static hg_status read_ids(hg_openai_call *call, const char *param, const json_t *list, const hg_prompt_rules *rules,
                          hg_prompt *out) {
    const size_t count = json_array_size(list), token_count = call->served->text->token_count;
    if (count > rules->max_tokens && !rules->truncates)
        return refuse_length(call, param, true, count, rules->max_tokens);
    int32_t *ids = hg_openai_allocate(call, count, sizeof *ids);
    if (!ids) return HG_NO_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const json_t *id = json_array_get(list, i);
        if (!json_is_integer(id) || (uint64_t)json_integer_value(id) >= token_count)
            return hg_openai_refuse(&call->fault, "invalid_value", param,
                                    "\"%s[%zu]\" is %s: expected a token id in the vocabulary, from 0 to %zu", param, i,
                                    hg_value_describe(id).text, token_count - 1);
        ids[i] = (int32_t)json_integer_value(id);
    }
    const size_t kept = hg_min(count, rules->max_tokens);
    *out = (hg_prompt){.ids = ids + (rules->truncates_start ? count - kept : 0), .count = kept};
    return HG_OK;
}

static hg_status read_prompt(hg_openai_call *call, const char *param, const json_t *value, const hg_prompt_rules *rules,
                             hg_prompt *out) {
    if (json_is_string(value)) return hg_openai_encode(call, param, hg_openai_span(value), (hg_span){0}, rules, out);
    if (json_array_size(value)) return read_ids(call, param, value, rules, out);
    return hg_openai_refuse(&call->fault, "invalid_value", param,
                            "\"%s\" is %s: expected a string, or an array of token ids", param,
                            hg_value_describe(value).text);
}

hg_status hg_openai_read_prompts(hg_openai_call *call, hg_fields *body, const char *name, const hg_prompt_rules *rules,
                                 hg_prompt **out, size_t *count) {
    hg_field_require(body, name);
    HG_TRY(call->fault.status);
    const json_t *value = hg_field(body, name), *first = json_array_get(value, 0);
    const bool is_list = json_is_string(first) || json_is_array(first);
    *count = is_list ? json_array_size(value) : 1;
    if (*count > rules->max_count)
        return hg_openai_refuse(&call->fault, "array_above_max_length", name,
                                "\"%s\" has %zu items, but the limit is %zu", name, *count, rules->max_count);
    hg_prompt *prompts = *out = hg_openai_allocate(call, *count, sizeof *prompts);
    if (!prompts) return HG_NO_MEMORY;
    if (!is_list) return read_prompt(call, name, value, rules, prompts);
    for (size_t i = 0, total = 0; i < *count; i++) {
        char param[64];
        snprintf(param, sizeof param, "%s[%zu]", name, i);
        HG_TRY(read_prompt(call, param, json_array_get(value, i), rules, &prompts[i]));
        total += prompts[i].count;
        if (total > HG_OPENAI_MAX_TOKENS)
            return hg_openai_refuse(&call->fault, "max_tokens_per_request", name,
                                    "\"%s\" has more than %d tokens in all, the limit for one request", name,
                                    HG_OPENAI_MAX_TOKENS);
    }
    return HG_OK;
}

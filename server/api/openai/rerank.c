/* POST /v1/rerank, in the shape that Cohere, Jina and vLLM share. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/wire/decimal.h"
#include "server/api/openai/passages.h"
#include "server/api/openai/routes.h"

/* The query is tokenised again with each document, however much of it is then cut. */
enum { MAX_REPEATED_QUERY_BYTES = 16 << 20 };

typedef struct {
    size_t index;
    float logit;
    hg_span text; /* if it is to be returned */
} document;

typedef struct {
    document *documents;
    size_t top_count;
    bool gives_raw_scores;
} ranking;

static hg_status read_document(hg_openai_call *call, const json_t *item, const char *param, bool keeps_text,
                               hg_span *text) {
    const json_t *string = json_object_size(item) == 1 ? json_object_get(item, "text") : item;
    if (!json_is_string(string))
        return hg_openai_refuse(&call->fault, "invalid_type", param,
                                "\"%s\" is %s: expected a string, or an object with only a \"text\"", param,
                                hg_value_describe(item).text);
    *text = hg_openai_span(string);
    if (keeps_text) text->data = hg_arena_text(&call->request.arena, text->data, text->bytes, &call->fault.error);
    return text->data ? HG_OK : HG_NO_MEMORY;
}

static hg_status read_pairs(hg_openai_call *call, hg_span query, const json_t *list, const hg_prompt_rules *rules,
                            bool returns_documents) {
    ranking *state = call->state;
    const size_t count = json_array_size(list);
    hg_prompt *prompts = hg_openai_allocate(call, count, sizeof *prompts);
    state->documents = hg_openai_allocate(call, count, sizeof *state->documents);
    if (!prompts || !state->documents) return HG_NO_MEMORY;
    for (size_t i = 0, total = 0; i < count; i++) {
        char param[48];
        hg_span text = {0};
        snprintf(param, sizeof param, "documents[%zu]", i);
        HG_TRY(read_document(call, json_array_get(list, i), param, returns_documents, &text));
        HG_TRY(hg_openai_encode(call, param, query, text, rules, &prompts[i]));
        state->documents[i] = (document){.index = i, .text = returns_documents ? text : (hg_span){0}};
        if ((total += prompts[i].count) > HG_OPENAI_MAX_TOKENS)
            return hg_openai_refuse(
                &call->fault, "max_tokens_per_request", "documents",
                "the documents, each with the query, have more than %d tokens, the limit for one request",
                HG_OPENAI_MAX_TOKENS);
    }
    return hg_openai_set_passages(call, "documents", prompts, count);
}

static hg_status read_request(hg_openai_call *call, hg_fields *body) {
    ranking *state = call->state;
    const size_t label_count = hg_pooling_width(call->served->text->pooling);
    if (label_count > 2)
        return hg_openai_refuse(
            &call->fault, "model_not_supported", "model",
            "model \"%s\" has %zu labels, and a reranker has one or two; its route is /v2/models/%s/infer",
            call->served->name, label_count, call->served->name);
    hg_field_require(body, "query");
    hg_field_require(body, "documents");
    const json_t *query = hg_field_typed(body, "query", JSON_STRING),
                 *list = hg_field_typed(body, "documents", JSON_ARRAY);
    const int64_t count = (int64_t)json_array_size(list), top_count = hg_field_integer(body, "top_n", 0, INT32_MAX, 0);
    const hg_prompt_rules rules = hg_openai_read_truncation(call, body);
    const bool returns_documents = hg_field_bool(body, "return_documents", true);
    state->gives_raw_scores = hg_field_bool(body, "raw_scores", false);
    state->top_count = top_count ? hg_min(top_count, count) : count;
    if (count < 1 || count > HG_OPENAI_MAX_PASSAGES)
        hg_field_expected(body, "documents", "from 1 to %d documents", HG_OPENAI_MAX_PASSAGES);
    else if ((int64_t)json_string_length(query) > MAX_REPEATED_QUERY_BYTES / count)
        hg_field_expected(body, "query", "at most %d bytes, with so many documents",
                          (int)(MAX_REPEATED_QUERY_BYTES / count));
    HG_TRY(call->fault.status);
    return read_pairs(call, hg_openai_span(query), list, &rules, returns_documents);
}

static int better_first(const void *a, const void *b) {
    const document *x = a, *y = b;
    if (x->logit != y->logit) return x->logit < y->logit ? 1 : -1;
    return x->index < y->index ? -1 : 1;
}

static void write_reply(hg_openai_call *call, hg_text *reply) {
    const ranking *state = call->state;
    const hg_request *request = &call->request;
    const bool has_two_labels = hg_pooling_width(call->served->text->pooling) == 2;
    for (document *each = state->documents; each < state->documents + request->passage_count; each++) {
        const float *scores = request->passages[each->index].out;
        each->logit = has_two_labels ? scores[1] - scores[0] : scores[0];
    }
    qsort(state->documents, request->passage_count, sizeof *state->documents, better_first);
    hg_text_print(reply, "{\"id\":\"rerank-%s\",\"results\":[", request->row.id);
    for (const document *each = state->documents; each < state->documents + state->top_count; each++) {
        char score[HG_DECIMAL_ROOM_BYTES];
        const char *end =
            hg_decimal_write_f32(score, state->gives_raw_scores ? each->logit : 1 / (1 + expf(-each->logit)));
        hg_text_print(reply, "%s{\"index\":%zu,\"relevance_score\":%.*s", each > state->documents ? "," : "",
                      each->index, (int)(end - score), score);
        if (each->text.data) hg_text_quote_bytes(reply, ",\"document\":{\"text\":", each->text.data, each->text.bytes);
        hg_text_print(reply, each->text.data ? "}}" : "}");
    }
    hg_text_print(reply, "],");
    hg_openai_print_passage_usage(reply, call);
    hg_text_print(reply, "}");
}

void hg_openai_rerank(hg_http_exchange *exchange) {
    static const hg_openai_route route = {"/v1/rerank", HG_SEQUENCES_CLASSIFIER, sizeof(ranking), read_request,
                                          .write = write_reply};
    hg_openai_serve(exchange, &route);
}

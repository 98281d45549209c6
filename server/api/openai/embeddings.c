/* POST /v1/embeddings */
#include <openssl/evp.h>

#include "base/wire/decimal.h"
#include "server/api/openai/passages.h"
#include "server/api/openai/routes.h"

typedef struct {
    size_t dimensions;
    bool is_base64, needs_normalising;
} embeddings;

static hg_status read_request(hg_openai_call *call, hg_fields *body) {
    static const char *const formats[] = {"float", "base64", NULL};
    embeddings *state = call->state;
    const hg_pooling *pooling = call->served->text->pooling;
    const int64_t width = (int64_t)hg_pooling_width(pooling);
    state->is_base64 = hg_field_choice(body, "encoding_format", formats, 0);
    state->dimensions = hg_field_integer(body, "dimensions", 1, width, width);
    state->needs_normalising = (int64_t)state->dimensions < width && hg_pooling_normalises(pooling);
    const hg_prompt_rules rules = hg_openai_read_truncation(call, body);
    hg_prompt *prompts;
    size_t count;
    HG_TRY(hg_openai_read_prompts(call, body, "input", &rules, &prompts, &count));
    return hg_openai_set_passages(call, "input", prompts, count);
}

static void print_vector(hg_text *reply, const embeddings *state, const float *vector) {
    char *start = hg_text_reserve(reply, state->dimensions * (HG_DECIMAL_F32_BYTES + 1) + HG_DECIMAL_ROOM_BYTES);
    if (!start) return;
    char *at = start;
    *at++ = state->is_base64 ? '"' : '[';
    if (state->is_base64)
        at += EVP_EncodeBlock((unsigned char *)at, (const unsigned char *)vector,
                              (int)(state->dimensions * sizeof *vector));
    else
        at = hg_decimal_write_f32_list(at, vector, state->dimensions);
    *at++ = state->is_base64 ? '"' : ']';
    reply->bytes += at - start;
}

static void write_reply(hg_openai_call *call, hg_text *reply) {
    embeddings *state = call->state;
    const hg_request *request = &call->request;
    for (size_t i = 0; state->needs_normalising && i < request->passage_count; i++)
        hg_embedding_normalise(request->passages[i].out, state->dimensions);
    state->needs_normalising = false;
    hg_text_print(reply, "{\"object\":\"list\",\"data\":[");
    for (size_t i = 0; i < request->passage_count; i++) {
        hg_text_print(reply, "%s{\"object\":\"embedding\",\"index\":%zu,\"embedding\":", i ? "," : "", i);
        print_vector(reply, state, request->passages[i].out);
        hg_text_print(reply, "}");
    }
    hg_text_print(reply, "],");
    hg_openai_print_passage_usage(reply, call);
    hg_text_print(reply, "}");
}

void hg_openai_embeddings(hg_http_exchange *exchange) {
    static const hg_openai_route route = {"/v1/embeddings", HG_SEQUENCES_ENCODER, sizeof(embeddings), read_request,
                                          .write = write_reply};
    hg_openai_serve(exchange, &route);
}

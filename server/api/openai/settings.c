#include "server/api/openai/settings.h"

#include <float.h>
#include <sys/random.h>

#include "server/api/openai/prompts.h"

enum { MAX_BIAS = 100, MAX_SALT_BYTES = 256 };

/* Below this, dividing by the temperature only risks an overflow. */
static const float LEAST_TEMPERATURE = 1e-5F;

static hg_status read_biases(hg_openai_call *call, hg_fields *body, hg_sampling *out) {
    json_t *object = hg_field_typed(body, "logit_bias", JSON_OBJECT), *value;
    if (!json_object_size(object)) return HG_OK;
    hg_token_value *biases = hg_openai_allocate(call, json_object_size(object), sizeof *biases);
    if (!biases) return HG_NO_MEMORY;
    out->biases = biases;
    out->bias_count = 0;
    const size_t logit_count = call->served->text->logit_count;
    const char *key;
    json_object_foreach(object, key, value) {
        size_t id;
        const double bias = json_number_value(value);
        if (!hg_http_parse_size(key, &id) || id >= logit_count)
            return hg_fail(&call->fault.error, HG_INVALID,
                           "\"logit_bias\" has the key \"%.40s\": expected a token id in the vocabulary, from 0 to %zu",
                           key, logit_count - 1);
        if (!json_is_number(value) || bias < -MAX_BIAS || bias > MAX_BIAS)
            return hg_fail(&call->fault.error, HG_INVALID,
                           "\"logit_bias\" gives token %zu %s: expected a number from %d to %d", id,
                           hg_value_describe(value).text, -MAX_BIAS, MAX_BIAS);
        biases[out->bias_count++] = (hg_token_value){(int32_t)id, (float)bias};
    }
    return HG_OK;
}

static float read_float(hg_fields *body, const char *name, double least, double most, float absent) {
    return (float)hg_field_number(body, name, least, most, absent);
}

uint64_t hg_openai_read_seed(hg_fields *body) {
    if (hg_field(body, "seed")) return hg_field_integer(body, "seed", INT64_MIN, INT64_MAX, 0);
    uint64_t seed = 0;
    if (getrandom(&seed, sizeof seed, 0) != sizeof seed && body->fault->status == HG_OK)
        body->fault->status = hg_fail(&body->fault->error, HG_IO, "the kernel gives no random bytes");
    return seed;
}

static void read_sampling(hg_fields *body, hg_sampling *out) {
    out->temperature = read_float(body, "temperature", 0, 2, out->temperature);
    if (out->temperature < LEAST_TEMPERATURE) out->temperature = 0;
    out->top_p = read_float(body, "top_p", 0, 1, out->top_p);
    if (out->top_p < FLT_MIN) out->top_p = FLT_MIN; /* the likeliest token is always kept */
    out->top_k = (int32_t)hg_max(hg_field_integer(body, "top_k", -1, INT32_MAX, out->top_k), 0);
    out->min_p = read_float(body, "min_p", 0, 1, out->min_p);
    out->repetition_penalty = read_float(body, "repetition_penalty", 0.01, 100, out->repetition_penalty);
    out->frequency_penalty = read_float(body, "frequency_penalty", -2, 2, out->frequency_penalty);
    out->presence_penalty = read_float(body, "presence_penalty", -2, 2, out->presence_penalty);
    out->seed = hg_openai_read_seed(body);
}

static hg_status read_stops(hg_openai_call *call, hg_fields *body, hg_stops *out) {
    const json_t *value = hg_field(body, "stop");
    const size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    hg_error *err = &call->fault.error;
    if (count > HG_MAX_STOPS)
        return hg_fail(err, HG_INVALID, "\"stop\" has %zu items, but the limit is %d", count, HG_MAX_STOPS);
    for (size_t i = 0; i < count; i++) {
        const json_t *stop = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_string_length(stop) || json_string_length(stop) > HG_MAX_STOP_BYTES)
            return hg_fail(err, HG_INVALID, "\"stop\" has %s: expected strings of 1 to %d bytes",
                           hg_value_describe(stop).text, HG_MAX_STOP_BYTES);
        HG_TRY(hg_stops_add(out, hg_openai_span(stop), &call->request.arena, err));
    }
    return HG_OK;
}

static void read_streaming(hg_openai_call *call, hg_fields *body, hg_generation_settings *out) {
    call->is_streamed = hg_field_bool(body, "stream", false);
    hg_fields options = hg_field_object(body, "stream_options");
    out->includes_usage = hg_field_bool(&options, "include_usage", false);
    hg_fields_allow(&options, (const char *[]){"include_obfuscation", "continuous_usage_stats", NULL});
    hg_fields_finish(&options);
}

/* Tenants never share cached prompts, whose speed would tell one what the other asked. Nor do callers whom the server
 * does not know, if they bring different keys. */
static hg_status read_cache_scope(hg_openai_call *call, hg_fields *body) {
    const char *salt = hg_field_string(body, "cache_salt");
    const char *key =
        hg_caller_is_identified(call->exchange->caller) ? NULL : hg_http_header(call->exchange, "Authorization");
    if (salt && strlen(salt) > MAX_SALT_BYTES)
        return hg_field_expected(body, "cache_salt", "at most %d bytes", MAX_SALT_BYTES);
    hg_text scope = hg_openai_text(call);
    hg_text_print(&scope, "%s\n%s\n%s%c", call->request.row.tenant, key ? key : "", salt ? salt : "", 0);
    call->request.cache_scope = scope.data;
    return hg_text_status(&scope);
}

void hg_openai_read_settings(hg_openai_call *call, hg_fields *body, const char *const *max_tokens_fields,
                             size_t default_max_tokens, hg_generation_settings *out) {
    hg_sequence *sequence = &out->sequence;
    *sequence = (hg_sequence){.max_tokens = default_max_tokens, .sampling = call->served->text->sampling};
    for (const char *const *name = max_tokens_fields; *name; name++) {
        const int64_t max_tokens = hg_field_integer(body, *name, 0, INT64_MAX, -1);
        if (max_tokens < 0 || out->max_tokens_field) continue;
        sequence->max_tokens = max_tokens;
        out->max_tokens_field = *name;
    }
    sequence->min_tokens = hg_field_integer(body, "min_tokens", 0, INT32_MAX, 0);
    sequence->ignores_end = hg_field_bool(body, "ignore_eos", false);
    out->n = hg_field_integer(body, "n", 1, HG_OPENAI_MAX_N, 1);
    read_sampling(body, &sequence->sampling);
    read_streaming(call, body, out);
    hg_field_forbid(body, "store", "false", "this server keeps no conversations");
    hg_fields_allow(body, (const char *[]){"metadata", "safety_identifier", "service_tier", "prompt_cache_key",
                                           "prompt_cache_retention", "prompt_cache_options", NULL});

    hg_openai_fault *fault = &call->fault;
    if (fault->status == HG_OK) hg_openai_blame(fault, read_biases(call, body, &sequence->sampling), "logit_bias");
    if (fault->status == HG_OK) hg_openai_blame(fault, read_stops(call, body, &out->stops), "stop");
    if (fault->status == HG_OK) hg_openai_blame(fault, read_cache_scope(call, body), "cache_salt");
}

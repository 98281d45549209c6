#include "tests/server/openai/replies.h"

static json_t *kept;

static json_t *keep(json_t *value) {
    if (!kept) kept = json_array();
    assert_int_equal(json_array_append_new(kept, value), 0);
    return value;
}

void test_forget_replies(void) {
    json_decref(kept);
    kept = NULL;
}

static json_t *parse(const char *text, size_t bytes) {
    json_error_t failure;
    json_t *value = json_loadb(text, bytes, JSON_ALLOW_NUL | JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &failure);
    if (!value) fail_msg("%s, at byte %d of %.*s", failure.text, failure.position, (int)hg_min(bytes, 2000), text);
    return keep(value);
}

static json_t *parse_expected(const char *expected) {
    json_t *copy = keep(json_string(expected));
    char *text = (char *)json_string_value(copy);
    for (char *at = text; (at = strchr(at, '\''));) *at = '"';
    return parse(text, strlen(text));
}

json_t *test_document(test_reply reply) {
    assert_string_equal(test_header(&reply, "Content-Type"), "application/json");
    return parse(reply.body, reply.body_bytes);
}

json_t *test_answer(test_reply reply) {
    expect_reply(reply, 200, "");
    return test_document(reply);
}

json_t *test_events(test_reply reply) {
    expect_reply(reply, 200, "");
    assert_string_equal(test_header(&reply, "Content-Type"), "text/event-stream");
    json_t *events = keep(json_array());
    const char *at = reply.body, *name = NULL;
    for (const char *end; strcmp(at, "data: [DONE]\n\n") != 0 && (end = strstr(at, "\n\n")); at = end + 2) {
        if (*at == ':') continue;
        name = strncmp(at, "event: ", strlen("event: ")) == 0 ? at + strlen("event: ") : NULL;
        const char *data = name ? strchr(name, '\n') + 1 : at;
        assert_memory_equal(data, "data: ", strlen("data: "));
        assert_ptr_equal(strchr(data, '\n'), end);
        json_t *event = parse(data + strlen("data: "), end - data - strlen("data: "));
        if (name) expect_same_json(test_at(event, "type"), keep(json_stringn(name, data - 1 - name)));
        json_array_append(events, event);
    }
    assert_string_equal(at, name ? "" : "data: [DONE]\n\n");
    return events;
}

json_t *test_at(const json_t *value, const char *path) {
    for (size_t bytes; *path; path += bytes + (path[bytes] == '.')) {
        bytes = strcspn(path, ".");
        const long index = strtol(path, NULL, 10);
        value = json_is_array(value) ? json_array_get(value, index + (index < 0 ? json_array_size(value) : 0))
                                     : json_object_getn(value, path, bytes);
    }
    return (json_t *)value;
}

const char *test_string_at(const json_t *value, const char *path) {
    const char *string = json_string_value(test_at(value, path));
    if (!string) fail_msg("no string at %s of %s", path, json_dumps(value, JSON_ENCODE_ANY));
    return string;
}

json_t *test_each(const json_t *items, const char *path) {
    json_t *found = keep(json_array());
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *value = test_at(json_array_get(items, i), path);
        if (value && !json_is_null(value)) json_array_append(found, value);
    }
    return found;
}

json_t *test_joined(const json_t *items, const char *path) {
    const json_t *pieces = test_each(items, path);
    json_t *whole = json_is_array(json_array_get(pieces, 0)) ? keep(json_array()) : keep(json_string(""));
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        json_t *piece = json_array_get(pieces, i);
        if (json_is_array(whole))
            json_array_extend(whole, piece);
        else
            whole = keep(json_pack("s%+%", json_string_value(whole), json_string_length(whole),
                                   json_string_value(piece), json_string_length(piece)));
    }
    return whole;
}

json_t *test_those_with(const json_t *items, const char *path, const char *expected) {
    const json_t *wanted = parse_expected(expected);
    json_t *found = keep(json_array());
    for (size_t i = 0; i < json_array_size(items); i++)
        if (json_equal(test_at(json_array_get(items, i), path), wanted))
            json_array_append(found, json_array_get(items, i));
    return found;
}

void expect_same_json(const json_t *value, const json_t *expected) {
    if (!json_equal(value, expected))
        fail_msg("\n     got %s\nexpected %s", json_dumps(value, JSON_ENCODE_ANY),
                 json_dumps(expected, JSON_ENCODE_ANY));
}

void expect_json(const json_t *value, const char *expected) { expect_same_json(value, parse_expected(expected)); }

void expect_refusal(test_reply reply, int status, const char *param, const char *words) {
    expect_reply(reply, status, "");
    const json_t *error = test_at(test_document(reply), "error");
    if (!strstr(test_string_at(error, "message"), words)) fail_msg("%s lacks %s", reply.body, words);
    assert_string_equal(test_string_at(error, "type"), status < 500 ? "invalid_request_error" : "server_error");
    expect_same_json(test_at(error, "param"), param ? keep(json_string(param)) : json_null());
    assert_non_null(test_at(error, "code"));
    if (param) assert_true(json_is_string(test_at(error, "code")));
}

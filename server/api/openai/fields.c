#include "server/api/openai/fields.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

enum { SHOWN_BYTES = 48 };

hg_value_description hg_value_describe(const json_t *value) {
    hg_value_description out;
    if (json_is_string(value))
        snprintf(out.text, sizeof out.text, "\"%.*s%s\"", SHOWN_BYTES, json_string_value(value),
                 json_string_length(value) > SHOWN_BYTES ? "..." : "");
    else if (json_is_array(value))
        snprintf(out.text, sizeof out.text, "an %sarray", json_array_size(value) ? "" : "empty ");
    else if (json_is_object(value))
        out = (hg_value_description){"an object"};
    else
        out.text[json_dumpb(value ? value : json_null(), out.text, SHOWN_BYTES,
                            JSON_ENCODE_ANY | JSON_REAL_PRECISION(15))] = '\0';
    return out;
}

hg_field_path hg_field_path_of(const hg_fields *fields, const char *name) {
    hg_field_path out;
    snprintf(out.text, sizeof out.text, "%.63s%s%.63s", fields->path, name && *fields->path ? "." : "",
             name ? name : "");
    return out;
}

static bool is_known(const hg_fields *fields, const char *name) {
    for (size_t i = 0; i < fields->known_count; i++)
        if (strcmp(fields->known[i], name) == 0) return true;
    return false;
}

json_t *hg_field(hg_fields *fields, const char *name) {
    assert(fields->known_count < HG_FIELDS_MAX_NAMES);
    if (!is_known(fields, name)) fields->known[fields->known_count++] = name;
    json_t *value = json_object_get(fields->object, name);
    return json_is_null(value) ? NULL : value;
}

static hg_status refuse_value(hg_fields *fields, const char *name, const char *code, const char *expected) {
    const hg_field_path path = hg_field_path_of(fields, name);
    return hg_openai_refuse(fields->fault, code, path.text, "\"%s\" is %s: expected %s", path.text,
                            hg_value_describe(json_object_get(fields->object, name)).text, expected);
}

hg_status hg_field_expected(hg_fields *fields, const char *name, const char *format, ...) {
    char expected[256];
    va_list args;
    va_start(args, format);
    vsnprintf(expected, sizeof expected, format, args);
    va_end(args);
    return refuse_value(fields, name, "invalid_value", expected);
}

json_t *hg_field_typed(hg_fields *fields, const char *name, json_type type) {
    json_t *value = hg_field(fields, name);
    if (!value || json_typeof(value) == type) return value;
    refuse_value(fields, name, "invalid_type",
                 type == JSON_OBJECT  ? "an object"
                 : type == JSON_ARRAY ? "an array"
                                      : "a string");
    return NULL;
}

void hg_field_require(hg_fields *fields, const char *name) {
    if (hg_field(fields, name)) return;
    const hg_field_path path = hg_field_path_of(fields, name);
    hg_openai_refuse(fields->fault, "missing_required_parameter", path.text, "\"%s\" is missing", path.text);
}

bool hg_field_bool(hg_fields *fields, const char *name, bool absent) {
    const json_t *value = hg_field(fields, name);
    if (json_is_boolean(value)) return json_is_true(value);
    if (value) refuse_value(fields, name, "invalid_type", "true or false");
    return absent;
}

double hg_field_number(hg_fields *fields, const char *name, double least, double most, double absent) {
    const json_t *value = hg_field(fields, name);
    const double number = json_number_value(value);
    if (json_is_number(value) && number >= least && number <= most) return number;
    if (value) hg_field_expected(fields, name, "a number from %g to %g", least, most);
    return absent;
}

int64_t hg_field_integer(hg_fields *fields, const char *name, int64_t least, int64_t most, int64_t absent) {
    const json_t *value = hg_field(fields, name);
    const double real = json_real_value(value);
    const bool is_whole = json_is_integer(value) || (json_is_real(value) && real == floor(real) && fabs(real) < 0x1p63);
    const int64_t number = json_is_real(value) && is_whole ? (int64_t)real : json_integer_value(value);
    if (is_whole && number >= least && number <= most) return number;
    if (value) hg_field_expected(fields, name, "an integer from %" PRId64 " to %" PRId64, least, most);
    return absent;
}

const char *hg_field_string(hg_fields *fields, const char *name) {
    const json_t *value = hg_field_typed(fields, name, JSON_STRING);
    const char *string = json_string_value(value);
    if (!string || strlen(string) == json_string_length(value)) return string;
    hg_field_expected(fields, name, "a string without NUL");
    return NULL;
}

int hg_field_choice(hg_fields *fields, const char *name, const char *const *words, int absent) {
    const char *word = hg_field_string(fields, name);
    if (!word) return absent;
    for (int i = 0; words[i]; i++)
        if (strcmp(word, words[i]) == 0) return i;
    char list[256] = "";
    for (size_t i = 0, used = 0; words[i]; i++, used = strlen(list))
        snprintf(list + used, sizeof list - used, "%s\"%s\"", !i ? "" : words[i + 1] ? ", " : " or ", words[i]);
    hg_field_expected(fields, name, "%s", list);
    return absent;
}

hg_fields hg_field_object(hg_fields *fields, const char *name) {
    hg_fields inner = {.object = hg_field_typed(fields, name, JSON_OBJECT), .fault = fields->fault};
    snprintf(inner.path, sizeof inner.path, "%.63s", hg_field_path_of(fields, name).text);
    return inner;
}

hg_fields hg_field_item(hg_fields *fields, const char *name, size_t index) {
    hg_fields inner = {.object = json_array_get(hg_field(fields, name), index), .fault = fields->fault};
    snprintf(inner.path, sizeof inner.path, "%.63s[%zu]", hg_field_path_of(fields, name).text, index);
    if (!json_is_object(inner.object))
        hg_openai_refuse(inner.fault, "invalid_type", inner.path, "\"%s\" is %s: expected an object", inner.path,
                         hg_value_describe(inner.object).text);
    return inner;
}

void hg_fields_allow(hg_fields *fields, const char *const *names) {
    while (*names) hg_field(fields, *names++);
}

void hg_field_forbid(hg_fields *fields, const char *name, const char *neutral, const char *reason) {
    const json_t *value = hg_field(fields, name);
    if (!value) return;
    json_t *allowed = neutral ? json_loads(neutral, JSON_DECODE_ANY, NULL) : NULL;
    const hg_field_path path = hg_field_path_of(fields, name);
    if (!json_equal(value, allowed))
        hg_openai_refuse(fields->fault, "unsupported_parameter", path.text, "\"%s\" is not supported%s%s: %s",
                         path.text, neutral ? " unless it is " : "", neutral ? neutral : "", reason);
    json_decref(allowed);
}

hg_status hg_fields_finish(hg_fields *fields) {
    const char *name;
    const json_t *value;
    json_object_foreach((json_t *)fields->object, name, value) {
        if (json_is_null(value) || is_known(fields, name)) continue;
        const hg_field_path path = hg_field_path_of(fields, name);
        return hg_openai_refuse(fields->fault, "unknown_parameter", path.text,
                                "\"%s\" is not a field that this route knows, so it cannot be honoured", path.text);
    }
    return fields->fault->status;
}

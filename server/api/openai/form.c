#include "server/api/openai/form.h"

#include <strings.h>

#include "server/http/multipart.h"

enum { MAX_VALUE_BYTES = 64 << 10, VALUE_OVERHEAD_BYTES = 512 };

/* NULL if it is not UTF-8. */
static json_t *value_of(const char *name, const char *text, size_t bytes) {
    if (strcmp(name, "model") == 0 || strcmp(name, "prompt") == 0) return json_stringn(text, bytes);
    /* Python's `requests` writes True. */
    if (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0) return json_boolean(bytes == strlen("true"));
    json_t *number = strspn(text, "0123456789+-.eE") == bytes ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
    return number ? number : json_stringn(text, bytes);
}

/* Takes the value. */
static hg_status add_value(json_t *object, char *name, json_t *value, hg_openai_fault *fault) {
    char *brackets = strstr(name, "[]");
    if (brackets) *brackets = '\0';
    json_t *earlier = json_object_get(object, name);
    if (earlier && !(brackets && json_is_array(earlier))) {
        json_decref(value);
        return hg_openai_refuse(fault, "invalid_value", name, "the form has \"%s\" more than once", name);
    }
    const int failure = earlier ? json_array_append_new(earlier, value)
                                : json_object_set_new_nocheck(object, name, brackets ? json_pack("[o]", value) : value);
    return failure ? hg_fail(&fault->error, HG_NO_MEMORY, "out of memory for the form") : HG_OK;
}

static hg_status add_field(hg_openai_document *document, hg_form_part *part, hg_openai_fault *fault) {
    const size_t bytes = part->value.bytes;
    char text[MAX_VALUE_BYTES + 1];
    if (bytes > MAX_VALUE_BYTES)
        return hg_openai_refuse(fault, "invalid_value", part->name,
                                "\"%s\" has %zu bytes, but the limit is %d for any field other than \"file\"",
                                part->name, bytes, MAX_VALUE_BYTES);
    HG_TRY(hg_memory_reserve(document->budget, bytes + VALUE_OVERHEAD_BYTES, &fault->error));
    document->charged_bytes += bytes + VALUE_OVERHEAD_BYTES;
    HG_TRY(hg_byte_source_read(part->value, 0, bytes, text, &fault->error));
    text[bytes] = '\0';
    json_t *value = value_of(part->name, text, bytes);
    if (!value) return hg_openai_refuse(fault, "invalid_value", part->name, "\"%s\" is not UTF-8 text", part->name);
    return add_value(document->root, part->name, value, fault);
}

hg_status hg_openai_form_init(hg_openai_document *document, const hg_http_exchange *exchange, hg_memory_budget *budget,
                              hg_byte_source *file, hg_openai_fault *fault) {
    *document = (hg_openai_document){.root = json_object(), .budget = budget};
    hg_form form;
    HG_TRY(hg_form_read(hg_http_header(exchange, "Content-Type"), hg_http_upload(exchange), &form, &fault->error));
    for (hg_form_part *part = form.parts; part < form.parts + form.count; part++) {
        if (strcmp(part->name, "file") == 0) {
            *file = part->value;
            HG_TRY(add_value(document->root, part->name, json_true(), fault));
        } else if (part->value.bytes) {
            HG_TRY(add_field(document, part, fault));
        }
    }
    return HG_OK;
}

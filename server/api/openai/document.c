#include "server/api/openai/document.h"

#include <stdio.h>

#include "base/wire/json_scan.h"

/* Jansson 2.14 on glibc, rounded up. A string is held once, and for a while in a buffer that doubles. */
enum { CONTAINER_BYTES = 256, SCALAR_BYTES = 96, BYTES_PER_TEXT_BYTE = 3 };

typedef struct {
    size_t value_count, tree_bytes;
    char field[64]; /* the body's own field that the scan is in */
} measurement;

static hg_status measure(void *context, const hg_json_token *token, hg_error *err) {
    measurement *size = context;
    if (token->depth == 0 && token->kind != HG_JSON_OBJECT && token->kind != HG_JSON_END)
        return hg_fail(err, HG_INVALID, "the body is %s: expected an object", hg_json_describe(token).text);
    if (token->depth == 0) size->field[0] = '\0';
    if (token->depth == 1 && token->kind == HG_JSON_KEY)
        snprintf(size->field, sizeof size->field, "%.*s", (int)hg_min(token->length, sizeof size->field), token->text);
    if (token->kind == HG_JSON_END) return HG_OK;
    const bool is_container = token->kind == HG_JSON_ARRAY || token->kind == HG_JSON_OBJECT;
    size->tree_bytes += is_container ? CONTAINER_BYTES : SCALAR_BYTES + BYTES_PER_TEXT_BYTE * token->length;
    if (token->kind != HG_JSON_KEY && ++size->value_count > HG_OPENAI_MAX_VALUES)
        return hg_fail(err, HG_INVALID, "the body has more than %d JSON values", HG_OPENAI_MAX_VALUES);
    return HG_OK;
}

static hg_status refuse_size(hg_openai_fault *fault, const char *what, size_t limit_bytes) {
    fault->http_status = 413;
    return hg_openai_refuse(fault, "request_too_large", NULL, "the body %s of %zu bytes", what, limit_bytes);
}

/* Jansson is stricter than the scan: about UTF-8, surrogates, large numbers and repeated keys. */
static hg_status explain(const char *text, const json_error_t *cause, hg_openai_fault *fault) {
    if (json_error_code(cause) == json_error_out_of_memory)
        return hg_fail(&fault->error, HG_NO_MEMORY, "out of memory for the body's JSON");
    measurement start = {0};
    hg_error cut_short;
    const bool is_inside = hg_json_scan(text, cause->position, measure, &start, &cut_short) != HG_OK;
    return hg_openai_refuse(fault, "invalid_json", is_inside ? start.field : NULL, "broken JSON at byte %d: %s",
                            cause->position, cause->text);
}

hg_status hg_openai_document_init(hg_openai_document *document, const char *text, size_t bytes,
                                  hg_memory_budget *budget, hg_openai_fault *fault) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    *document = (hg_openai_document){.budget = budget};
    if (bytes > HG_OPENAI_MAX_BODY_BYTES) return refuse_size(fault, "is over the limit", HG_OPENAI_MAX_BODY_BYTES);
    measurement size = {0};
    hg_error cause;
    hg_status status = hg_json_scan(text, bytes, measure, &size, &cause);
    if (status == HG_INVALID) return hg_openai_refuse(fault, "invalid_json", size.field, "%s", cause.text);
    if (status != HG_OK) return hg_fail(&fault->error, status, "%s", cause.text);
    if (budget && bytes + size.tree_bytes > budget->limit_bytes)
        return refuse_size(fault, "needs more, once parsed, than the whole memory budget", budget->limit_bytes);
    HG_TRY(hg_memory_reserve(budget, size.tree_bytes, &fault->error));
    document->charged_bytes = size.tree_bytes;

    const size_t skipped = *text == *byte_order_mark ? strlen(byte_order_mark) : 0; /* the scan took no other start */
    json_error_t failure;
    document->root = json_loadb(text + skipped, bytes - skipped, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &failure);
    return document->root ? HG_OK : explain(text + skipped, &failure, fault);
}

void hg_openai_document_fini(hg_openai_document *document) {
    json_decref(document->root);
    hg_memory_release(document->budget, document->charged_bytes);
    *document = (hg_openai_document){0};
}

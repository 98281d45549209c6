#include "base/wire/json_scan.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <yajl/yajl_parse.h>

typedef struct {
    yajl_handle parser;
    const char *start, *end;
    const char *fed_to;
    hg_json_visitor *visit;
    void *context;
    int depth;
    const char *special; /* what the number being fed stands for, or NULL */
    hg_status status;
    hg_error *err;
} scanner;

static int emit(scanner *scan, hg_json_kind kind, const void *text, size_t length) {
    const hg_json_token token = {kind, scan->depth, text, length};
    scan->status = scan->visit(scan->context, &token, scan->err);
    return scan->status == HG_OK;
}

static int emit_word(scanner *scan, hg_json_kind kind, const char *word) {
    return emit(scan, kind, word, strlen(word));
}

static int emit_start(scanner *scan, hg_json_kind kind, const char *word) {
    if (scan->depth == HG_JSON_MAX_DEPTH) {
        scan->status = hg_fail(scan->err, HG_INVALID, "the JSON is nested more than %d deep", HG_JSON_MAX_DEPTH);
        return false;
    }
    bool goes_on = emit_word(scan, kind, word);
    scan->depth++;
    return goes_on;
}

static int on_number(void *context, const char *text, size_t length) {
    scanner *scan = context;
    return scan->special ? emit_word(scan, HG_JSON_NUMBER, scan->special) : emit(scan, HG_JSON_NUMBER, text, length);
}

static int on_end(void *context) {
    scanner *scan = context;
    scan->depth--;
    return emit_word(scan, HG_JSON_END, "");
}

static int on_null(void *scan) { return emit_word(scan, HG_JSON_NULL, "null"); }
static int on_bool(void *scan, int value) { return emit_word(scan, HG_JSON_BOOL, value ? "true" : "false"); }
static int on_string(void *scan, const unsigned char *text, size_t n) { return emit(scan, HG_JSON_STRING, text, n); }
static int on_key(void *scan, const unsigned char *text, size_t n) { return emit(scan, HG_JSON_KEY, text, n); }
static int on_array(void *scan) { return emit_start(scan, HG_JSON_ARRAY, "an array"); }
static int on_object(void *scan) { return emit_start(scan, HG_JSON_OBJECT, "an object"); }

static const yajl_callbacks callbacks = {
    .yajl_null = on_null,
    .yajl_boolean = on_bool,
    .yajl_number = on_number,
    .yajl_string = on_string,
    .yajl_start_map = on_object,
    .yajl_map_key = on_key,
    .yajl_end_map = on_end,
    .yajl_start_array = on_array,
    .yajl_end_array = on_end,
};

static hg_status explain(scanner *scan, const char *place) {
    if (scan->status != HG_OK) return scan->status;
    char *cause = (char *)yajl_get_error(scan->parser, 0, NULL, 0);
    if (!cause) return hg_fail(scan->err, HG_INVALID, "broken JSON");
    const char *from = place - hg_min(place - scan->start, 24);
    hg_error_set(scan->err, "broken JSON at byte %td of %td, after '%.*s': %.*s", place - scan->start,
                 scan->end - scan->start, (int)(place - from), from, (int)strcspn(cause, "\n"), cause);
    yajl_free_error(scan->parser, (unsigned char *)cause);
    return HG_INVALID;
}

static bool feed(scanner *scan, const char *text, size_t bytes) {
    return yajl_parse(scan->parser, (const unsigned char *)text, bytes) == yajl_status_ok;
}

static hg_status feed_up_to(scanner *scan, const char *end) {
    if (!feed(scan, scan->fed_to, end - scan->fed_to))
        return explain(scan, scan->fed_to + hg_min(yajl_get_bytes_consumed(scan->parser), end - scan->fed_to));
    scan->fed_to = end;
    return HG_OK;
}

static bool starts_with(const char *at, const char *end, const char *word) {
    return (size_t)(end - at) >= strlen(word) && memcmp(at, word, strlen(word)) == 0;
}

/* YAJL knows no NaN or Infinity, so it is fed a zero in the place of each one in this stretch between strings. */
static hg_status feed_specials(scanner *scan, const char *at, const char *end) {
    if (!memchr(at, 'N', end - at) && !memchr(at, 'I', end - at)) return HG_OK;
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    for (; at < end; at++) {
        const char *word = *at == 'N' ? words[0] : *at == 'I' ? words[1] : *at == '-' ? words[2] : NULL;
        if (!word || !starts_with(at, end, word)) continue;
        HG_TRY(feed_up_to(scan, at));
        if (!feed(scan, " ", 1)) return explain(scan, at);
        scan->special = word;
        if (!feed(scan, "0 ", 2)) return explain(scan, at);
        scan->special = NULL;
        scan->fed_to = at + strlen(word);
        at = scan->fed_to - 1;
    }
    return HG_OK;
}

static const char *skip_string(const char *at, const char *end) {
    for (at++; at < end; at++) {
        if (*at == '"') return at + 1;
        at += *at == '\\' && at + 1 < end;
    }
    return end;
}

static hg_status feed_document(scanner *scan) {
    const char *byte_order_mark = "\xef\xbb\xbf";
    if (starts_with(scan->start, scan->end, byte_order_mark)) scan->fed_to += strlen(byte_order_mark);
    for (const char *at = scan->fed_to; at < scan->end;) {
        const char *quote = memchr(at, '"', scan->end - at);
        HG_TRY(feed_specials(scan, at, quote ? quote : scan->end));
        at = quote ? skip_string(quote, scan->end) : scan->end;
    }
    HG_TRY(feed_up_to(scan, scan->end));
    return yajl_complete_parse(scan->parser) == yajl_status_ok ? HG_OK : explain(scan, scan->end);
}

hg_status hg_json_scan(const char *text, size_t bytes, hg_json_visitor *visit, void *context, hg_error *err) {
    scanner scan = {.start = text, .end = text + bytes, .fed_to = text, .visit = visit, .context = context, .err = err};
    scan.parser = yajl_alloc(&callbacks, NULL, &scan);
    if (!scan.parser) return hg_fail(err, HG_NO_MEMORY, "out of memory for a JSON parser");
    hg_status status = feed_document(&scan);
    yajl_free(scan.parser);
    return status;
}

hg_json_description hg_json_describe(const hg_json_token *token) {
    enum { SHOWN_BYTES = 48 };
    hg_json_description out;
    const char *quote = token->kind == HG_JSON_STRING ? "\"" : "";
    snprintf(out.text, sizeof out.text, "%s%.*s%s%s", quote, (int)hg_min(token->length, SHOWN_BYTES), token->text,
             token->length > SHOWN_BYTES ? "..." : "", quote);
    return out;
}

#include "server/api/openai/fault.h"

#include <stdarg.h>
#include <stdio.h>

#include "server/api/support.h"

hg_status hg_openai_refuse(hg_openai_fault *fault, const char *code, const char *param, const char *format, ...) {
    if (fault->status != HG_OK) return fault->status;
    va_list args;
    va_start(args, format);
    vsnprintf(fault->error.text, sizeof fault->error.text, format, args);
    va_end(args);
    hg_openai_blame(fault, HG_INVALID, param);
    fault->code = code;
    return HG_INVALID;
}

hg_status hg_openai_blame(hg_openai_fault *fault, hg_status status, const char *param) {
    if (status == HG_OK || fault->status != HG_OK) return status;
    fault->status = status;
    fault->code = status == HG_INVALID ? "invalid_value" : status == HG_UNSUPPORTED ? "unsupported_value" : NULL;
    if (fault->code && param) snprintf(fault->param, sizeof fault->param, "%s", param);
    return status;
}

int hg_openai_fault_http_status(const hg_openai_fault *fault) {
    return fault->http_status ? fault->http_status : hg_api_http_status(fault->status);
}

const char *hg_openai_fault_message(const hg_openai_fault *fault) {
    return fault->message ? fault->message : fault->error.text;
}

static void print_or_null(hg_text *text, const char *before, const char *string) {
    if (string && *string)
        hg_text_quote(text, before, string);
    else
        hg_text_print(text, "%snull", before);
}

static const char *type_of(const hg_openai_fault *fault) {
    const int status = hg_openai_fault_http_status(fault);
    if (status != 429) return status < 500 ? "invalid_request_error" : "server_error";
    return fault->code && strcmp(fault->code, "insufficient_quota") == 0 ? fault->code : "rate_limit_error";
}

void hg_openai_print_error(hg_text *text, const hg_openai_fault *fault) {
    hg_text_quote(text, "\"error\":{\"message\":", hg_openai_fault_message(fault));
    hg_text_quote(text, ",\"type\":", type_of(fault));
    print_or_null(text, ",\"param\":", fault->param);
    print_or_null(text, ",\"code\":", fault->code);
    hg_text_print(text, "}");
}

void hg_openai_send_error(hg_http_exchange *exchange, const hg_openai_fault *fault) {
    hg_error err;
    hg_text text = {.arena = &exchange->arena, .err = &err};
    hg_text_print(&text, "{");
    hg_openai_print_error(&text, fault);
    hg_text_print(&text, "}");
    if (text.has_failed)
        hg_http_send_error(exchange, 503, err.text);
    else
        hg_http_send_json(exchange, hg_openai_fault_http_status(fault), text.data, text.bytes);
}

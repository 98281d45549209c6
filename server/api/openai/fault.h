/* Why a request failed, in OpenAI's terms. */
#pragma once

#include "base/wire/text.h"
#include "server/http/exchange.h"

/* Ready when zeroed. It keeps the first failure, so that a reader of many fields checks once, at its end. */
typedef struct {
    hg_status status;
    int http_status;     /* 0 for the one that goes with `status` */
    const char *code;    /* "invalid_value", or NULL */
    char param[128];     /* "stream_options.include_usage", or empty */
    const char *message; /* NULL if it is in `error` */
    hg_error error;
} hg_openai_fault;

/* Blames the request, unless there is a fault already. `param` may be NULL. Gives the fault's status. */
hg_status hg_openai_refuse(hg_openai_fault *fault, const char *code, const char *param, const char *format, ...)
    HG_PRINTF(4, 5);
/* For the status of a call that was given `fault->error`: names `param` if the request is to blame. Gives `status`. */
hg_status hg_openai_blame(hg_openai_fault *fault, hg_status status, const char *param);

int hg_openai_fault_http_status(const hg_openai_fault *fault);
const char *hg_openai_fault_message(const hg_openai_fault *fault);
/* "error":{...} */
void hg_openai_print_error(hg_text *text, const hg_openai_fault *fault);
void hg_openai_send_error(hg_http_exchange *exchange, const hg_openai_fault *fault);

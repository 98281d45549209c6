/* What the library's files share. */
#pragma once

#include <curl/curl.h>
#include <jansson.h>
#include <stdatomic.h>

#include "base/tensor.h"
#include "base/wire/text.h"
#include "clients/library/helmgemm.h"

struct helmgemm_client {
    CURLM *connections;
    CURL *curl;
    char *server; /* as it was given, for messages */
    char *key, *budget, *ca_file;
    int connect_ms, silence_ms, call_ms;
    size_t reply_limit_bytes;
    bool lacks_memory;
    atomic_bool is_cancelled;
};

typedef enum { HG_BODY_NONE, HG_BODY_BYTES, HG_BODY_SOURCE, HG_BODY_FORM, HG_BODY_TENSORS } hg_body_kind;

typedef struct hg_body_piece {
    struct hg_body_piece *next;
    const char *data;
    size_t bytes;
} hg_body_piece;

typedef struct hg_reply_header {
    struct hg_reply_header *next;
    const char *name, *value;
} hg_reply_header;

typedef struct {
    const char *name, *datatype;
    hg_shape shape;
    const void *data;
    size_t bytes;
} hg_reply_output;

/* From malloc, with a zero after its bytes. */
typedef struct {
    char *data;
    size_t bytes, capacity_bytes;
} hg_reply_buffer;

struct helmgemm_call {
    helmgemm_client *client;
    hg_arena arena;
    helmgemm_status status; /* the first failure */
    hg_error error;
    hg_error memory_error; /* for the arena, so that it cannot overwrite `error` */
    bool has_run;

    const char *method;
    hg_text path;
    struct curl_slist *headers;
    bool has_content_type;
    hg_body_kind body_kind;
    int64_t body_bytes;
    hg_body_piece first_piece, *last_piece; /* the first is for the JSON before tensors */
    helmgemm_source *source;
    void *source_context;
    curl_mime *form;
    hg_text inputs, asked_outputs; /* pieces of that JSON */

    helmgemm_sink *sink;
    helmgemm_listener *listener;
    void *reply_context;
    int http_status;
    hg_reply_header *reply_headers;
    size_t header_bytes;
    hg_reply_buffer reply; /* the body, or a stream's unfinished line */
    hg_reply_buffer event;
    bool is_after_return; /* the stream's last byte was a carriage return */
    const char *plan, *energy_source;
    double joules;
    hg_reply_output *outputs;
    size_t output_count;
};

/* Keeps the failure unless there was an earlier one. Always false. */
bool hg_call_fail(helmgemm_call *call, helmgemm_status status, const char *format, ...) HG_PRINTF(3, 4);
/* False, with the failure kept, if `pointer` is NULL. */
bool hg_call_has_memory(helmgemm_call *call, const void *pointer);
/* NULL on failure. */
char *hg_call_copy(helmgemm_call *call, const char *text, size_t bytes);
/* False if the call has failed, or has a body of another kind. */
bool hg_call_use_body(helmgemm_call *call, hg_body_kind kind);
void hg_call_add_piece(helmgemm_call *call, const void *data, size_t bytes);

/* Puts the JSON before the tensors. */
void hg_call_finish_inputs(helmgemm_call *call);
void hg_call_read_outputs(helmgemm_call *call);

/* The reply, as it arrives. Each is false once the call has failed. */
bool hg_call_take_header(helmgemm_call *call, const char *line, size_t bytes);
bool hg_call_take_body(helmgemm_call *call, const char *data, size_t bytes);
void hg_call_finish_reply(helmgemm_call *call);

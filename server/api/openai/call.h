/* The way of every /v1 request that runs a model:
 *
 *   read (a worker) -> submit -> (the scheduler) -> write (a worker) -> record -> (the ledger) -> reply
 *
 * A failure at any stage skips to the record, and a caller that hangs up cancels the work. */
#pragma once

#include "server/api/openai/fields.h"
#include "server/api/openai/models.h"

typedef struct hg_openai_call hg_openai_call;

/* A failure's message is in `call->fault`. */
typedef struct {
    const char *path;
    hg_sequence_kind kind; /* of the models that it serves; for speech the body is a form, and otherwise JSON */
    size_t state_bytes;

    /* Gives the request its sequences or passages. `model` and `user` are read already, and a field that this does not
     * read is refused. The JSON is gone afterwards. After HG_NO_MEMORY it is tried once more, with an empty arena. */
    hg_status (*read)(hg_openai_call *call, hg_fields *body);
    /* Prints the reply, or a stream's last events, which leave once the row is committed. */
    void (*write)(hg_openai_call *call, hg_text *reply);
    /* For a route that streams: the last events of a stream that has begun, and failed. */
    void (*write_failure)(hg_openai_call *call, hg_text *events);
    /* Optional: frees what `read` keeps outside the arena, however far it came. */
    void (*release)(hg_openai_call *call);
} hg_openai_route;

struct hg_openai_call {
    hg_request request; /* first, so that the service's callbacks lead back here */
    hg_http_exchange *exchange;
    const hg_openai_route *route;
    const hg_served_model *served; /* of the route's kind */
    const char *model_name;        /* as it was asked for */
    size_t cache_tokens;           /* the model's when the request was read, since that changes */
    hg_byte_source file;           /* a form's, until the release */
    void *state;                   /* the route's, zeroed, in the request's arena */
    hg_openai_fault fault;
    bool is_streamed;         /* if `read` says so */
    const char *content_type; /* JSON's, unless `write` says otherwise */

    /* The way's own. */
    hg_text reply;
    struct iovec reply_part;
    bool awaits_model, has_offered_stream;
};

/* A route's handler calls this, also for a body that could not be read. */
void hg_openai_serve(hg_http_exchange *exchange, const hg_openai_route *route);

/* ,"helmgemm":{...}: what a stream says in place of the reply's headers. */
void hg_openai_print_energy(hg_text *text, const hg_openai_call *call);

/* Zeroed, in the request's arena. NULL means HG_NO_MEMORY. */
static inline void *hg_openai_allocate(hg_openai_call *call, size_t count, size_t item_bytes) {
    return hg_arena_array(&call->request.arena, count, item_bytes, &call->fault.error);
}

static inline hg_text hg_openai_text(hg_openai_call *call) {
    return (hg_text){.arena = &call->request.arena, .err = &call->fault.error};
}

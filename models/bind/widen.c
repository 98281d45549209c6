#include "models/bind/widen.h"

#include <string.h>

#include "models/ops/op.h"

/* Of a buffer. What follows from shapes alone is rounded if it is small enough to fold, and so always must be. */
enum { FOLLOWS_REQUEST = 1, KEEPS_TYPE = 2, IS_WIDENED = 4 };

bool hg_traced_is_cast(const hg_traced *traced) {
    return traced->node->op && strncmp(traced->node->op->name, "Cast", strlen("Cast")) == 0;
}

static void mark(hg_traced *traced) {
    const bool is_map = traced->step.kind == HG_STEP_MAP;
    hg_buffer *out = traced->out.buffer;
    if (!is_map || hg_traced_is_cast(traced)) out->marks |= KEEPS_TYPE;
    for (int i = 0; i < HG_STEP_INPUTS; i++) {
        hg_buffer *in = traced->in[i].buffer;
        if (!in) continue;
        if (!is_map) in->marks |= KEEPS_TYPE;
        if (in->role == HG_BUFFER_INPUT || in->marks & FOLLOWS_REQUEST) out->marks |= FOLLOWS_REQUEST;
    }
}

static void widen(hg_buffer *buffer) {
    if (buffer->role != HG_BUFFER_COMPUTED || buffer->is_output || buffer->marks != FOLLOWS_REQUEST ||
        (buffer->type != HG_F16 && buffer->type != HG_BF16))
        return;
    buffer->type = HG_F32;
    buffer->marks |= IS_WIDENED;
}

/* The buffer that this one has become an exact copy of, or itself. */
static hg_buffer *original_of(hg_buffer *buffer) {
    const hg_traced *copy = buffer->role == HG_BUFFER_COMPUTED && buffer->writer_count == 1 ? buffer->writer : NULL;
    if (!copy || copy->step.kind != HG_STEP_MAP || copy->step.map.link_count > 0) return buffer;
    hg_buffer *source = copy->in[0].buffer;
    const bool is_same = source->role == HG_BUFFER_COMPUTED && source->type == buffer->type &&
                         source->elements == buffer->elements && hg_view_elements(&copy->out) == buffer->elements &&
                         copy->in[0].offset == copy->out.offset && hg_view_same_layout(&copy->in[0], &copy->out);
    return is_same && (source->marks | buffer->marks) & IS_WIDENED ? source : buffer;
}

void hg_trace_widen(hg_trace *trace) {
    for (hg_traced *traced = trace->first; traced; traced = traced->next) mark(traced);
    for (hg_traced *traced = trace->first; traced; traced = traced->next) {
        widen(traced->out.buffer);
        for (int i = 0; i < HG_STEP_INPUTS; i++)
            if (traced->in[i].buffer) traced->in[i].buffer = original_of(traced->in[i].buffer);
    }
}

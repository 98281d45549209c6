/* A segment is as much of a graph as one trace can cover: from a node up to a loop, an operator on sequences, or a node
 * whose shape depends on what the segment itself computes. */
#pragma once

#include "models/control/held.h"
#include "models/run/binding.h"

/* A held value that the segment reads, and all of it that its trace depended on. */
typedef struct {
    hg_value_id id;
    hg_held_kind kind;
    hg_tensor tensor; /* with `data` only if the elements mattered */
} hg_need;

/* A value that the segment makes for later nodes. */
typedef struct {
    hg_value_id id;
    enum { HG_GIFT_COMPUTED, HG_GIFT_KNOWN, HG_GIFT_SHARED } kind;
    hg_tensor tensor; /* with `data` only if it is known */
    size_t source;    /* the binding's output, or the need that it is a part of, */
    size_t offset;    /* from this byte on */
} hg_gift;

typedef struct hg_segment {
    hg_arena arena;
    size_t start, end; /* the walk goes on at `end` */
    size_t need_count, gift_count;
    hg_need *needs; /* the binding's inputs are numbered as these */
    hg_gift *gifts;
    bool is_fleeting; /* it depends on more elements than are likely to come again, and has not kept them */
    uint64_t route;   /* a hash of which nodes its steps are of, whatever their sizes */
    hg_binding binding;
    struct hg_segment *next;
} hg_segment;

/* Tables that every trace of a graph reuses, so that a trace costs only as much as its segment is long. Each has room
 * for all values. */
typedef struct {
    hg_view *views;
    hg_value_id *needed, *defined;
    hg_buffer **buffers; /* for each that is needed */
} hg_segment_tables;

/* Fills in all but the binding of a segment that has its start and its arena's budget. The trace is zeroed but for its
 * graph, `tied` and its arena's budget; it points into `held`, which has an entry for each value. */
HG_MUST_CHECK hg_status hg_segment_trace(hg_segment *segment, const hg_held *held, const hg_segment_tables *tables,
                                         hg_trace *trace, hg_error *err);

/* Whether tracing it again would give the same. */
bool hg_segment_fits(const hg_segment *segment, const hg_held *held);

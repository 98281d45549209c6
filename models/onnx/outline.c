#include "models/onnx/outline.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "models/graph/bodies.h"

enum { WINDOW_BYTES = 16 << 10, LENGTH_BYTES = 5, MAX_OUTLINE_BYTES = 1 << 30 };

typedef enum { KEEP, DROP, HOLLOW, SUBGRAPH, REFUSE, LEAVE_IN_FILE } treatment;

typedef struct {
    const hg_weight_file *file;
    uint64_t at, window_start, window_end;
    uint8_t window[WINDOW_BYTES];
    int subgraph_depth;
    uint8_t *outline;
    size_t outline_bytes, capacity_bytes;
    hg_memory_budget *budget;
    hg_error *err;
} walker;

/* A field whose header has been read: the walker stands at its payload. */
typedef struct {
    const ProtobufCMessageDescriptor *owner;
    const ProtobufCFieldDescriptor *known; /* NULL for one from a later IR version */
    ProtobufCWireType wire_type;
    uint64_t start, payload_bytes;
} wire_field;

static const char *field_name(const wire_field *field) { return field->known ? field->known->name : "<unknown>"; }

static hg_status damaged(const walker *walk, const wire_field *field, const char *fault) {
    return hg_fail(walk->err, HG_INVALID, "damaged, or not ONNX: %s.%s at byte %" PRIu64 " %s",
                   field->owner->short_name, field_name(field), field->start, fault);
}

static hg_status take(walker *walk, uint8_t *out, size_t bytes) {
    uint64_t from = walk->at;
    walk->at += bytes;
    if (bytes > WINDOW_BYTES) return hg_weight_file_read(walk->file, from, bytes, out, walk->err);
    if (from < walk->window_start || walk->at > walk->window_end) {
        size_t window_bytes = hg_min(WINDOW_BYTES, hg_weight_file_bytes(walk->file) - from);
        HG_TRY(hg_weight_file_read(walk->file, from, window_bytes, walk->window, walk->err));
        walk->window_start = from;
        walk->window_end = from + window_bytes;
    }
    memcpy(out, walk->window + (from - walk->window_start), bytes);
    return HG_OK;
}

static hg_status take_varint(walker *walk, const wire_field *field, uint64_t end, uint64_t *out) {
    *out = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        if (walk->at == end) return damaged(walk, field, "is truncated");
        uint8_t byte;
        HG_TRY(take(walk, &byte, 1));
        *out |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return HG_OK;
    }
    return damaged(walk, field, "holds a number of more than ten bytes");
}

static hg_status measure_payload(walker *walk, wire_field *field, uint64_t end) {
    switch (field->wire_type) {
    case PROTOBUF_C_WIRE_TYPE_32BIT: field->payload_bytes = 4; return HG_OK;
    case PROTOBUF_C_WIRE_TYPE_64BIT: field->payload_bytes = 8; return HG_OK;
    case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED: return take_varint(walk, field, end, &field->payload_bytes);
    case PROTOBUF_C_WIRE_TYPE_VARINT: {
        uint64_t payload = walk->at, number;
        HG_TRY(take_varint(walk, field, end, &number));
        field->payload_bytes = walk->at - payload;
        walk->at = payload;
        return HG_OK;
    }
    default: return damaged(walk, field, "has no valid wire type");
    }
}

static bool has_fitting_wire_type(const wire_field *field) {
    bool has_length = field->wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
    bool is_packed = has_length && field->known->label == PROTOBUF_C_LABEL_REPEATED;
    switch (field->known->type) {
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_BYTES:
    case PROTOBUF_C_TYPE_MESSAGE: return has_length;
    case PROTOBUF_C_TYPE_FLOAT: return is_packed || field->wire_type == PROTOBUF_C_WIRE_TYPE_32BIT;
    case PROTOBUF_C_TYPE_DOUBLE: return is_packed || field->wire_type == PROTOBUF_C_WIRE_TYPE_64BIT;
    default: return is_packed || field->wire_type == PROTOBUF_C_WIRE_TYPE_VARINT;
    }
}

static hg_status take_header(walker *walk, const ProtobufCMessageDescriptor *owner, uint64_t end, wire_field *field) {
    *field = (wire_field){.owner = owner, .start = walk->at};
    uint64_t tag;
    HG_TRY(take_varint(walk, field, end, &tag));
    if (tag < 8 || tag > UINT32_MAX) return damaged(walk, field, "has no valid field number");
    field->known = protobuf_c_message_descriptor_get_field(owner, tag >> 3);
    field->wire_type = tag & 7;
    if (field->known && !has_fitting_wire_type(field)) return damaged(walk, field, "has the wrong wire type");
    HG_TRY(measure_payload(walk, field, end));
    if (field->payload_bytes <= end - walk->at) return HG_OK;
    if (end < hg_weight_file_bytes(walk->file)) return damaged(walk, field, "runs past the end of its message");
    return hg_fail(walk->err, HG_INVALID,
                   "truncated: %s.%s at byte %" PRIu64 " has %" PRIu64 " bytes, but the file ends after %" PRIu64,
                   owner->short_name, field_name(field), field->start, field->payload_bytes, end - walk->at);
}

/* The pointer is good until the next call. */
static hg_status extend(walker *walk, uint64_t bytes, uint8_t **out) {
    if (bytes > MAX_OUTLINE_BYTES - walk->outline_bytes)
        return hg_fail(walk->err, HG_UNSUPPORTED, "the graph takes more than 1 GiB without its raw tensors");
    size_t needed = walk->outline_bytes + bytes;
    if (!walk->outline || needed > walk->capacity_bytes) {
        size_t capacity = needed + needed / 2 + 256, added = capacity - walk->capacity_bytes;
        HG_TRY(hg_memory_reserve(walk->budget, added, walk->err));
        walk->capacity_bytes = capacity;
        uint8_t *grown = realloc(walk->outline, capacity);
        if (!grown) return hg_fail(walk->err, HG_NO_MEMORY, "out of memory for %zu bytes", capacity);
        walk->outline = grown;
    }
    *out = walk->outline + walk->outline_bytes;
    walk->outline_bytes = needed;
    return HG_OK;
}

/* Varints may be padded, which lets a length be filled in once it is known. */
static void store_padded_varint(uint8_t *out, uint32_t value) {
    for (int at = 0; at < LENGTH_BYTES; at++, value >>= 7) out[at] = (value & 0x7f) | (at + 1 < LENGTH_BYTES) << 7;
}

static hg_status put_header(walker *walk, const ProtobufCFieldDescriptor *known, uint32_t payload_bytes) {
    uint8_t *header;
    HG_TRY(extend(walk, 2 * LENGTH_BYTES, &header));
    store_padded_varint(header, known->id << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
    store_padded_varint(header + LENGTH_BYTES, payload_bytes);
    return HG_OK;
}

static const ProtobufCFieldDescriptor *raw_data_field(void) {
    return protobuf_c_message_descriptor_get_field_by_name(&onnx__tensor_proto__descriptor, "raw_data");
}

static hg_status put_span(walker *walk, const wire_field *field) {
    hg_onnx_span span = {.offset = walk->at, .bytes = field->payload_bytes};
    if (field->known->type == PROTOBUF_C_TYPE_FLOAT) span.data_type = ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT;
    if (field->known->type == PROTOBUF_C_TYPE_DOUBLE) span.data_type = ONNX__TENSOR_PROTO__DATA_TYPE__DOUBLE;
    uint8_t *payload;
    HG_TRY(put_header(walk, raw_data_field(), sizeof span));
    HG_TRY(extend(walk, sizeof span, &payload));
    memcpy(payload, &span, sizeof span);
    return HG_OK;
}

static hg_status copy_field(walker *walk, const wire_field *field) {
    uint64_t header_bytes = walk->at - field->start;
    uint8_t *copy;
    HG_TRY(extend(walk, header_bytes + field->payload_bytes, &copy));
    walk->at = field->start;
    HG_TRY(take(walk, copy, header_bytes + field->payload_bytes));
    /* Names become C strings, and two that differ only after a zero would become one. */
    if (field->known->type == PROTOBUF_C_TYPE_STRING && memchr(copy + header_bytes, 0, field->payload_bytes))
        return damaged(walk, field, "holds a zero byte");
    return HG_OK;
}

static treatment treatment_of(const wire_field *field) {
    static const struct {
        const char *name;
        treatment how;
    } by_name[] = {
        {"doc_string", DROP},
        {"metadata_props", DROP},
        {"training_info", DROP},
        {"value_info", DROP},
        {"quantization_annotation", DROP},
        {"string_data", DROP},
        {"tensors", DROP},
        {"sparse_tensors", DROP},
        {"graphs", DROP},
        {"type_protos", DROP},
        {"tp", DROP},
        {"g", SUBGRAPH},
        {"map_type", HOLLOW},
        {"sequence_type", HOLLOW},
        {"optional_type", HOLLOW},
        {"sparse_tensor_type", HOLLOW},
        {"segment", REFUSE},
        {"raw_data", LEAVE_IN_FILE},
    };
    if (!field->known) return DROP;
    for (size_t i = 0; i < HG_COUNT(by_name); i++)
        if (strcmp(field->known->name, by_name[i].name) == 0) return by_name[i].how;
    bool is_real = field->known->type == PROTOBUF_C_TYPE_FLOAT || field->known->type == PROTOBUF_C_TYPE_DOUBLE;
    bool is_bulk = field->owner == &onnx__tensor_proto__descriptor && field->payload_bytes > HG_ONNX_SMALL_BYTES;
    return is_real && is_bulk ? LEAVE_IN_FILE : KEEP;
}

static hg_status walk_message(walker *walk, const ProtobufCMessageDescriptor *type, uint64_t end);

static hg_status put_message(walker *walk, const wire_field *field) {
    HG_TRY(put_header(walk, field->known, 0));
    size_t payload = walk->outline_bytes;
    HG_TRY(walk_message(walk, field->known->descriptor, walk->at + field->payload_bytes));
    store_padded_varint(walk->outline + payload - LENGTH_BYTES, walk->outline_bytes - payload);
    return HG_OK;
}

static hg_status put_subgraph(walker *walk, const wire_field *field) {
    if (walk->subgraph_depth == HG_MAX_BODY_DEPTH)
        return hg_fail(walk->err, HG_UNSUPPORTED, "subgraphs are nested more than %d deep", HG_MAX_BODY_DEPTH);
    walk->subgraph_depth++;
    hg_status status = put_message(walk, field);
    walk->subgraph_depth--;
    return status;
}

static hg_status put_field(walker *walk, const wire_field *field, uint64_t *seen) {
    treatment how = treatment_of(field);
    if (how == DROP) return HG_OK;
    if (how == REFUSE)
        return hg_fail(walk->err, HG_UNSUPPORTED, "%s.%s is not supported", field->owner->short_name,
                       field_name(field));
    bool is_message = field->known->type == PROTOBUF_C_TYPE_MESSAGE;
    /* protobuf-c would merge a message's repeats in quadratic time, and keep only the last of two spans. */
    if (how == LEAVE_IN_FILE || (is_message && field->known->label != PROTOBUF_C_LABEL_REPEATED)) {
        const ProtobufCFieldDescriptor *written = is_message ? field->known : raw_data_field();
        uint64_t bit = UINT64_C(1) << (written - field->owner->fields);
        if (*seen & bit) return damaged(walk, field, "is given twice");
        *seen |= bit;
    }
    if (how == LEAVE_IN_FILE) return put_span(walk, field);
    if (how == HOLLOW) return put_header(walk, field->known, 0);
    if (how == SUBGRAPH) return put_subgraph(walk, field);
    return is_message ? put_message(walk, field) : copy_field(walk, field);
}

static hg_status walk_message(walker *walk, const ProtobufCMessageDescriptor *type, uint64_t end) {
    uint64_t seen = 0;
    while (walk->at < end) {
        wire_field field;
        HG_TRY(take_header(walk, type, end, &field));
        uint64_t next = walk->at + field.payload_bytes;
        HG_TRY(put_field(walk, &field, &seen));
        walk->at = next;
    }
    return HG_OK;
}

typedef struct {
    hg_arena *arena;
    hg_error *err;
    bool has_failed;
} unpacking;

static void *allocate(void *context, size_t bytes) {
    unpacking *state = context;
    void *memory = hg_arena_bytes(state->arena, bytes, state->err);
    state->has_failed |= !memory;
    return memory;
}

static void leave_to_arena(void *context, void *memory) { (void)context, (void)memory; }

hg_status hg_onnx_parse(const hg_weight_file *file, const ProtobufCMessageDescriptor *type, hg_arena *arena,
                        ProtobufCMessage **out, hg_error *err) {
    walker walk = {.file = file, .budget = arena->budget, .err = err};
    hg_status status = walk_message(&walk, type, hg_weight_file_bytes(file));
    if (status == HG_OK) {
        unpacking state = {.arena = arena, .err = err};
        ProtobufCAllocator allocator = {.alloc = allocate, .free = leave_to_arena, .allocator_data = &state};
        *out = protobuf_c_message_unpack(type, &allocator, walk.outline_bytes, walk.outline);
        if (!*out)
            status = state.has_failed ? HG_NO_MEMORY : hg_fail(err, HG_INVALID, "damaged: a number is badly encoded");
    }
    free(walk.outline);
    hg_memory_release(walk.budget, walk.capacity_bytes);
    return status;
}

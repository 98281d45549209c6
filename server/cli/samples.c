#include "server/cli/samples.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/half.h"
#include "base/wire/text.h"

enum { TOKENS = 128, AUDIO_SAMPLES = 16000, COLOURS = 3, PIXELS = 224, MAX_DIM = INT32_MAX, UNKNOWN = -1 };

typedef struct {
    const hg_port *ports;
    size_t port_count;
    const hg_size_choice *choices;
    size_t choice_count;
    hg_arena *arena;
    hg_tensor *tensors; /* a dimension is UNKNOWN until it is settled */
} sizer;

static bool parse_dims(const char *at, hg_shape *shape) {
    bool is_bracketed = *at == '[';
    at += is_bracketed;
    while (isdigit((unsigned char)*at) && shape->rank < HG_MAX_RANK) {
        char *end;
        int64_t dim = shape->dims[shape->rank++] = strtoll(at, &end, 10);
        if (dim > MAX_DIM) return false;
        at = end;
        if (*at != 'x' && *at != ',') break;
        at += 1 + (at[1] == ' ');
        if (!isdigit((unsigned char)*at)) return false;
    }
    return is_bracketed ? strcmp(at, "]") == 0 : !*at && shape->rank > 0;
}

hg_status hg_size_choice_parse(const char *text, bool is_symbol, hg_size_choice *out, hg_error *err) {
    *out = (hg_size_choice){.is_symbol = is_symbol};
    const char *equals = strrchr(text, '=');
    bool has_name = equals && equals > text && (size_t)(equals - text) < sizeof out->name;
    if (!has_name || !parse_dims(equals + 1, &out->shape) || (is_symbol && out->shape.rank != 1))
        return hg_fail(err, HG_INVALID, "expected a name and a size, as in %s",
                       is_symbol ? "batch_size=8" : "input_ids=1x128");
    memcpy(out->name, text, equals - text);
    return HG_OK;
}

static bool is_named(const char *name, const char *text, size_t length) {
    return name && strlen(name) == length && strncmp(name, text, length) == 0;
}

static int64_t symbol_size(const sizer *self, const char *symbol, size_t length) {
    for (size_t i = 0; i < self->port_count; i++)
        for (int axis = 0; axis < self->ports[i].shape.rank; axis++)
            if (is_named(self->ports[i].dim_names[axis], symbol, length) && self->tensors[i].shape.dims[axis] >= 0)
                return self->tensors[i].shape.dims[axis];
    return UNKNOWN;
}

/* Exporters write the length of a mask as "past_sequence_length + sequence_length", or "... + 1". */
static int64_t sum_size(const sizer *self, const char *terms) {
    int64_t sum = 0;
    for (size_t length; *(terms += strspn(terms, " +")); terms += length) {
        length = strcspn(terms, " +");
        int64_t size = isdigit((unsigned char)*terms) ? strtol(terms, NULL, 10) : symbol_size(self, terms, length);
        if (size == UNKNOWN || size > MAX_DIM) return UNKNOWN;
        sum += size;
    }
    return sum;
}

static int64_t guess_size(const hg_port *port, int axis) {
    const char *symbol = port->dim_names[axis] ? port->dim_names[axis] : "";
    if (strcasestr(symbol, "past") && !strchr(symbol, '+')) return 0;
    if (axis == 0 || strcasestr(symbol, "batch")) return 1;
    if (!hg_type_is_float(port->type) || strcasestr(port->name, "mask")) return TOKENS;
    if (port->shape.rank == 2) return AUDIO_SAMPLES;
    if (port->shape.rank != 4) return TOKENS;
    bool has_colours_last = port->shape.dims[3] == COLOURS || port->shape.dims[3] == 1;
    return strcasestr(symbol, "channel") || (axis == 1 && !has_colours_last) ? COLOURS : PIXELS;
}

static void settle_free_dims(const sizer *self, bool takes_sums) {
    for (size_t i = 0; i < self->port_count; i++) {
        for (int axis = 0; axis < self->ports[i].shape.rank; axis++) {
            const char *symbol = self->ports[i].dim_names[axis];
            int64_t *dim = &self->tensors[i].shape.dims[axis];
            bool is_sum = symbol && strchr(symbol, '+');
            if (*dim >= 0 || is_sum != takes_sums) continue;
            *dim = symbol ? symbol_size(self, symbol, strlen(symbol)) : UNKNOWN;
            if (*dim == UNKNOWN && is_sum) *dim = sum_size(self, symbol);
            if (*dim == UNKNOWN) *dim = guess_size(&self->ports[i], axis);
        }
    }
}

static bool apply_choice(const sizer *self, const hg_size_choice *choice) {
    bool is_used = false;
    for (size_t i = 0; i < self->port_count; i++) {
        if (!choice->is_symbol && strcmp(self->ports[i].name, choice->name) == 0) {
            self->tensors[i].shape = choice->shape;
            is_used = true;
        }
        for (int axis = 0; choice->is_symbol && axis < self->ports[i].shape.rank; axis++) {
            if (!is_named(self->ports[i].dim_names[axis], choice->name, strlen(choice->name))) continue;
            self->tensors[i].shape.dims[axis] = choice->shape.dims[0];
            is_used = true;
        }
    }
    return is_used;
}

static hg_status refuse_choice(const sizer *self, const hg_size_choice *choice, hg_error *err) {
    hg_text inputs = {.arena = self->arena, .err = err};
    for (const hg_port *port = self->ports; port < self->ports + self->port_count; port++) {
        hg_text_print(&inputs, " %s[", port->name);
        for (int axis = 0; axis < port->shape.rank; axis++) {
            if (port->dim_names[axis])
                hg_text_print(&inputs, "%s%s", axis ? "," : "", port->dim_names[axis]);
            else
                hg_text_print(&inputs, "%s%" PRId64, axis ? "," : "", port->shape.dims[axis]);
        }
        hg_text_print(&inputs, "]");
    }
    return hg_fail(err, HG_INVALID, "the model has no %s '%.64s'; its inputs are:%.*s",
                   choice->is_symbol ? "free dimension" : "input", choice->name, (int)inputs.bytes,
                   inputs.bytes ? inputs.data : "");
}

static hg_status choose_shapes(const sizer *self, hg_error *err) {
    for (size_t i = 0; i < self->port_count; i++) {
        self->tensors[i] = (hg_tensor){self->ports[i].type, self->ports[i].shape, NULL};
        if (!self->ports[i].has_shape) self->tensors[i].shape.rank = UNKNOWN;
    }
    for (size_t i = 0; i < self->choice_count; i++)
        if (!apply_choice(self, &self->choices[i])) return refuse_choice(self, &self->choices[i], err);
    for (size_t i = 0; i < self->port_count; i++)
        if (self->tensors[i].shape.rank == UNKNOWN)
            return hg_fail(err, HG_INVALID, "input %s declares no shape; give one with --shape", self->ports[i].name);
    settle_free_dims(self, false);
    settle_free_dims(self, true);
    return HG_OK;
}

static void store_real(hg_tensor *tensor, int64_t index, float value) {
    switch (tensor->type) {
    case HG_F16: ((uint16_t *)tensor->data)[index] = hg_f16_narrow(value); break;
    case HG_BF16: ((uint16_t *)tensor->data)[index] = hg_bf16_narrow(value); break;
    case HG_F64: ((double *)tensor->data)[index] = value; break;
    default: ((float *)tensor->data)[index] = value; break;
    }
}

/* A mask hides nothing. Other integers stay zero, which every table has a row for. Reals vary, since a chip works less
 * hard on equal values. */
static void fill(hg_tensor *tensor, bool is_mask) {
    uint32_t state = 1;
    for (int64_t i = 0, count = hg_shape_elements(&tensor->shape); i < count; i++) {
        state = state * 1664525u + 1013904223u;
        if (hg_type_is_float(tensor->type))
            store_real(tensor, i, is_mask ? 1 : (float)(state >> 8) * 0x1p-23f - 1);
        else
            ((uint8_t *)tensor->data)[i * hg_type_bytes(tensor->type)] = is_mask; /* little-endian */
    }
}

hg_status hg_samples_make(const hg_port *ports, size_t port_count, const hg_size_choice *choices, size_t choice_count,
                          hg_arena *arena, hg_tensor **out, hg_error *err) {
    hg_tensor *tensors = *out = hg_arena_array(arena, port_count, sizeof *tensors, err);
    if (!tensors) return HG_NO_MEMORY;
    HG_TRY(choose_shapes(&(sizer){ports, port_count, choices, choice_count, arena, tensors}, err));
    for (size_t i = 0; i < port_count; i++) {
        hg_tensor *tensor = &tensors[i];
        if (hg_shape_elements(&tensor->shape) < 0)
            return hg_fail(err, HG_INVALID, "input %s: %s is too large", ports[i].name,
                           hg_shape_format(&tensor->shape).text);
        tensor->data = hg_arena_array(arena, hg_tensor_bytes(tensor), 1, err);
        if (!tensor->data) return hg_context(err, HG_NO_MEMORY, "input %s", ports[i].name);
        fill(tensor, strcasestr(ports[i].name, "mask"));
    }
    return HG_OK;
}

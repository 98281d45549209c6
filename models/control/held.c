#include "models/control/held.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "models/bind/view.h"

/* A tensor's elements, or the items of sequences that begin alike. */
typedef struct hg_storage {
    size_t references, bytes;
    hg_memory_budget *budget;
    int64_t item_count;
    alignas(16) char data[];
} storage;

static hg_held *items_of(const storage *list) { return (hg_held *)list->data; }

static hg_status create_storage(hg_holder *holder, size_t bytes, storage **out, hg_error *err) {
    HG_TRY(hg_memory_reserve(holder->budget, sizeof **out + bytes, err));
    *out = malloc(sizeof **out + bytes);
    if (!*out) {
        hg_memory_release(holder->budget, sizeof **out + bytes);
        return hg_fail(err, HG_NO_MEMORY, "out of memory for %zu bytes", bytes);
    }
    **out = (storage){1, bytes, .budget = holder->budget};
    return HG_OK;
}

void hg_held_release(hg_held *held) {
    if (held->kind == HG_HELD_NOTHING) return;
    storage *memory = held->storage;
    held->kind = HG_HELD_NOTHING;
    held->storage = NULL;
    if (!memory || --memory->references > 0) return;
    for (int64_t i = 0; i < memory->item_count; i++) hg_held_release(&items_of(memory)[i]);
    hg_memory_release(memory->budget, sizeof *memory + memory->bytes);
    free(memory);
}

void hg_held_move(hg_held *to, hg_held *from) {
    hg_held_release(to);
    *to = *from;
    from->kind = HG_HELD_NOTHING;
    from->storage = NULL;
}

void hg_held_share(hg_held *to, const hg_held *from) {
    hg_held copy = *from;
    copy.is_answer = false;
    if (copy.storage) copy.storage->references++;
    hg_held_move(to, &copy);
}

void hg_held_borrow(hg_holder *holder, const hg_tensor *tensor, hg_held *out) {
    hg_held_move(out, &(hg_held){HG_HELD_TENSOR, *tensor, .serial = ++holder->last_serial});
}

hg_status hg_held_tensor(hg_holder *holder, hg_type type, const hg_shape *shape, hg_held *out, hg_error *err) {
    if (hg_shape_elements(shape) < 0)
        return hg_fail(err, HG_INVALID, "no tensor can have shape %s", hg_shape_format(shape).text);
    hg_held made = {HG_HELD_TENSOR, {type, *shape, NULL}, .serial = ++holder->last_serial};
    hg_held_release(out);
    HG_TRY(create_storage(holder, hg_tensor_bytes(&made.tensor), &made.storage, err));
    made.tensor.data = made.storage->data;
    *out = made;
    return HG_OK;
}

hg_status hg_held_copy(hg_holder *holder, const hg_tensor *tensor, hg_held *out, hg_error *err) {
    HG_TRY(hg_held_tensor(holder, tensor->type, &tensor->shape, out, err));
    if (out->storage->bytes) memcpy(out->tensor.data, tensor->data, out->storage->bytes);
    return HG_OK;
}

/* Of one entry of the axis, for one index of those before it. */
static size_t entry_bytes(const hg_tensor *tensor, int axis) {
    return hg_shape_product(&tensor->shape, axis + 1, tensor->shape.rank) * hg_type_bytes(tensor->type);
}

hg_status hg_held_slice(hg_holder *holder, const hg_held *from, int axis, int64_t first, int64_t count, hg_held *out,
                        hg_error *err) {
    const hg_tensor *whole = &from->tensor;
    hg_shape shape = {0};
    for (int i = 0; i < whole->shape.rank; i++)
        if (i != axis || count >= 0) shape.dims[shape.rank++] = i == axis ? count : whole->shape.dims[i];
    if (hg_shape_elements(&shape) == 0) return hg_held_tensor(holder, whole->type, &shape, out, err);
    const int64_t rows = hg_shape_product(&whole->shape, 0, axis);
    const size_t entry = entry_bytes(whole, axis), bytes = llabs(count) * entry;
    char *source = (char *)whole->data + first * entry;
    if (rows == 1) {
        hg_held_share(out, from);
        out->tensor = (hg_tensor){whole->type, shape, source};
        return HG_OK;
    }
    HG_TRY(hg_held_tensor(holder, whole->type, &shape, out, err));
    for (int64_t row = 0; row < rows; row++)
        memcpy((char *)out->tensor.data + row * bytes, source + row * whole->shape.dims[axis] * entry, bytes);
    return HG_OK;
}

void hg_tensor_put(const hg_tensor *to, int axis, int64_t first, const hg_tensor *part) {
    if (hg_shape_elements(&part->shape) == 0) return;
    const int64_t rows = hg_shape_product(&to->shape, 0, axis);
    const size_t entry = entry_bytes(to, axis), bytes = hg_tensor_bytes(part) / rows;
    for (int64_t row = 0; row < rows; row++)
        memcpy((char *)to->data + (row * to->shape.dims[axis] + first) * entry, (char *)part->data + row * bytes,
               bytes);
}

hg_shape hg_shape_with_axis(const hg_shape *shape, int axis, int64_t size) {
    hg_shape result = hg_view_insert_axis(&(hg_view){.shape = *shape}, axis).shape;
    result.dims[axis] = size;
    return result;
}

void hg_held_sequence(hg_type type, hg_held *out) {
    hg_held_move(out, &(hg_held){HG_HELD_SEQUENCE, .tensor.type = type});
}

const hg_held *hg_held_item(const hg_held *sequence, int64_t index) { return &items_of(sequence->storage)[index]; }

static void push(hg_held *sequence, const hg_held *item) {
    hg_held *slot = &items_of(sequence->storage)[sequence->length++];
    *slot = *item;
    slot->is_answer = false;
    if (item->storage) item->storage->references++;
    sequence->storage->item_count++;
}

hg_status hg_held_append(hg_holder *holder, hg_held *sequence, const hg_held *item, hg_error *err) {
    HG_TRY(hg_held_expect(item, HG_HELD_TENSOR, "an element", err));
    if (item->tensor.type != sequence->tensor.type)
        return hg_fail(err, HG_INVALID, "a sequence of %s cannot take %s", hg_type_name(sequence->tensor.type),
                       hg_type_name(item->tensor.type));
    const storage *list = sequence->storage;
    if (list && list->item_count == sequence->length && list->bytes > sequence->length * sizeof *item) {
        push(sequence, item);
        return HG_OK;
    }
    hg_held own = {HG_HELD_SEQUENCE, .tensor = sequence->tensor};
    HG_TRY(create_storage(holder, (2 * sequence->length + 4) * sizeof *item, &own.storage, err));
    for (int64_t i = 0; list && i < sequence->length; i++) push(&own, hg_held_item(sequence, i));
    push(&own, item);
    hg_held_move(sequence, &own);
    return HG_OK;
}

hg_status hg_held_expect(const hg_held *held, hg_held_kind kind, const char *what, hg_error *err) {
    static const char *const words[] = {"an empty optional", "a tensor", "a sequence"};
    if (held->kind == kind) return HG_OK;
    return hg_fail(err, HG_INVALID, "%s is %s; expected %s", what, words[held->kind], words[kind]);
}

hg_status hg_held_expect_integers(const hg_held *held, const char *what, hg_error *err) {
    HG_TRY(hg_held_expect(held, HG_HELD_TENSOR, what, err));
    if (held->tensor.type == HG_I32 || held->tensor.type == HG_I64) return HG_OK;
    return hg_fail(err, HG_INVALID, "%s is %s; expected INT32 or INT64", what, hg_type_name(held->tensor.type));
}

int64_t hg_held_integer_at(const hg_held *held, int64_t index) {
    const void *data = held->tensor.data;
    return held->tensor.type == HG_I32 ? ((const int32_t *)data)[index] : ((const int64_t *)data)[index];
}

hg_status hg_held_integer(const hg_held *held, const char *what, int64_t *out, hg_error *err) {
    HG_TRY(hg_held_expect_integers(held, what, err));
    if (hg_shape_elements(&held->tensor.shape) != 1)
        return hg_fail(err, HG_INVALID, "%s has shape %s; expected one element", what,
                       hg_shape_format(&held->tensor.shape).text);
    *out = hg_held_integer_at(held, 0);
    return HG_OK;
}

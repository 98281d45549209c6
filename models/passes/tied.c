/* A decoder's last layer often has the table of embeddings as its weights. An engine then keeps one copy of the two, if
 * the graph says so by transposing the table. Exporters may instead transpose the weights, or store both. */
#include <string.h>

#include "models/passes/rules.h"

/* Whether the matrix `b` is `a` transposed. The first block is small, since most tables differ at once. */
static hg_status compare_files(const hg_constant *a, const hg_constant *b, hg_arena *arena, bool *out, hg_error *err) {
    enum { BLOCK_BYTES = 8 << 20, TILE = 16 };
    const int64_t rows = a->tensor.shape.dims[0], width = a->tensor.shape.dims[1];
    const size_t bytes = hg_type_bytes(a->tensor.type);
    const int64_t most = hg_min(hg_max(BLOCK_BYTES / (width * bytes), 1), rows);
    char *block = hg_arena_bytes(arena, most * width * bytes, err),
         *lines = hg_arena_bytes(arena, TILE * most * bytes, err);
    if (!block || !lines) return HG_NO_MEMORY;
    *out = true;
    for (int64_t first = 0, count = 1; first < rows && *out; first += count, count = hg_min(most, rows - first)) {
        HG_TRY(hg_weight_file_read(a->file, a->file_offset + first * width * bytes, count * width * bytes, block, err));
        for (int64_t column = 0; column < width && *out; column += TILE) {
            const int64_t columns = hg_min(TILE, width - column);
            for (int64_t c = 0; c < columns; c++)
                HG_TRY(hg_weight_file_read(b->file, b->file_offset + ((column + c) * rows + first) * bytes,
                                           count * bytes, lines + c * count * bytes, err));
            for (int64_t row = 0; row < count; row++)
                for (int64_t c = 0; c < columns; c++) {
                    const char *x = block + (row * width + column + c) * bytes, *y = lines + (c * count + row) * bytes;
                    *out &= bytes == sizeof(float) ? memcmp(x, y, sizeof(float)) == 0 : memcmp(x, y, bytes) == 0;
                }
        }
    }
    return HG_OK;
}

static bool is_transpose_of(hg_editor *editor, hg_value_id table_id, hg_value_id weights_id) {
    const hg_value *table = hg_edit_value(editor, table_id), *weights = hg_edit_value(editor, weights_id);
    if (table->type != weights->type ||
        !hg_shape_equal(&table->shape, &(hg_shape){2, {weights->shape.dims[1], weights->shape.dims[0]}}))
        return false;
    if (!table->constant) {
        const hg_node *node = &editor->graph->nodes[table->producer];
        const hg_attribute *order = hg_node_attribute(node, "perm");
        return hg_node_is(node, "Transpose") && node->inputs[0] == weights_id && (!order || order->ints[0] == 1);
    }
    if (table->constant->tensor.data || !weights->constant || weights->constant->tensor.data) return false;
    hg_arena arena = {.budget = editor->scratch.budget};
    bool is_same = false;
    editor->status = compare_files(table->constant, weights->constant, &arena, &is_same, editor->err);
    hg_arena_fini(&arena);
    return is_same;
}

void hg_tie_embeddings(hg_editor *editor, hg_node *node) {
    if (!hg_node_is(node, "Linear")) return;
    /* Only the last layer is tried, and only against the first table of its size. */
    for (size_t n = editor->old_index + 1; n < editor->old_count; n++)
        if (hg_node_is(&editor->old_nodes[n], "Linear")) return;
    const int64_t outputs = hg_edit_value(editor, node->inputs[1])->shape.dims[1];
    for (const hg_node *other = editor->old_nodes; other < editor->old_nodes + editor->old_index; other++) {
        const hg_value_id table = other->inputs[0];
        if (other->is_static || !hg_node_is(other, "Gather") || !hg_edit_is_static(editor, table) ||
            hg_edit_value(editor, table)->shape.dims[0] != outputs)
            continue;
        if (editor->status != HG_OK || !is_transpose_of(editor, table, node->inputs[1])) return;
        const hg_value_id inputs[] = {node->inputs[0], hg_edit_apply(editor, "Transpose", table, HG_NO_VALUE),
                                      hg_node_input(node, 2)};
        hg_edit_become(editor, node, "Linear", inputs, HG_COUNT(inputs));
        return;
    }
}

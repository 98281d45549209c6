/* Maps. The elements are cut into tiles of rows that fit the first cache, and a tile passes through one link after
 * another. An operand is used where it lies if it can be, and is otherwise converted or transposed into a buffer. */
#include <stdlib.h>

#include "gemm/cpu/steps/scalar.h"
#include "gemm/cpu/steps/split.h"

enum { OUT = HG_STEP_INPUTS, OPERANDS, TILE = 1024, SMALL_TILE = 128, TRANSPOSED_SIDE = 32 };
/* The axes of a plan, innermost first. */
enum { COLUMNS, ROWS };

typedef struct {
    int64_t size, strides[OPERANDS];
} map_axis;

typedef struct {
    const hg_step *step;
    const hg_step_kernels *kernels;
    void (*link)(const hg_link_tile *tile);
    int rank;
    map_axis axes[HG_MAX_RANK];
    int64_t tile[2], counts[HG_MAX_RANK]; /* a tile's size, and the tiles along each axis */
    int64_t tiles, tile_cost;
} map_plan;

typedef struct {
    const map_plan *plan;
    int64_t rows, columns, offsets[OPERANDS];
} map_tile;

typedef union {
    _Alignas(64) float floats[TILE];
    double doubles[TILE];
    int64_t integers[TILE];
} tile_buffer;

/* One operand's part of a tile, or a buffer. */
typedef struct {
    hg_run first_row;
    int64_t row_stride;
} patch;

static const hg_operand *operand_of(const hg_step *step, int which) {
    return which == OUT ? &step->out : &step->in[which];
}

static patch operand_patch(const map_tile *tile, int which) {
    const hg_operand *operand = operand_of(tile->plan->step, which);
    const map_axis *axes = tile->plan->axes;
    char *data = (char *)operand->data + tile->offsets[which] * (int64_t)hg_type_bytes(operand->type);
    return (patch){{data, operand->type, axes[COLUMNS].strides[which]}, axes[ROWS].strides[which]};
}

static patch flipped(patch p) {
    return (patch){{p.first_row.data, p.first_row.type, p.row_stride}, p.first_row.stride};
}
static bool is_one_run(int64_t row_stride, int64_t step, int64_t columns) { return row_stride == step * columns; }

static void convert_patch(const map_plan *plan, patch to, patch from, int64_t rows, int64_t columns) {
    hg_run target = to.first_row, source = from.first_row;
    int64_t to_bytes = (int64_t)hg_type_bytes(target.type), from_bytes = (int64_t)hg_type_bytes(source.type);
    if (is_one_run(to.row_stride, target.stride, columns) && is_one_run(from.row_stride, source.stride, columns)) {
        hg_convert_run(target, source, rows * columns);
    } else if (target.type == source.type && to_bytes == sizeof(float) && target.stride == 1 && from.row_stride == 1 &&
               llabs(source.stride) > 1) {
        plan->kernels->transpose(target.data, to.row_stride, source.data, source.stride, rows, columns);
    } else if (columns < 8 && rows > columns) {
        convert_patch(plan, flipped(to), flipped(from), columns, rows);
    } else {
        for (int64_t row = 0; row < rows; row++) {
            target.data = (char *)to.first_row.data + row * to.row_stride * to_bytes;
            source.data = (char *)from.first_row.data + row * from.row_stride * from_bytes;
            hg_convert_run(target, source, columns);
        }
    }
}

static patch view_patch(hg_tile_view view, hg_type domain) {
    return (patch){{view.data, domain, view.step}, view.row_stride};
}

static hg_tile_view load_input(const map_tile *tile, int which, bool may_repeat, tile_buffer *buffer) {
    hg_type domain = tile->plan->step->map.domain;
    patch from = operand_patch(tile, which);
    bool repeats = may_repeat && from.first_row.stride == 0;
    if (from.first_row.type == domain && (repeats || from.first_row.stride == 1))
        return (hg_tile_view){from.first_row.data, from.row_stride, from.first_row.stride};
    int64_t rows = from.row_stride ? tile->rows : 1, columns = repeats ? 1 : tile->columns;
    convert_patch(tile->plan, (patch){{buffer, domain, 1}, columns}, from, rows, columns);
    return (hg_tile_view){buffer, from.row_stride ? columns : 0, !repeats};
}

static hg_tile_view load_scalar(double scalar, hg_type domain, tile_buffer *buffer) {
    if (domain == HG_F32)
        buffer->floats[0] = (float)scalar;
    else
        buffer->doubles[0] = scalar;
    return (hg_tile_view){buffer, 0, 0};
}

/* Rows that follow one another in every operand are one long row, which wastes no lanes. */
static void join_rows(hg_link_tile *t) {
    const hg_tile_view *views[] = {&t->out, &t->x, &t->y, &t->z};
    for (size_t i = 0; i < HG_COUNT(views); i++)
        if (!is_one_run(views[i]->row_stride, views[i]->step, t->columns)) return;
    t->columns *= t->rows;
    t->rows = 1;
}

static void run_link(const map_tile *tile, const hg_link *link, hg_tile_view x, hg_tile_view out) {
    tile_buffer y_buffer, z_buffer;
    hg_link_tile t = {.function = link->function, .rows = tile->rows, .columns = tile->columns, .out = out, .x = x};
    if (link->function >= HG_FN_FIRST_BINARY)
        t.y = link->input < 0 ? load_scalar(link->scalar, tile->plan->step->map.domain, &y_buffer)
                              : load_input(tile, link->input, true, &y_buffer);
    if (link->function == HG_FN_SELECT) {
        t.z = load_input(tile, link->input + 1, true, &z_buffer);
    } else if (link->is_swapped && link->function >= HG_FN_FIRST_BINARY && link->function != HG_FN_ADD &&
               link->function != HG_FN_MUL) {
        t.x = t.y;
        t.y = x;
    }
    join_rows(&t);
    tile->plan->link(&t);
}

static void run_tile(const map_tile *tile) {
    const hg_step *step = tile->plan->step;
    const hg_map_step *map = &step->map;
    patch out = operand_patch(tile, OUT);
    hg_type from = step->in[0].type, to = out.first_row.type;
    if (map->link_count == 0 && (from == to || from == map->domain || to == map->domain)) {
        convert_patch(tile->plan, out, operand_patch(tile, 0), tile->rows, tile->columns);
        return;
    }
    /* The first link may not write over its input, where one row can stand for all. */
    tile_buffer buffers[2];
    bool ends_in_place = map->link_count > 0 && to == map->domain && out.first_row.stride == 1;
    hg_tile_view x = load_input(tile, 0, false, &buffers[0]);
    for (int i = 0; i < map->link_count; i++) {
        hg_tile_view next = {&buffers[1], tile->columns, 1};
        if (ends_in_place && i == map->link_count - 1) next = (hg_tile_view){out.first_row.data, out.row_stride, 1};
        run_link(tile, &map->links[i], x, next);
        x = next;
    }
    if (!ends_in_place) convert_patch(tile->plan, out, view_patch(x, map->domain), tile->rows, tile->columns);
}

static void run_tiles(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const map_plan *plan = context;
    int64_t place[HG_MAX_RANK] = {0};
    for (int64_t axis = 0, rest = first; axis < plan->rank; rest /= plan->counts[axis++])
        place[axis] = rest % plan->counts[axis];
    for (int64_t left = end - first; left > 0; left--) {
        map_tile tile = {.plan = plan};
        for (int axis = 0; axis < plan->rank; axis++) {
            int64_t index = place[axis] * (axis <= ROWS ? plan->tile[axis] : 1);
            for (int which = 0; which < OPERANDS; which++)
                tile.offsets[which] += index * plan->axes[axis].strides[which];
        }
        tile.rows = hg_min(plan->tile[ROWS], plan->axes[ROWS].size - place[ROWS] * plan->tile[ROWS]);
        tile.columns = hg_min(plan->tile[COLUMNS], plan->axes[COLUMNS].size - place[COLUMNS] * plan->tile[COLUMNS]);
        run_tile(&tile);
        for (int axis = 0; axis < plan->rank && ++place[axis] == plan->counts[axis]; axis++) place[axis] = 0;
    }
}

static void collect_axes(map_plan *plan) {
    const hg_shape *shape = &plan->step->map.shape;
    plan->axes[COLUMNS].size = plan->axes[ROWS].size = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (shape->dims[axis] == 1) continue;
        map_axis *next = &plan->axes[plan->rank++];
        next->size = shape->dims[axis];
        for (int which = 0; which < OPERANDS; which++) {
            const hg_operand *operand = operand_of(plan->step, which);
            next->strides[which] = operand->data ? operand->strides[axis] : 0;
        }
    }
    plan->rank = (int)hg_max(plan->rank, 2);
}

/* An axis along which an input is dense although the output is not, or COLUMNS if there is none. */
static int find_transposed_axis(const map_plan *plan) {
    for (int which = 0; which < OUT; which++) {
        if (llabs(plan->axes[COLUMNS].strides[which]) <= 1) continue;
        for (int axis = ROWS; axis < plan->rank; axis++)
            if (plan->axes[axis].strides[which] == 1) return axis;
    }
    return COLUMNS;
}

static void swap_axes(map_plan *plan, int first, int second) {
    map_axis axis = plan->axes[first];
    plan->axes[first] = plan->axes[second];
    plan->axes[second] = axis;
}

/* Picks the two axes that tiles span, and returns how wide a tile may be. */
static int64_t choose_tile_axes(map_plan *plan) {
    const map_axis *axes = plan->axes;
    int transposed = find_transposed_axis(plan);
    if (transposed != COLUMNS) swap_axes(plan, ROWS, transposed);
    /* In a tile of a few elements, as a pixel shuffle has, the work would be less than the bookkeeping. */
    for (int axis = ROWS + 1; axis < plan->rank && axes[ROWS].size * axes[COLUMNS].size < SMALL_TILE; axis++)
        if (axes[axis].size > axes[ROWS].size) swap_axes(plan, ROWS, axis);
    return transposed == COLUMNS ? TILE : TILE / hg_min(axes[ROWS].size, TRANSPOSED_SIDE);
}

static int64_t element_cost(const hg_step *step) {
    int64_t cost = step->in[0].type == step->out.type ? 1 : 16;
    for (const hg_link *link = step->map.links; link < step->map.links + step->map.link_count; link++) {
        bool is_arithmetic = link->function >= HG_FN_ADD && link->function <= HG_FN_MUL;
        cost += step->map.domain != HG_F32 ? 24 : is_arithmetic ? 1 : 6;
    }
    return cost;
}

static hg_status prepare_map(const hg_cpu *cpu, const hg_step *step, hg_arena *arena, void **state, hg_error *err) {
    map_plan *plan = *state = hg_arena_array(arena, 1, sizeof *plan, err);
    if (!plan) return HG_NO_MEMORY;
    plan->step = step;
    plan->kernels = hg_step_kernels_for(cpu);
    hg_type domain = step->map.domain;
    plan->link = domain == HG_F32 ? plan->kernels->link : domain == HG_F64 ? hg_link_doubles : hg_link_integers;
    collect_axes(plan);
    int64_t widest = choose_tile_axes(plan);
    plan->tile[COLUMNS] = hg_min(plan->axes[COLUMNS].size, widest / HG_WIDEST_VECTOR * HG_WIDEST_VECTOR);
    int64_t rows = TILE / plan->tile[COLUMNS];
    plan->tile[ROWS] = hg_min(plan->axes[ROWS].size, rows > TRANSPOSED_SIDE ? rows - rows % HG_WIDEST_VECTOR : rows);
    plan->tiles = 1;
    for (int axis = 0; axis < plan->rank; axis++) {
        plan->counts[axis] = hg_divide_up(plan->axes[axis].size, axis <= ROWS ? plan->tile[axis] : 1);
        plan->tiles *= plan->counts[axis];
    }
    plan->tile_cost = TILE / 4 + plan->tile[ROWS] * plan->tile[COLUMNS] * element_cost(step);
    return HG_OK;
}

static hg_status run_map(const hg_cpu *cpu, const hg_step *step, void *state, hg_error *err) {
    (void)step, (void)err;
    const map_plan *plan = state;
    hg_cpu_split(cpu, plan->tiles, plan->tile_cost, run_tiles, plan);
    return HG_OK;
}

const hg_cpu_executor hg_cpu_map = {hg_cpu_supports_any, hg_cpu_no_scratch, prepare_map, run_map};

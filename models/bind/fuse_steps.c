/* A fused step takes the later step's place: buffers are written once, so the earlier one's inputs still hold. */
#include "models/bind/fuse_steps.h"

#include "models/bind/widen.h"
#include "models/ops/quantised/grid.h"

static void count_readers(hg_trace *trace) {
    for (hg_traced *traced = trace->last; traced; traced = traced->previous) {
        const bool stores = hg_traced_state(traced) && traced->in[HG_SELF_K].buffer;
        traced->is_dead = traced->out.buffer->reader_count == 0 && !traced->out.buffer->is_output && !stores;
        for (int i = 0; i < HG_STEP_INPUTS && !traced->is_dead; i++)
            if (traced->in[i].buffer) traced->in[i].buffer->reader_count++;
    }
}

/* The step that writes the view's buffer, if it does so alone and for this one reader. */
static hg_traced *private_writer(const hg_view *view) {
    const hg_buffer *buffer = view->buffer;
    return buffer && buffer->writer_count == 1 && buffer->reader_count == 1 && !buffer->is_output ? buffer->writer
                                                                                                  : NULL;
}

static bool is_whole_buffer(const hg_view *view) {
    return view->offset == 0 && hg_view_elements(view) == view->buffer->elements;
}

static void replace(hg_traced *later, hg_traced *earlier, hg_traced fused) {
    fused.previous = later->previous;
    fused.next = later->next;
    *later = fused;
    earlier->is_dead = true;
}

static bool is_f32_like(const hg_view *view, const hg_view *model) {
    return hg_view_type(view) == HG_F32 && hg_view_same_layout(view, model);
}

/* Has a layer that takes grids do the rounding that these links begin with, if they do. */
static bool fuse_grid(hg_traced *layer, const hg_link *links, int count) {
    hg_gemm_step *gemm = &layer->step.gemm;
    const hg_grid grid = hg_links_grid(links, count);
    if (!hg_grid_rounds(grid) || !hg_grid_rounds(gemm->input_grid)) return false;
    const bool is_bare =
        !hg_grid_rounds(gemm->sum_grid) && !layer->in[HG_GEMM_RESIDUAL].buffer && gemm->activation == HG_FN_IDENTITY;
    *(is_bare ? &gemm->sum_grid : &gemm->output_grid) = grid;
    return true;
}

static bool fuse_epilogue(hg_traced *map) {
    hg_traced *layer = private_writer(&map->in[0]);
    if (!layer || (layer->step.kind != HG_STEP_GEMM && layer->step.kind != HG_STEP_DEPTHWISE)) return false;
    if (map->step.map.domain != HG_F32 || !is_f32_like(&map->out, &map->in[0]) || !is_whole_buffer(&map->in[0]) ||
        !is_whole_buffer(&map->out))
        return false;
    hg_traced fused = *layer;
    bool is_gemm = layer->step.kind == HG_STEP_GEMM;
    hg_function *activation = is_gemm ? &fused.step.gemm.activation : &fused.step.depthwise.activation;
    for (const hg_link *link = map->step.map.links; link < map->step.map.links + map->step.map.link_count; link++) {
        hg_view *residual = &fused.in[HG_GEMM_RESIDUAL];
        if (is_gemm && hg_grid_rounds(fused.step.gemm.output_grid)) return false;
        if (is_gemm && fuse_grid(&fused, link, map->step.map.link_count - (int)(link - map->step.map.links))) {
            link += HG_GRID_LINKS - 1;
            continue;
        }
        if (*activation != HG_FN_IDENTITY) return false;
        if (link->function <= HG_FN_LAST_ACTIVATION) {
            *activation = link->function;
        } else if (is_gemm && !residual->buffer && link->function == HG_FN_ADD && link->input >= 0 &&
                   is_f32_like(&map->in[link->input], &map->out)) {
            *residual = layer->out;
            residual->buffer = map->in[link->input].buffer;
            residual->offset = map->in[link->input].offset;
        } else {
            return false;
        }
    }
    fused.out.buffer = map->out.buffer;
    replace(map, layer, fused);
    return true;
}

static int input_count(const hg_traced *map) {
    int count = 0;
    while (count < HG_STEP_INPUTS && map->in[count].buffer) count++;
    return count;
}

/* Whether storing the map's result, and loading it again, changes nothing. */
static bool stores_exactly(const hg_traced *map) {
    const hg_map_step *step = &map->step.map;
    hg_function last = step->link_count ? step->links[step->link_count - 1].function : HG_FN_IDENTITY;
    bool gives_truth = last == HG_FN_NOT || last == HG_FN_IS_NAN || (last >= HG_FN_EQUAL && last <= HG_FN_XOR);
    return hg_view_type(&map->out) == step->domain || gives_truth;
}

static bool fuse_chain(hg_traced *map) {
    hg_traced *head = private_writer(&map->in[0]);
    if (!head || head->step.kind != HG_STEP_MAP || head->step.map.domain != map->step.map.domain) return false;
    int head_inputs = input_count(head), inputs = input_count(map);
    if (!stores_exactly(head) || map->in[0].offset != head->out.offset ||
        !hg_view_same_layout(&map->in[0], &head->out) || head_inputs + inputs - 1 > HG_STEP_INPUTS ||
        head->step.map.link_count + map->step.map.link_count > HG_MAP_LINKS)
        return false;
    hg_traced fused = *head;
    for (int i = 1; i < inputs; i++) fused.in[head_inputs + i - 1] = map->in[i];
    for (int i = 0; i < map->step.map.link_count; i++) {
        hg_link link = map->step.map.links[i];
        if (link.input > 0) link.input += head_inputs - 1;
        fused.step.map.links[fused.step.map.link_count++] = link;
    }
    fused.out = map->out;
    fused.node = map->node;
    replace(map, head, fused);
    return true;
}

/* Makes the first link's other operand the running value, if it has one. Twice is as before. */
static bool swap_first_link(hg_traced *map) {
    hg_link *link = &map->step.map.links[0];
    if (map->step.map.link_count == 0 || link->input <= 0 || link->function == HG_FN_SELECT) return false;
    hg_view other = map->in[link->input];
    map->in[link->input] = map->in[0];
    map->in[0] = other;
    link->is_swapped = !link->is_swapped;
    return true;
}

static bool fuse_either_way(hg_traced *map, bool (*fuse)(hg_traced *map)) {
    if (fuse(map)) return true;
    if (!swap_first_link(map)) return false;
    if (fuse(map)) return true;
    swap_first_link(map);
    return false;
}

void hg_trace_fuse(hg_trace *trace) {
    hg_trace_widen(trace);
    count_readers(trace);
    for (hg_traced *traced = trace->first; traced; traced = traced->next)
        if (!traced->is_dead && traced->step.kind == HG_STEP_MAP && !fuse_either_way(traced, fuse_epilogue))
            fuse_either_way(traced, fuse_chain);
}

/* Whether the view is columns `first` to `first + n` of the layer's 2n. */
static bool is_half_of(const hg_view *view, const hg_traced *layer, int64_t first) {
    const hg_view half = hg_view_slice(&layer->out, 3, first, layer->step.gemm.n / 2, 1);
    hg_view shaped;
    return view->buffer == half.buffer && view->offset == half.offset &&
           hg_view_elements(view) == hg_view_elements(&half) && hg_view_try_reshape(view, &half.shape, &shaped) &&
           hg_view_same_layout(&shaped, &half);
}

static hg_traced *gated_layer(const hg_traced *map) {
    const hg_map_step *step = &map->step.map;
    if (map->is_dead || map->step.kind != HG_STEP_MAP || step->domain != HG_F32 || step->link_count != 2 ||
        step->links[0].function > HG_FN_LAST_ACTIVATION || step->links[1].function != HG_FN_MUL ||
        step->links[1].input != 1)
        return NULL;
    if (hg_view_type(&map->out) != HG_F32 || !is_whole_buffer(&map->out) ||
        !hg_view_is_dense(&map->out, hg_order_row_major()))
        return NULL;
    const hg_buffer *both = map->in[0].buffer;
    hg_traced *layer = both->writer_count == 1 && both->reader_count == 2 && !both->is_output ? both->writer : NULL;
    if (!layer || layer->step.kind != HG_STEP_GEMM || !layer->is_packed || layer->device != map->device) return NULL;
    const hg_gemm_step *gemm = &layer->step.gemm;
    const bool is_plain = !gemm->is_windowed && !gemm->is_gated && gemm->activation == HG_FN_IDENTITY &&
                          !layer->in[HG_GEMM_RESIDUAL].buffer && gemm->n % 2 == 0;
    return is_plain && is_half_of(&map->in[0], layer, 0) && is_half_of(&map->in[1], layer, gemm->n / 2) ? layer : NULL;
}

void hg_trace_fuse_gates(hg_trace *trace, hg_step_judge *accepts, const void *context) {
    for (hg_traced *map = trace->first; map; map = map->next) {
        hg_traced *layer = gated_layer(map);
        if (!layer) continue;
        hg_traced fused = *layer;
        hg_gemm_step *gemm = &fused.step.gemm;
        gemm->is_gated = true;
        gemm->activation = map->step.map.links[0].function;
        gemm->n /= 2;
        fused.out = hg_view_dense(map->out.buffer, &(hg_shape){4, {1, 1, gemm->m, gemm->n}}, hg_order_row_major());
        if (accepts(context, &fused)) replace(map, layer, fused);
    }
}

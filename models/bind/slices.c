#include "models/bind/slices.h"

/* A short chain gains less than it loses at its ends. The limits bound the time and memory of binding. */
enum { SHORTEST_CHAIN = 4, LONGEST_CHAIN = 128, MOST_SLICES = 256, MOST_WEIGHTS_TO_ACTIVATIONS = 2 };
enum { OUT = HG_STEP_INPUTS };

typedef struct {
    hg_traced *steps[LONGEST_CHAIN];
    int count;
    int64_t images, widest_bytes; /* the most that a step reads and writes of one image */
    bool shows_images;            /* a window or an attention is in it */
} chain;

static hg_view *view_of(hg_traced *traced, int operand) { return operand == OUT ? &traced->out : &traced->in[operand]; }

static hg_window *window_of(hg_step *step) {
    if (step->kind == HG_STEP_GEMM) return step->gemm.is_windowed ? &step->gemm.window : NULL;
    return step->kind == HG_STEP_DEPTHWISE ? &step->depthwise.window
           : step->kind == HG_STEP_POOL    ? &step->pool.window
                                           : NULL;
}

static hg_lanes *lanes_of(hg_step *step) {
    return step->kind == HG_STEP_NORM ? &step->norm.lanes : step->kind == HG_STEP_REDUCE ? &step->reduce.lanes : NULL;
}

/* Its views have the images along their first axis. */
static bool is_strided(const hg_traced *traced) {
    return traced->step.kind == HG_STEP_MAP || traced->step.kind == HG_STEP_ATTENTION;
}

/* Zero if the step does not show it. */
static int64_t images_of(hg_traced *traced) {
    if (window_of(&traced->step)) return window_of(&traced->step)->images;
    return is_strided(traced) && traced->out.shape.rank > 1 ? traced->out.shape.dims[0] : 0;
}

static bool works_by_image(hg_traced *traced, int64_t images) {
    const hg_gemm_step *gemm = &traced->step.gemm;
    if (traced->step.kind == HG_STEP_GEMM) {
        if (!gemm->packed || gemm->input_grid.is_dynamic) return false;
        if (!gemm->is_windowed) return gemm->m % images == 0;
    }
    return lanes_of(&traced->step) ? lanes_of(&traced->step)->outer % images == 0 : images_of(traced) == images;
}

static bool has_images(const hg_traced *traced, int operand) {
    return operand == 0 || operand == OUT || is_strided(traced) || traced->step.kind == HG_STEP_GEMM;
}

/* The part of an operand that belongs to `count` images from `first`. */
static hg_view slice_of(hg_traced *traced, int operand, int64_t images, int64_t first, int64_t count) {
    hg_view whole = *view_of(traced, operand);
    const int axis = traced->step.kind == HG_STEP_GEMM ? 2 : 0;
    if (traced->step.kind != HG_STEP_GEMM && !is_strided(traced)) {
        whole.shape = (hg_shape){1, {hg_view_elements(&whole)}};
        whole.strides[0] = 1;
    }
    const int64_t each = whole.shape.dims[axis] / images;
    return hg_view_slice(&whole, axis, first * each, count * each, 1);
}

/* Whether each image's part lies within its own equal share of the buffer. */
static bool keeps_to_shares(hg_traced *traced, int operand, int64_t images) {
    if (!has_images(traced, operand)) return false;
    const hg_view first = slice_of(traced, operand, images, 0, 1);
    const int64_t share = slice_of(traced, operand, images, 1, 1).offset - first.offset;
    int64_t last = first.offset;
    for (int axis = 0; axis < first.shape.rank; axis++)
        last += hg_max(0, first.strides[axis]) * (first.shape.dims[axis] - 1);
    return share * images == first.buffer->elements && last < share;
}

static int count_uses(const chain *c, const hg_buffer *buffer, int first_operand, int end_operand) {
    int count = 0;
    for (int i = 0; i < c->count; i++)
        for (int operand = first_operand; operand < end_operand; operand++)
            count += view_of(c->steps[i], operand)->buffer == buffer;
    return count;
}

static bool extend(chain *c, hg_traced *traced) {
    if (c->count == LONGEST_CHAIN || !works_by_image(traced, c->images)) return false;
    int64_t bytes = 0;
    for (int operand = 0; operand <= OUT; operand++) {
        const hg_buffer *buffer = view_of(traced, operand)->buffer;
        if (buffer && keeps_to_shares(traced, operand, c->images))
            bytes += buffer->elements / c->images * (int64_t)hg_type_bytes(buffer->type);
        else if (buffer && (operand == OUT || count_uses(c, buffer, OUT, OUT + 1)))
            return false;
    }
    /* Each slice reads the weights again. */
    if (traced->step.kind == HG_STEP_GEMM &&
        (int64_t)traced->step.gemm.packed->bytes > MOST_WEIGHTS_TO_ACTIVATIONS * bytes)
        return false;
    c->steps[c->count++] = traced;
    c->widest_bytes = hg_max(c->widest_bytes, bytes);
    c->shows_images |= window_of(&traced->step) || traced->step.kind == HG_STEP_ATTENTION;
    return true;
}

static bool is_inner(const chain *c, const hg_buffer *buffer) {
    return buffer->role == HG_BUFFER_COMPUTED && !buffer->is_output &&
           count_uses(c, buffer, 0, OUT) == buffer->reader_count &&
           count_uses(c, buffer, OUT, OUT + 1) == buffer->writer_count;
}

static void shrink_step(hg_step *step, int64_t images, int64_t count) {
    if (step->kind == HG_STEP_GEMM) step->gemm.m = step->gemm.m / images * count;
    if (step->kind == HG_STEP_ATTENTION) step->attention.batch = count;
    if (window_of(step)) window_of(step)->images = count;
    if (lanes_of(step)) lanes_of(step)->outer = lanes_of(step)->outer / images * count;
}

/* Fills in `steps` for some of the images. `inner` has room for a buffer for each step. */
static void cut_slice(const chain *c, const bool *writes_inner, int64_t first, int64_t count, hg_traced *steps,
                      hg_buffer *inner) {
    for (int i = 0; i < c->count; i++) {
        steps[i] = *c->steps[i];
        steps[i].slice_steps = first > 0 ? c->count : 0;
        shrink_step(&steps[i].step, c->images, count);
        inner[i] = *steps[i].out.buffer;
        inner[i].elements = inner[i].elements / c->images * count;
        for (int operand = 0; operand <= OUT; operand++) {
            hg_view *view = view_of(&steps[i], operand);
            if (!view->buffer || !has_images(&steps[i], operand)) continue;
            int writer = 0;
            while (writer <= i && c->steps[writer]->out.buffer != view->buffer) writer++;
            const bool is_own = writer <= i && writes_inner[writer];
            *view = slice_of(c->steps[i], operand, c->images, is_own ? 0 : first, count);
            if (is_own) view->buffer = &inner[writer];
        }
    }
}

/* The slices' steps go before the chain's, which die. */
static hg_status slice_chain(hg_trace *trace, const chain *c, int64_t slices, hg_error *err) {
    const int64_t total = slices * c->count;
    hg_traced *steps = hg_arena_array(&trace->arena, total, sizeof *steps, err), *head = c->steps[0];
    hg_buffer *inner = hg_arena_array(&trace->arena, total, sizeof *inner, err);
    if (!steps || !inner) return HG_NO_MEMORY;
    bool writes_inner[LONGEST_CHAIN];
    for (int i = 0; i < c->count; i++) writes_inner[i] = is_inner(c, c->steps[i]->out.buffer);
    for (int64_t i = 0; i < slices; i++) {
        const int64_t first = c->images * i / slices, end = c->images * (i + 1) / slices;
        cut_slice(c, writes_inner, first, end - first, steps + i * c->count, inner + i * c->count);
    }
    for (int64_t i = 0; i < total; i++) {
        steps[i].previous = i > 0 ? &steps[i - 1] : head->previous;
        steps[i].next = i + 1 < total ? &steps[i + 1] : head;
    }
    *(head->previous ? &head->previous->next : &trace->first) = steps;
    head->previous = &steps[total - 1];
    for (int i = 0; i < c->count; i++) c->steps[i]->is_dead = true;
    return HG_OK;
}

static void count_all_uses(const hg_trace *trace) {
    for (int counts = 0; counts < 2; counts++) {
        for (hg_traced *traced = trace->first; traced; traced = traced->next) {
            for (int operand = 0; operand <= OUT && !traced->is_dead; operand++) {
                hg_buffer *buffer = view_of(traced, operand)->buffer;
                if (!buffer) continue;
                int *uses = operand == OUT ? &buffer->writer_count : &buffer->reader_count;
                *uses = counts ? *uses + 1 : 0;
            }
        }
    }
}

hg_status hg_trace_slice(hg_trace *trace, size_t cache_bytes, hg_step_judge *accepts, const void *context,
                         hg_error *err) {
    count_all_uses(trace);
    for (hg_traced *next = trace->first; next;) {
        chain c = {.images = next->is_dead ? 0 : images_of(next)};
        while (c.images > 1 && next && (next->is_dead || (accepts(context, next) && extend(&c, next))))
            next = next->next;
        if (c.count == 0) next = next->next;
        if (c.count < SHORTEST_CHAIN || !c.shows_images) continue;
        const int64_t slice_images = hg_max(1, (int64_t)cache_bytes / c.widest_bytes);
        const int64_t slices = hg_min(hg_divide_up(c.images, slice_images), MOST_SLICES);
        if (slices > 1) HG_TRY(slice_chain(trace, &c, slices, err));
    }
    return HG_OK;
}

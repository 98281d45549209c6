/* The reference's entry point, and its steps that sum products or slide a window. */
#include "gemm/reference.h"

#include <float.h>
#include <math.h>

#include "gemm/reference_parts.h"

/* Elements of an operand at even distances. */
typedef struct {
    const hg_operand *operand;
    int64_t first, stride;
} line;

static double dot(line a, line b, int64_t count) {
    double sum = 0;
    if (a.operand->type == HG_F32 && b.operand->type == HG_F32) {
        const float *x = (const float *)a.operand->data + a.first, *y = (const float *)b.operand->data + b.first;
        for (int64_t i = 0; i < count; i++) sum += (double)x[i * a.stride] * y[i * b.stride];
        return sum;
    }
    for (int64_t i = 0; i < count; i++)
        sum +=
            hg_reference_real(a.operand, a.first + i * a.stride) * hg_reference_real(b.operand, b.first + i * b.stride);
    return sum;
}

static int64_t offset_of(const hg_operand *operand, const int64_t index[2], int64_t row, int64_t column) {
    const int64_t *strides = operand->strides;
    return index[0] * strides[0] + index[1] * strides[1] + row * strides[2] + column * strides[3];
}

static int64_t output_pixels(const hg_window *window) { return window->images * window->output[0] * window->output[1]; }
static int64_t tap_count(const hg_window *window) { return window->kernel[0] * window->kernel[1]; }

/* Where a tap of an output pixel falls in its image, which may be outside it. */
static int64_t tap_coordinate(const hg_window *window, int64_t pixel, int64_t tap, int axis) {
    int64_t output = axis ? pixel % window->output[1] : pixel / window->output[1] % window->output[0];
    int64_t along = axis ? tap % window->kernel[1] : tap / window->kernel[1];
    return output * window->stride[axis] - window->pad_before[axis] + along * window->dilation[axis];
}

/* The input pixel that a tap reads, or -1 for padding. */
static int64_t tap_pixel(const hg_window *window, int64_t pixel, int64_t tap) {
    int64_t y = tap_coordinate(window, pixel, tap, 0), x = tap_coordinate(window, pixel, tap, 1);
    if (y < 0 || y >= window->input[0] || x < 0 || x >= window->input[1]) return -1;
    return (pixel / (window->output[0] * window->output[1]) * window->input[0] + y) * window->input[1] + x;
}

static double layer_product(const hg_step *step, const hg_weights *weights, int64_t row, int64_t column) {
    const hg_operand *a = &step->in[HG_GEMM_A], b = {.data = (void *)weights->data, .type = weights->type};
    line filter = {&b, column * weights->output_stride, weights->channel_stride};
    double sum = weights->bias ? weights->bias[column] : 0;
    if (!step->gemm.is_windowed) return sum + dot((line){a, row * a->strides[2], 1}, filter, step->gemm.k);
    for (int64_t tap = 0; tap < tap_count(&step->gemm.window); tap++, filter.first += weights->tap_stride) {
        int64_t pixel = tap_pixel(&step->gemm.window, row, tap), group = column / weights->outputs;
        if (pixel >= 0)
            sum += dot((line){a, (pixel * weights->groups + group) * weights->channels, 1}, filter, weights->channels);
    }
    return sum;
}

static void gemm_element(const hg_step *step, const hg_weights *weights, const int64_t batch[2], int64_t row,
                         int64_t column) {
    const hg_operand *a = &step->in[HG_GEMM_A], *b = &step->in[HG_GEMM_B], *residual = &step->in[HG_GEMM_RESIDUAL];
    double value;
    if (weights)
        value = layer_product(step, weights, row, column);
    else
        value = step->gemm.alpha * dot((line){a, offset_of(a, batch, row, 0), 1},
                                       (line){b, offset_of(b, batch, 0, column), b->strides[2]}, step->gemm.k);
    if (residual->data) value += hg_reference_real(residual, offset_of(residual, batch, row, 0) + column);
    value = hg_reference_real_function(step->gemm.activation, value, 0);
    if (weights && step->gemm.is_gated) value *= layer_product(step, weights, row, step->gemm.n + column);
    hg_reference_set_real(&step->out, offset_of(&step->out, batch, row, 0) + column, value);
}

static void gemm(const hg_step *step, const hg_weights *weights) {
    int64_t batches = weights ? 1 : step->gemm.batch[0] * step->gemm.batch[1];
    for (int64_t i = 0; i < batches; i++) {
        int64_t batch[2] = {i ? i / step->gemm.batch[1] : 0, i ? i % step->gemm.batch[1] : 0};
        for (int64_t row = 0; row < step->gemm.m; row++)
            for (int64_t column = 0; column < step->gemm.n; column++) gemm_element(step, weights, batch, row, column);
    }
}

static double depthwise_element(const hg_step *step, int64_t pixel, int64_t channel) {
    const hg_depthwise_step *depthwise = &step->depthwise;
    double sum = step->in[HG_DEPTHWISE_BIAS].data ? hg_reference_real(&step->in[HG_DEPTHWISE_BIAS], channel) : 0;
    for (int64_t tap = 0; tap < tap_count(&depthwise->window); tap++) {
        int64_t source = tap_pixel(&depthwise->window, pixel, tap);
        if (source < 0) continue;
        sum += hg_reference_real(&step->in[HG_DEPTHWISE_X], source * depthwise->channels + channel) *
               hg_reference_real(&step->in[HG_DEPTHWISE_WEIGHTS], tap * depthwise->channels + channel);
    }
    return hg_reference_real_function(depthwise->activation, sum, 0);
}

static double pool_element(const hg_step *step, int64_t pixel, int64_t channel) {
    const hg_pool_step *pool = &step->pool;
    const hg_window *window = &pool->window;
    double total = pool->is_mean ? 0 : -INFINITY, inside = 0, padded = 0;
    for (int64_t tap = 0; tap < tap_count(window); tap++) {
        padded += tap_coordinate(window, pixel, tap, 0) < window->input[0] + pool->pad_after[0] &&
                  tap_coordinate(window, pixel, tap, 1) < window->input[1] + pool->pad_after[1];
        int64_t source = tap_pixel(window, pixel, tap);
        if (source < 0) continue;
        inside++;
        total = hg_reference_real_function(pool->is_mean ? HG_FN_ADD : HG_FN_MAX, total,
                                           hg_reference_real(step->in, source * pool->channels + channel));
    }
    return pool->is_mean && inside > 0 ? total / (pool->counts_padding ? padded : inside) : total;
}

static void slide(const hg_step *step, const hg_window *window, int64_t channels,
                  double (*element)(const hg_step *step, int64_t pixel, int64_t channel)) {
    for (int64_t pixel = 0; pixel < output_pixels(window); pixel++)
        for (int64_t channel = 0; channel < channels; channel++)
            hg_reference_set_real(&step->out, pixel * channels + channel, element(step, pixel, channel));
}

/* One query of either kind of attention. Plain attention is the case of a single page that holds all the keys. */
typedef struct {
    line query, mask, keys, values; /* the last two step from key to key within a page */
    const int32_t *pages;
    int64_t page_stride, first_key, key_count, depth, value_depth, out;
    double scale;
    bool zeroes_nan;
} query;

static int64_t key_offset(const query *q, const line *rows, int64_t key) {
    if (!q->pages) return rows->first + key * rows->stride;
    key += q->first_key;
    return rows->first + q->pages[key / HG_PAGE_TOKENS] * q->page_stride + key % HG_PAGE_TOKENS * rows->stride;
}

/* A mask that hides a key may stand for a Where, so it hides a NaN too. */
static double score(const query *q, int64_t key) {
    double product = q->scale * dot(q->query, (line){q->keys.operand, key_offset(q, &q->keys, key), 1}, q->depth);
    const double mask = q->mask.operand ? hg_reference_real(q->mask.operand, q->mask.first + key * q->mask.stride) : 0;
    return mask <= -FLT_MAX ? mask : product + mask;
}

static void attend(const query *q, const hg_operand *out) {
    enum { COLUMNS = 128 };
    double largest = -INFINITY;
    for (int64_t key = 0; key < q->key_count; key++) largest = fmax(largest, score(q, key));
    for (int64_t first = 0; first < q->value_depth; first += COLUMNS) {
        int64_t columns = hg_min(COLUMNS, q->value_depth - first);
        double sums[COLUMNS] = {0}, total = 0;
        for (int64_t key = 0; key < q->key_count; key++) {
            double weight = exp(score(q, key) - largest);
            int64_t value = key_offset(q, &q->values, key) + first;
            total += weight;
            for (int64_t i = 0; i < columns; i++) sums[i] += weight * hg_reference_real(q->values.operand, value + i);
        }
        bool is_zero = q->key_count == 0 || (q->zeroes_nan && isnan(total));
        for (int64_t i = 0; i < columns; i++)
            hg_reference_set_real(out, q->out + first + i, is_zero ? 0 : sums[i] / total);
    }
}

static void attention(const hg_step *step) {
    const hg_attention_step *a = &step->attention;
    const hg_operand *q = &step->in[HG_ATTENTION_Q], *k = &step->in[HG_ATTENTION_K], *v = &step->in[HG_ATTENTION_V];
    const hg_operand *mask = &step->in[HG_ATTENTION_MASK];
    for (int64_t i = 0; i < a->batch * a->heads; i++) {
        int64_t head[2] = {i / a->heads, i % a->heads}, key_head[2] = {head[0], head[1] / (a->heads / a->key_heads)};
        for (int64_t row = 0; row < a->queries; row++) {
            query each = {
                .query = {q, offset_of(q, head, row, 0), 1},
                .keys = {k, offset_of(k, key_head, 0, 0), k->strides[2]},
                .values = {v, offset_of(v, key_head, 0, 0), v->strides[2]},
                .key_count = a->keys,
                .depth = a->depth,
                .value_depth = a->value_depth,
                .out = offset_of(&step->out, head, row, 0),
                .scale = a->scale,
                .zeroes_nan = a->zeroes_nan_rows,
            };
            if (mask->data) each.mask = (line){mask, offset_of(mask, head, row, 0), mask->strides[3]};
            attend(&each, &step->out);
        }
    }
}

/* Channel `at` of the head that starts at `first`, after the row's turns. */
static double turned(const hg_step *step, const hg_operand *x, int64_t row, int64_t first, int64_t at) {
    int64_t pairs = step->self.pairs;
    double own = hg_reference_real(x, first + at);
    if (at >= 2 * pairs) return own;
    bool is_interleaved = step->self.is_interleaved, is_second = is_interleaved ? at % 2 : at >= pairs;
    int64_t distance = is_interleaved ? 1 : pairs, pair = is_interleaved ? at / 2 : at % pairs;
    const float *cosines = (const float *)step->in[HG_SELF_TURNS].data + 2 * row * pairs, *sines = cosines + pairs;
    double other =
        is_second ? hg_reference_real(x, first + at - distance) : -hg_reference_real(x, first + at + distance);
    return own * cosines[pair] + other * sines[pair];
}

static int64_t head_at(const hg_operand *x, int64_t row, int64_t head) {
    return row * x->strides[0] + head * x->strides[1];
}

/* A page is [token][key head][key, then value]. */
static void store_token(const hg_step *step, int64_t row, hg_token_place place) {
    const hg_operand *k = &step->in[HG_SELF_K], *v = &step->in[HG_SELF_V], *cache = &step->in[HG_SELF_CACHE];
    const int32_t *pages = (const int32_t *)step->in[HG_SELF_PAGES].data + place.table;
    int64_t depth = step->self.depth, width = 2 * step->self.key_heads * depth;
    int64_t first =
        pages[place.position / HG_PAGE_TOKENS] * cache->strides[0] + place.position % HG_PAGE_TOKENS * width;
    for (int64_t i = 0; i < width; i++) {
        int64_t head = i / (2 * depth), at = i % depth;
        double value = i / depth % 2 ? hg_reference_real(v, head_at(v, row, head) + at)
                                     : turned(step, k, row, head_at(k, row, head), at);
        if (cache->type == HG_F16 && fabs(value) > HG_LARGEST_F16) value = copysign(HG_LARGEST_F16, value);
        hg_reference_set_real(cache, first + i, value);
    }
}

static void attend_within(const hg_step *step, int64_t row, int64_t head, hg_token_place place) {
    const hg_self_attention_step *a = &step->self;
    const hg_operand *q = &step->in[HG_SELF_Q], *k = &step->in[HG_SELF_K], *v = &step->in[HG_SELF_V];
    const hg_operand *cache = &step->in[HG_SELF_CACHE];
    int64_t key_head = head / (a->heads / a->key_heads);
    float channels[a->depth];
    for (int64_t i = 0; i < a->depth; i++) channels[i] = (float)turned(step, q, row, head_at(q, row, head), i);
    query each = {.query = {&(hg_operand){.data = channels, .type = HG_F32}, 0, 1},
                  .keys = {k, head_at(k, row - place.position, key_head), k->strides[0]},
                  .values = {v, head_at(v, row - place.position, key_head), v->strides[0]},
                  .key_count = place.position < 0 ? 0 : place.length,
                  .depth = a->depth,
                  .value_depth = a->depth,
                  .out = head_at(&step->out, row, head),
                  .scale = a->scale};
    if (cache->data && place.position >= 0) {
        each.keys = (line){cache, 2 * key_head * a->depth, 2 * a->key_heads * a->depth};
        each.values = (line){cache, each.keys.first + a->depth, each.keys.stride};
        each.pages = (const int32_t *)step->in[HG_SELF_PAGES].data + place.table;
        each.page_stride = cache->strides[0];
    }
    if (cache->data && k->data && place.position >= 0) {
        each.key_count = a->window > 0 ? hg_min(a->window, place.position + 1) : place.position + 1;
        each.first_key = place.position + 1 - each.key_count;
    }
    attend(&each, &step->out);
}

static void self_attention(const hg_step *step) {
    const hg_token_place *places = step->in[HG_SELF_PLACES].data;
    for (int64_t row = 0; row < step->self.rows; row++) {
        if (step->in[HG_SELF_CACHE].data && step->in[HG_SELF_K].data && places[row].position >= 0)
            store_token(step, row, places[row]);
        for (int64_t head = 0; head < step->self.heads; head++) attend_within(step, row, head, places[row]);
    }
}

static void experts(const hg_step *step, const hg_weights *weights) {
    const hg_experts_step *e = &step->experts;
    const hg_operand b = {.data = (void *)weights->data, .type = weights->type};
    for (int64_t row = 0, expert = 0; row < e->m; row++) {
        while (row >= hg_reference_integer(&step->in[HG_EXPERTS_ENDS], expert)) expert++;
        for (int64_t column = 0; column < e->n; column++) {
            const line filter = {&b, expert * weights->expert_stride + column * weights->output_stride,
                                 weights->channel_stride};
            hg_reference_set_real(&step->out, row * e->n + column,
                                  dot((line){&step->in[HG_EXPERTS_A], row * e->k, 1}, filter, e->k));
        }
    }
}

hg_status hg_reference_run(const hg_step *step, const hg_weights *weights, hg_error *err) {
    switch (step->kind) {
    case HG_STEP_GEMM: gemm(step, weights); break;
    case HG_STEP_DEPTHWISE: slide(step, &step->depthwise.window, step->depthwise.channels, depthwise_element); break;
    case HG_STEP_ATTENTION: attention(step); break;
    case HG_STEP_SELF_ATTENTION: self_attention(step); break;
    case HG_STEP_NORM: hg_reference_norm(step); break;
    case HG_STEP_SOFTMAX: hg_reference_softmax(step); break;
    case HG_STEP_MAP: hg_reference_map(step); break;
    case HG_STEP_REDUCE: hg_reference_reduce(step); break;
    case HG_STEP_POOL: slide(step, &step->pool.window, step->pool.channels, pool_element); break;
    case HG_STEP_GATHER: return hg_reference_gather(step, err);
    case HG_STEP_HOST:
        return step->host.function(step, &(hg_host_range){0, step->host.units, step->scratch, NULL}, err);
    case HG_STEP_RECURRENCE: return hg_reference_recurrence(step, weights, err);
    case HG_STEP_EXPERTS: experts(step, weights); break;
    case HG_STEP_KIND_COUNT: break;
    }
    return HG_OK;
}

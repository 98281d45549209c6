#include "gemm/cpu/gemm/layer.h"

#include <stdatomic.h>
#include <string.h>

#include "gemm/cpu/gemm/blocks/blocks.h"
#include "gemm/cpu/gemm/blocks/format.h"
#include "gemm/cpu/gemm/centring.h"
#include "gemm/cpu/gemm/check/checksums.h"
#include "gemm/cpu/memory.h"
#include "gemm/given.h"

enum {
    INT8_DEEPEST = INT32_MAX / (255 * 127), /* the longest sum that cannot overflow */
    FEWEST_NARROW_CHANNELS = 8,
    PICTURE_CHANNELS = 3,
    SHALLOW_DEPTH = 64,
    FEWEST_WINDOW_OUTPUTS = 64,
    FEWEST_FREELY_CENTRED_OUTPUTS = 8192, /* beside so many, one more pass over the inputs is nothing */
    /* Below this, Winograd's transforms cost what they save. Large patches have four times the weights and small ones
       16/9, and past their limits reading those takes longer than the multiplications would. */
    FEWEST_WINOGRAD_CHANNELS = 16,
    WIDE_FILTERS = 256 * 256,
    MOST_WINOGRAD_FILTERS = 512 * 512,
};

typedef struct {
    hg_packed_layer *layer;
    const hg_weights *weights;
    int64_t panel_columns, panels_per_group;
    float *wide; /* for each thread, one panel in f32 */
    int64_t wide_floats;
    const hg_compensation *compensation; /* or NULL */
    _Atomic float weight_length;
} pack_job;

hg_packed_layer hg_layer_describe(const hg_kernel *kernel, int64_t groups, int64_t outputs, int64_t channels,
                                  int64_t taps) {
    int64_t blocks = kernel->precision == HG_PRECISION_W8 ? hg_divide_up(channels, HG_W8_BLOCK) : 1;
    int64_t block_words = hg_divide_up(hg_divide_up(channels, blocks), kernel->depth);
    return (hg_packed_layer){
        .base = {.precision = kernel->precision},
        .kernel = kernel,
        .groups = groups,
        .outputs = outputs,
        .channels = channels,
        .taps = taps,
        .blocks = blocks,
        .block_words = block_words,
        .padded_outputs = hg_round_up(outputs, kernel->lanes),
        .column_bytes = taps * blocks * hg_segment_bytes(kernel, block_words),
    };
}

hg_precision hg_layer_precision(const hg_weights *weights, hg_precision wanted) {
    /* Attention averages many tokens' values, but not away the error that they share. In SmolLM2-135M they are a
     * fortieth of the weights, and make a fifth of w4's error. */
    if (wanted == HG_PRECISION_W4 && (!hg_blocks_suit(weights) || weights->value_outputs == weights->outputs))
        wanted = HG_PRECISION_W8;
    const int64_t depth = weights->channels * weights->kernel[0] * weights->kernel[1];
    /* Such a layer reads pixels or samples: it would half fill its words, and every later one feels it. But a picture's
     * values were bytes to begin with, and a wide window over them takes long. */
    const bool suits_bytes = wanted == HG_PRECISION_INT8 && weights->kernel[0] > 1 && weights->kernel[1] > 1 &&
                             weights->channels >= PICTURE_CHANNELS && depth > SHALLOW_DEPTH;
    if (weights->is_windowed && weights->channels < FEWEST_NARROW_CHANNELS && !suits_bytes) return HG_PRECISION_F32;
    /* Such a convolution waits on memory, so 8 bits gain little, and it has few products to average its errors over. At
     * just this depth they halve its time, but unless they are equalised the five in ResNet-50 then make most of its
     * error. That is for a plan to weigh, which has moments and measures what it loses. */
    const bool is_weighed = weights->moments && depth == SHALLOW_DEPTH;
    if (weights->is_windowed && depth <= SHALLOW_DEPTH && !is_weighed &&
        (wanted == HG_PRECISION_INT8 || wanted == HG_PRECISION_W8))
        return HG_PRECISION_BF16;
    /* A recording's loudness changes along it, and one scale for all of it wipes out the quiet parts. So each short
     * window has its own, which takes enough outputs to repay. A long one spans loud and quiet parts anyway. */
    const bool lacks_scales = hg_slides_along_signal(weights->kernel) &&
                              depth <= HG_LONGEST_STAGED_WINDOW * weights->channels &&
                              (weights->groups > 1 || weights->outputs < FEWEST_WINDOW_OUTPUTS);
    return wanted == HG_PRECISION_INT8 && (lacks_scales || depth > INT8_DEEPEST) ? HG_PRECISION_W8 : wanted;
}

hg_status hg_layer_choose_kernel(const hg_cpu *cpu, const hg_weights *weights, hg_precision wanted,
                                 const hg_kernel **out, hg_error *err) {
    if (weights->given.scales) return hg_kernel_find(cpu, HG_PRECISION_INT8, out, err);
    /* Without a dot product, int8 has to widen its bytes, and the blocks of w8 do not. */
    if (wanted == HG_PRECISION_INT8 && !cpu->keeps_int8 && !(cpu->features & HG_CPU_BYTE_DOT) &&
        hg_blocks_suit(weights))
        wanted = HG_PRECISION_W8;
    return hg_kernel_find(cpu, hg_layer_precision(weights, wanted), out, err);
}

/* Zero if the layer does not suit Winograd's method. */
static int choose_patch_side(const hg_weights *w, const hg_kernel *kernel) {
    for (int axis = 0; axis < 2; axis++)
        if (w->kernel[axis] != 3 || w->stride[axis] != 1 || w->dilation[axis] != 1) return 0;
    const int64_t filters = w->channels * w->outputs;
    if (kernel->precision != HG_PRECISION_F32 || w->groups > 1 ||
        hg_min(w->channels, w->outputs) < FEWEST_WINOGRAD_CHANNELS || filters > MOST_WINOGRAD_FILTERS)
        return 0;
    /* Narrower vectors multiply more slowly, and so can wait for more weights. */
    const bool is_light = filters < WIDE_FILTERS || (filters == WIDE_FILTERS && kernel->lanes < HG_MOST_LANES);
    return is_light ? HG_PATCH_SIDE : HG_SMALL_PATCH_SIDE;
}

/* Whether a plain GEMM's weights lose nothing as bf16, as is so of most checkpoints. */
static bool fits_bf16(const hg_weights *w) {
    if (w->is_windowed || w->type == HG_BF16) return !w->is_windowed;
    const bool is_by_output = w->channel_stride < w->output_stride;
    const int64_t lines = is_by_output ? w->outputs : w->channels, length = is_by_output ? w->channels : w->outputs;
    const int64_t line_stride = hg_max(w->output_stride, w->channel_stride),
                  stride = hg_min(w->output_stride, w->channel_stride);
    uint32_t bits = 0;
    for (int64_t line = 0; line < lines && !(bits & 0xffff); line++)
        for (int64_t i = 0; i < length; i++)
            bits |= hg_float_bits(hg_real_at(w->data, w->type, line * line_stride + i * stride));
    return !(bits & 0xffff);
}

static void raise_to(_Atomic float *greatest, float value) {
    float seen = atomic_load(greatest);
    while (seen < value && !atomic_compare_exchange_weak(greatest, &seen, value)) continue;
}

/* As the routines' `gather`, of integers that count from the middle of their range. */
static void gather_integers(const hg_matrix *from, float *to, int64_t width) {
    const int middle = hg_integer_middle(from->type);
    for (int64_t row = 0; row < from->rows; row++, to += width) {
        const uint8_t *integers = (const uint8_t *)from->data + row * from->row_stride;
        for (int64_t c = 0; c < width; c++)
            to[c] = c < from->columns ? (float)(int8_t)(integers[c * from->column_stride] - middle) : 0;
    }
}

static void pack_panel(void *context, int64_t item, int thread) {
    pack_job *job = context;
    const hg_packed_layer *layer = job->layer;
    const hg_kernel *kernel = layer->kernel;
    const hg_weights *w = job->weights;
    int64_t group = item / job->panels_per_group, first = item % job->panels_per_group * job->panel_columns;
    int64_t columns = hg_min(job->panel_columns, layer->outputs - first),
            width = hg_min(job->panel_columns, layer->padded_outputs - first);
    int64_t source = group * layer->outputs + first, index = group * layer->padded_outputs + first;
    char *to = layer->panels + index * layer->column_bytes;
    float *wide = job->wide ? job->wide + thread * job->wide_floats : (float *)to;
    for (int64_t tap = 0; tap < layer->taps; tap++) {
        const char *data =
            (const char *)w->data + (source * w->output_stride + tap * w->tap_stride) * hg_type_bytes(w->type);
        hg_matrix slice = {data, layer->channels, columns, w->channel_stride, w->output_stride, w->type};
        float *rows = wide + tap * hg_layer_padded_channels(layer) * width;
        (w->given.scales ? gather_integers : kernel->routines->gather)(&slice, rows, width);
        memset(rows + layer->channels * width, 0,
               (hg_layer_padded_channels(layer) - layer->channels) * width * sizeof *rows);
    }
    for (int64_t c = 0; layer->bias && c < width; c++)
        layer->bias[index + c] = w->bias && c < columns ? w->bias[source + c] : 0;
    if (layer->means) hg_centring_apply(layer->means, layer->spreads, wide, layer->channels, columns, width);
    if (layer->patch_side)
        kernel->routines->winograd_weights(layer->patch_side, wide, (float *)to, layer->channels * width);
    if (layer->is_blocked)
        raise_to(&job->weight_length,
                 kernel->blocks->narrow(wide, hg_layer_padded_channels(layer), job->compensation, to));
    if (layer->is_blocked || kernel->precision == HG_PRECISION_F32) return;
    kernel->routines->narrow[kernel->precision](&(hg_panel){
        wide, width, layer->taps, layer->blocks, layer->block_words, to, kernel->depth, kernel->lane_bytes,
        layer->column_scales + index, layer->negated_sums + index, job->compensation, .is_whole = w->given.scales});
    if (w->given.scales) memcpy(layer->column_scales + index, w->given.scales + source, columns * sizeof(float));
}

static hg_status fill_layer(const hg_cpu *cpu, hg_packed_layer *layer, const hg_weights *weights, hg_arena *scratch,
                            hg_error *err) {
    const hg_kernel *kernel = layer->kernel;
    hg_memory_budget *budget = scratch->budget;
    const int64_t columns = layer->is_blocked ? kernel->blocks->columns : kernel->columns;
    pack_job job = {
        .layer = layer,
        .weights = weights,
        .panel_columns = columns,
        .panels_per_group = hg_divide_up(layer->outputs, columns),
        .wide_floats = layer->taps * hg_layer_padded_channels(layer) * hg_min(columns, layer->padded_outputs),
    };
    hg_compensation compensation;
    if (layer->base.is_calibrated) {
        const bool is_rotated = layer->is_blocked && layer->base.precision == HG_PRECISION_W8;
        const hg_row_layout layout = {hg_layer_padded_channels(layer), layer->spreads, is_rotated};
        HG_TRY(hg_compensation_init(&compensation, weights->moments, layout, scratch, err));
        job.compensation = &compensation;
    }
    int64_t panels = layer->groups * job.panels_per_group;
    size_t wide_bytes = (panels == 1 ? 1 : hg_pool_threads(cpu->pool)) * job.wide_floats * sizeof(float);
    if (kernel->precision != HG_PRECISION_F32 || layer->patch_side)
        HG_TRY(hg_cpu_allocate(budget, wide_bytes, (void **)&job.wide, err));
    hg_pool_run(cpu->pool, panels, pack_panel, &job);
    layer->weight_length = job.weight_length;
    hg_cpu_release(budget, job.wide, wide_bytes);
    return HG_OK;
}

static hg_packed_layer choose_layout(const hg_kernel *kernel, const hg_weights *w) {
    const hg_precision precision = kernel->precision;
    if (precision == HG_PRECISION_W4 || (kernel->blocks && hg_blocks_suit(w)))
        return hg_blocks_describe(kernel, w->outputs, w->channels);
    if (precision == HG_PRECISION_F32 && fits_bf16(w)) kernel = hg_kernel_widening(kernel);
    hg_packed_layer sizes = hg_layer_describe(kernel, w->groups, w->outputs, w->channels, w->kernel[0] * w->kernel[1]);
    sizes.base.precision = precision;
    sizes.patch_side = choose_patch_side(w, kernel);
    if (sizes.patch_side) sizes.column_bytes = hg_layer_points(&sizes) * hg_segment_bytes(kernel, sizes.block_words);
    return sizes;
}

/* A deep convolution averages its errors well enough, and would only round its inputs more slowly. */
static bool suits_equalising(const hg_weights *w) {
    return !w->is_windowed || (w->kernel[0] * w->kernel[1] == 1 && w->groups == 1 && w->channels <= SHALLOW_DEPTH);
}

static hg_status pack_whole(const hg_cpu *cpu, const hg_kernel *kernel, const hg_weights *weights,
                            hg_memory_budget *budget, hg_packed **out, hg_error *err) {
    *out = NULL;
    hg_packed_layer sizes = choose_layout(kernel, weights);
    const int64_t columns = sizes.groups * sizes.padded_outputs, head_bytes = hg_round_up(sizeof sizes, HG_LINE_BYTES);
    const int64_t column_words = sizes.is_blocked ? weights->bias != NULL : 3;
    sizes.base.keeps_integers = weights->given.scales;
    sizes.base.is_calibrated = weights->moments && sizes.base.precision >= HG_PRECISION_INT8;
    const bool is_equalised = sizes.base.is_calibrated && suits_equalising(weights);
    sizes.has_means =
        (is_equalised && !weights->is_windowed && weights->outputs >= FEWEST_FREELY_CENTRED_OUTPUTS) ||
        (sizes.base.precision != HG_PRECISION_F32 && !sizes.base.keeps_integers && hg_centring_suits(weights));
    const int64_t centred_channels = is_equalised || sizes.has_means ? hg_round_up(sizes.channels, HG_SPAN) : 0;
    const int64_t used_bytes =
        columns * sizes.column_bytes + (columns * column_words + 2 * centred_channels) * HG_WORD_BYTES;
    sizes.base.bytes = head_bytes + used_bytes + (cpu->checks ? hg_checksums_bytes(&sizes, used_bytes) : 0);
    hg_packed_layer *layer;
    HG_TRY(hg_cpu_allocate_weights(cpu->shelf, budget, sizes.base.bytes, (void **)&layer, err));
    *layer = sizes;
    layer->panels = (char *)layer + head_bytes;
    float *words = (float *)(layer->panels + columns * sizes.column_bytes);
    if (column_words > 0) layer->bias = words;
    if (column_words > 1)
        layer->column_scales = words + columns, layer->negated_sums = (int32_t *)(words + 2 * columns);
    if (centred_channels) {
        layer->means = memset(words + column_words * columns, 0, 2 * centred_channels * sizeof(float));
        layer->spreads = layer->means + centred_channels;
        if (is_equalised)
            hg_centring_equalise(weights, sizes.base.precision, layer->has_means ? layer->means : NULL, layer->spreads);
        else
            hg_centring_measure(weights, layer->means, layer->spreads);
    }
    hg_arena scratch = {.budget = budget};
    hg_status status = fill_layer(cpu, layer, weights, &scratch, err);
    hg_arena_fini(&scratch);
    if (status == HG_OK && cpu->checks) hg_checksums_write(layer, used_bytes, cpu->pool);
    if (status == HG_OK)
        *out = &layer->base;
    else
        hg_layer_release(&layer->base, budget);
    return status;
}

hg_status hg_layer_pack(const hg_cpu *cpu, const hg_kernel *kernel, const hg_weights *weights, hg_memory_budget *budget,
                        hg_packed **out, hg_error *err) {
    if (kernel->precision != HG_PRECISION_W4 || !weights->value_outputs)
        return pack_whole(cpu, kernel, weights, budget, out, err);
    *out = NULL;
    hg_weights others = *weights, values = *weights;
    others.outputs -= values.outputs = weights->value_outputs;
    values.data = (const char *)values.data + others.outputs * values.output_stride * hg_type_bytes(values.type);
    if (values.bias) values.bias += others.outputs;
    const hg_kernel *wider;
    hg_packed *packed_values;
    HG_TRY(hg_kernel_find(cpu, HG_PRECISION_W8, &wider, err));
    HG_TRY(pack_whole(cpu, wider, &values, budget, &packed_values, err));
    hg_status status = pack_whole(cpu, kernel, &others, budget, out, err);
    if (status != HG_OK) {
        hg_layer_release(packed_values, budget);
        return status;
    }
    ((hg_packed_layer *)*out)->values = (hg_packed_layer *)packed_values;
    (*out)->bytes += packed_values->bytes;
    return HG_OK;
}

void hg_layer_release(hg_packed *packed, hg_memory_budget *budget) {
    if (!packed) return;
    hg_packed_layer *values = ((hg_packed_layer *)packed)->values;
    const size_t value_bytes = values ? values->base.bytes : 0;
    hg_cpu_release_weights(budget, values, value_bytes);
    hg_cpu_release_weights(budget, packed, packed->bytes - value_bytes);
}

void hg_layer_weights(const hg_packed_layer *layer, int64_t column, int count, int64_t tap, int64_t channel,
                      hg_rounded_weight *out) {
    if (layer->is_blocked) {
        hg_blocks_weights(layer, column, count, channel, out);
        return;
    }
    const hg_kernel *kernel = layer->kernel;
    const int64_t output = column % layer->padded_outputs, in_panel = output % kernel->columns;
    const int64_t width = hg_min(kernel->columns, layer->padded_outputs - (output - in_panel));
    const int64_t word = channel / kernel->depth, at = channel % kernel->depth;
    const char *block =
        layer->panels + (column - in_panel) * layer->column_bytes +
        (tap * layer->blocks + word / layer->block_words) * hg_segment_bytes(kernel, layer->block_words) * width;
    const char *lane =
        block + hg_segment_bytes(kernel, word % layer->block_words) * width + in_panel * kernel->lane_bytes;
    const hg_type type = kernel->precision == HG_PRECISION_F32 ? HG_F32 : HG_BF16;
    for (int c = 0; c < count; c++, lane += kernel->lane_bytes) {
        if (kernel->precision == HG_PRECISION_INT8)
            out[c] = (hg_rounded_weight){(int8_t)lane[at], layer->column_scales[column + c]};
        else if (kernel->precision == HG_PRECISION_W8)
            out[c] = (hg_rounded_weight){(int8_t)lane[at], hg_real_at(block, HG_BF16, 2 * (in_panel + c) + 1)};
        else
            out[c] = (hg_rounded_weight){1, hg_real_at(lane, type, at)};
    }
}

static float packed_weight(const hg_packed_layer *layer, int64_t output, int64_t channel) {
    const hg_rounded_weight weight = hg_layer_weight(layer, output, 0, channel);
    return (float)weight.steps * weight.scale;
}

bool hg_layer_cut(const hg_packed *packed, int64_t first, hg_packed_layer parts[2]) {
    const hg_packed_layer *layer = (const hg_packed_layer *)packed;
    if (layer->is_blocked || layer->checksums.planes || first % layer->kernel->columns != 0) return false;
    parts[0] = parts[1] = *layer;
    parts[0].outputs = parts[0].padded_outputs = first;
    parts[1].outputs -= first;
    parts[1].padded_outputs -= first;
    parts[1].panels += first * layer->column_bytes;
    parts[1].bias += first;
    parts[1].column_scales += first;
    parts[1].negated_sums += first;
    return true;
}

void hg_layer_read_output(const hg_packed *packed, int64_t output, float *to) {
    const hg_packed_layer *layer = (const hg_packed_layer *)packed;
    if (output >= layer->outputs) output -= layer->outputs, layer = layer->values;
    if (layer->is_blocked)
        hg_blocks_read_output(layer, output, to);
    else
        for (int64_t c = 0; c < layer->channels; c++) to[c] = packed_weight(layer, output, c);
    for (int64_t c = 0; layer->means && c < layer->channels; c++) to[c] = to[c] * layer->spreads[c] + layer->means[c];
}

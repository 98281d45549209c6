#include "gemm/cpu/gemm/given/layer.h"

#include <string.h>

#include "gemm/cpu/gemm/given/kernel.h"
#include "gemm/cpu/steps/split.h"
#include "gemm/given.h"

/* A block's integer sums stay below 2^24, where floats are exact. A longer one is cut, and its scale repeated. */
enum { LONGEST_BLOCK = 256, CUT_BLOCK = 128, LINE_BYTES = 64 };

static const hg_given_kernel *kernel_for(const hg_cpu *cpu) {
    static const hg_given_kernel *const kernels[] = {
#ifdef __x86_64__
        &hg_given_avx512vnni, &hg_given_avx512, &hg_given_avxvnni, &hg_given_avx2,
#else
        &hg_given_neondot, &hg_given_neon,
#endif
        &hg_given_portable};
    const hg_given_kernel *const *kernel = kernels;
    while ((*kernel)->needs & ~cpu->features) kernel++;
    return *kernel;
}

static int64_t choose_block(const hg_weights *w) {
    int64_t block = hg_round_up(w->given.block, HG_GIVEN_BLOCK_UNIT);
    if (block <= LONGEST_BLOCK) return block;
    for (block = CUT_BLOCK; w->given.block < w->channels && w->given.block % block != 0;) block /= 2;
    return block;
}

static hg_given_layer describe(const hg_cpu *cpu, const hg_weights *w, hg_precision precision) {
    const int bits = hg_type_bits(w->type);
    hg_given_layer layer = {
        .base = {.precision = bits <= 4 ? HG_PRECISION_W4 : HG_PRECISION_W8, .keeps_integers = true},
        .kernel = kernel_for(cpu),
        .outputs = w->outputs,
        .channels = w->channels,
        .block = choose_block(w),
        .has_nibbles = bits <= 4,
        .has_zeros = w->given.zeros,
        .rounds_inputs = precision >= HG_PRECISION_INT8,
        .zero = (float)(1 << (bits - 1)),
    };
    layer.blocks = hg_divide_up(w->channels, layer.block);
    layer.panels = hg_divide_up(w->outputs, layer.kernel->columns);
    layer.block_bytes =
        ((1 + layer.has_zeros) * (int64_t)sizeof(float) + (layer.block >> layer.has_nibbles)) * layer.kernel->columns;
    return layer;
}

/* A column's part of a block. Its scale, its zero and its words lie a row of the panel apart. */
static float *column_of(const hg_given_layer *layer, int64_t output, int64_t block) {
    const int64_t columns = layer->kernel->columns;
    return (float *)(layer->data + (output / columns * layer->blocks + block) * layer->block_bytes) + output % columns;
}

typedef struct {
    const hg_given_layer *layer;
    const hg_weights *weights;
} pack_job;

static void pack_block(const hg_given_layer *layer, const hg_weights *w, int64_t output, int64_t block) {
    const int64_t columns = layer->kernel->columns, first = block * layer->block;
    const int64_t source = output * hg_divide_up(w->channels, w->given.block) + first / w->given.block;
    const int lift = (int)layer->zero - hg_integer_middle(w->type), depth = layer->has_nibbles ? 8 : 4;
    float *parameters = column_of(layer, output, block);
    parameters[0] = w->given.scales[source];
    if (layer->has_zeros) parameters[columns] = w->given.zeros[source] + (float)lift;
    uint32_t *word = (uint32_t *)parameters + (1 + layer->has_zeros) * columns;
    const uint8_t *from = (const uint8_t *)w->data + output * w->output_stride + first * w->channel_stride;
    for (int64_t left = hg_min(layer->block, w->channels - first); left > 0; left -= depth, word += columns) {
        uint32_t bits = 0;
        for (int i = 0; i < hg_min(depth, left); i++, from += w->channel_stride)
            bits |= (uint32_t)(uint8_t)(*from + lift) << hg_given_shift(i, true);
        *word = bits;
    }
}

static void pack_panels(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const pack_job *job = context;
    const hg_given_layer *layer = job->layer;
    const int64_t columns = layer->kernel->columns;
    for (int64_t start = first * columns; start < end * columns; start += columns) {
        memset(column_of(layer, start, 0), 0, layer->blocks * layer->block_bytes);
        for (int64_t block = 0; block < layer->blocks; block++)
            for (int64_t output = start; output < hg_min(start + columns, layer->outputs); output++)
                pack_block(layer, job->weights, output, block);
    }
}

static void read_block(const hg_given_layer *layer, int64_t output, int64_t block, float *to) {
    const int64_t columns = layer->kernel->columns,
                  count = hg_min(layer->block, layer->channels - block * layer->block);
    const float *parameters = column_of(layer, output, block);
    const float scale = parameters[0], zero = layer->has_zeros ? parameters[columns] : layer->zero;
    const uint32_t *words = (const uint32_t *)parameters + (1 + layer->has_zeros) * columns;
    const bool has_nibbles = layer->has_nibbles;
    for (int64_t i = 0; i < count; i++) {
        const uint32_t field = words[(i >> (2 + has_nibbles)) * columns] >> hg_given_shift(i, has_nibbles);
        to[i] = ((float)(field & (has_nibbles ? 0xf : 0xff)) - zero) * scale;
    }
}

void hg_given_read_output(const hg_packed *packed, int64_t output, float *to) {
    const hg_given_layer *layer = (const hg_given_layer *)packed;
    for (int64_t block = 0; block < layer->blocks; block++) read_block(layer, output, block, to + block * layer->block);
}

/* The kernels work a weight out from its integer and its zero apart, so both count in its size. */
static void sum_blocks(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const hg_given_layer *layer = context;
    for (int64_t block = first; block < end; block++) {
        const int64_t count = hg_min(layer->block, layer->channels - block * layer->block);
        double *s = layer->checksums + block * layer->block, *t = s + layer->channels;
        for (int64_t i = 0; i < count; i++) s[i] = 0, t[i] = HG_LEAST_MAGNITUDE;
        for (int64_t output = 0; output < layer->outputs; output++) {
            const float *parameters = column_of(layer, output, block);
            const float offset = *parameters * (layer->has_zeros ? parameters[layer->kernel->columns] : layer->zero);
            float weights[LONGEST_BLOCK];
            read_block(layer, output, block, weights);
            for (int64_t i = 0; i < count; i++) s[i] += weights[i], t[i] += fabsf(weights[i]) + fabsf(offset);
        }
    }
}

static size_t guarded_bytes(const hg_given_layer *layer) {
    return (char *)(layer->checksums + 2 * layer->channels) - layer->data;
}

hg_damage hg_given_mend(const hg_packed *packed) {
    const hg_given_layer *layer = (const hg_given_layer *)packed;
    return hg_parity_mend(layer->data, guarded_bytes(layer), layer->data + guarded_bytes(layer));
}

hg_status hg_given_pack(const hg_cpu *cpu, const hg_weights *weights, hg_precision precision, hg_memory_budget *budget,
                        hg_packed **out, hg_error *err) {
    hg_given_layer sizes = describe(cpu, weights, precision), *layer;
    const int64_t head_bytes = hg_round_up(sizeof sizes, LINE_BYTES), columns = sizes.panels * sizes.kernel->columns;
    const int64_t panel_bytes = sizes.panels * sizes.blocks * sizes.block_bytes;
    const size_t used_bytes =
        panel_bytes + columns * sizeof(float) + (cpu->checks ? 2 * sizes.channels * sizeof(double) : 0);
    sizes.base.bytes = head_bytes + used_bytes + (cpu->checks ? hg_parity_bytes(used_bytes) : 0);
    HG_TRY(hg_cpu_allocate_weights(cpu->shelf, budget, sizes.base.bytes, (void **)&layer, err));
    *layer = sizes;
    layer->data = (char *)layer + head_bytes;
    layer->bias = (float *)(layer->data + panel_bytes);
    for (int64_t i = 0; i < columns; i++) layer->bias[i] = weights->bias && i < layer->outputs ? weights->bias[i] : 0;
    hg_cpu_split(cpu, layer->panels, 4 * layer->channels * layer->kernel->columns, pack_panels,
                 &(pack_job){layer, weights});
    if (cpu->checks) {
        layer->checksums = (double *)(layer->bias + columns);
        hg_cpu_split(cpu, layer->blocks, 8 * layer->outputs * layer->block, sum_blocks, layer);
        hg_parity_write(layer->data, used_bytes, layer->data + used_bytes);
    }
    *out = &layer->base;
    return HG_OK;
}

#include "tests/fpga/rtl/problem.h"

#include <math.h>

#include "base/mix.h"
#include "tests/check.h"

uint64_t draw(void) {
    static uint64_t state;
    return hg_mix_bits(state += HG_MIX_STEP);
}

static void *allocate(int64_t count, size_t bytes) {
    void *memory = calloc(count, bytes);
    if (!memory) abort();
    return memory;
}

static int blocks_of(const problem *p, int block) { return (p->depth + block - 1) / block; }
static int bias_of(hg_core_build build) { return (1 << (build.exponent_bits - 1)) - 1; }

static uint16_t draw_value(const problem *p, int bits) {
    if (p->mode != HG_CORE_FLOAT) return draw() % (1 << bits);
    const int mantissa_bits = p->build.mantissa_bits;
    const uint64_t exponent = bias_of(p->build) - 3 + draw() % 7;
    return (draw() % 2 << p->build.exponent_bits | exponent) << mantissa_bits | draw() % (1 << mantissa_bits);
}

problem problem_make(hg_core_build build, hg_core_mode mode, int rows, int columns, int depth, int block) {
    problem p = {.build = build, .mode = mode, .rows = rows, .columns = columns, .depth = depth, .block = block};
    const int blocks = blocks_of(&p, HG_CORE_BLOCK);
    p.activations = allocate(rows * depth, sizeof *p.activations);
    p.weights = allocate(depth * columns, sizeof *p.weights);
    p.activation_scales = allocate(rows * blocks, sizeof *p.activation_scales);
    p.weight_scales = allocate(blocks * columns, sizeof *p.weight_scales);
    p.results = allocate(rows * columns, sizeof *p.results);
    for (int i = 0; i < 16; i++) p.levels[i] = (int8_t)draw();
    for (int i = 0; i < rows * depth; i++) p.activations[i] = draw_value(&p, 8);
    for (int i = 0; i < depth * columns; i++) p.weights[i] = draw_value(&p, hg_core_has_nibbles(mode) ? 4 : 8);
    for (int i = 0; i < rows * blocks; i++) p.activation_scales[i] = ldexpf(draw() >> 40, -30 - (int)(draw() % 8));
    for (int i = 0; i < blocks * columns; i++) p.weight_scales[i] = (uint8_t)draw();
    return p;
}

void problem_free(problem *p) {
    free(p->activations), free(p->weights), free(p->activation_scales), free(p->weight_scales), free(p->results);
}

static float activation_scale(const problem *p, int row, int k) {
    return p->activation_scales[row * blocks_of(p, p->block) + k / p->block];
}

static void put(uint8_t *to, int64_t index, int bits, uint16_t value) {
    if (bits == 4)
        to[index / 2] |= value << index % 2 * 4;
    else
        memcpy(to + index * bits / 8, &value, bits / 8);
}

static void pack_activations(const problem *p, const hg_core_layout *l, uint8_t *to) {
    for (int row = 0; row < p->rows; row++) {
        for (int k = 0; k < l->depth_strips * HG_CORE_STRIP; k++) {
            uint8_t *strip = to + k / HG_CORE_STRIP * l->activation_strip_bytes;
            const int at = row * HG_CORE_STRIP + k % HG_CORE_STRIP;
            if (k < p->depth) put(strip, at, l->activation_bits, p->activations[row * p->depth + k]);
            if (!hg_core_has_scales(p->mode) || k % HG_CORE_BLOCK) continue;
            /* A block wholly past the depth must not be looked at. */
            const float scale = k / p->block < blocks_of(p, p->block) ? activation_scale(p, row, k) : NAN;
            memcpy(strip + l->activation_scales_offset + at / HG_CORE_BLOCK * sizeof scale, &scale, sizeof scale);
        }
    }
}

static void pack_weights(const problem *p, const hg_core_layout *l, uint8_t *to) {
    for (int k = 0; k < p->depth; k++) {
        for (int n = 0; n < p->columns; n++) {
            uint8_t *tile = to + (n / HG_CORE_STRIP * l->depth_strips + k / HG_CORE_STRIP) * l->weight_tile_bytes;
            const int down = k % HG_CORE_STRIP, across = n % HG_CORE_STRIP;
            put(tile, down * HG_CORE_STRIP + across, l->weight_bits, p->weights[k * p->columns + n]);
            if (!hg_core_has_scales(p->mode)) continue;
            tile[l->weight_scales_offset + down / HG_CORE_BLOCK * HG_CORE_STRIP + across] =
                p->weight_scales[k / HG_CORE_BLOCK * p->columns + n];
        }
    }
}

placed problem_place(const problem *p, hg_core_model *model) {
    placed card = {.layout = hg_core_layout_of(p->build, p->mode, p->rows, p->columns, p->depth)};
    const int64_t bytes[] = {card.layout.activation_bytes, card.layout.weight_bytes, card.layout.result_bytes};
    for (int i = 0; i < 3; i++) {
        /* Just below a multiple of 2^40, so that addresses carry far. */
        card.arguments[i] = ((draw() << 2 | i) << 40) - draw() % 256 * HG_CORE_BEAT_BYTES;
        card.buffers[i] = allocate(bytes[i], 1);
        assert_true(hg_core_model_map(model, card.arguments[i], card.buffers[i], bytes[i]));
    }
    pack_activations(p, &card.layout, card.buffers[HG_CORE_ARG_ACTIVATIONS]);
    pack_weights(p, &card.layout, card.buffers[HG_CORE_ARG_WEIGHTS]);
    memcpy(&card.arguments[HG_CORE_ARG_LOW_LEVELS], p->levels, 8);
    memcpy(&card.arguments[HG_CORE_ARG_HIGH_LEVELS], p->levels + 8, 8);
    card.arguments[HG_CORE_ARG_ROWS] = p->rows, card.arguments[HG_CORE_ARG_COLUMNS] = p->columns;
    card.arguments[HG_CORE_ARG_DEPTH] = p->depth, card.arguments[HG_CORE_ARG_MODE] = p->mode;
    card.arguments[HG_CORE_ARG_BLOCK] = p->block;
    return card;
}

void problem_collect(problem *p, placed *card, hg_core_model *model) {
    for (int row = 0; row < p->rows; row++) {
        for (int n = 0; n < p->columns; n++) {
            const uint8_t *strip =
                card->buffers[HG_CORE_ARG_RESULTS] + n / HG_CORE_STRIP * card->layout.result_strip_bytes;
            memcpy(&p->results[row * p->columns + n], strip + (row * HG_CORE_STRIP + n % HG_CORE_STRIP) * 4, 4);
        }
    }
    for (int i = 0; i < 3; i++) hg_core_model_unmap(model, card->arguments[i]), free(card->buffers[i]);
}

void core_start(hg_core_model *model, const uint64_t arguments[HG_CORE_ARG_COUNT]) {
    for (int i = 0; i < HG_CORE_ARG_COUNT; i++) {
        for (uint32_t at = 0; at < hg_core_argument_bytes(i); at += 4)
            hg_core_model_write(model, hg_core_argument_offset(i) + at, (uint32_t)(arguments[i] >> 8 * at));
    }
    hg_core_model_write(model, HG_CORE_REG_GLOBAL_INTERRUPT, 1);
    hg_core_model_write(model, HG_CORE_REG_INTERRUPT_ENABLE, 1);
    hg_core_model_write(model, HG_CORE_REG_CONTROL, HG_CORE_START);
}

uint32_t core_wait(hg_core_model *model) {
    assert_true(hg_core_model_run(model, 3000000));
    assert_int_equal(hg_core_model_read(model, HG_CORE_REG_CONTROL), HG_CORE_DONE | HG_CORE_IDLE | HG_CORE_READY);
    hg_core_model_write(model, HG_CORE_REG_INTERRUPT_STATUS, 1);
    const uint32_t status = hg_core_model_read(model, HG_CORE_REG_STATUS);
    if (hg_core_model_violation(model)) fail_msg("%s", hg_core_model_violation(model));
    return status;
}

void problem_run(problem *p, hg_core_model *model) {
    placed card = problem_place(p, model);
    core_start(model, card.arguments);
    assert_int_equal(core_wait(model), 0);
    problem_collect(p, &card, model);
    problem_check(p);
}

static int32_t whole_sum(const problem *p, int row, int n, int first, int end) {
    int64_t sum = 0;
    for (int k = first; k < end && k < p->depth; k++) {
        const uint16_t code = p->weights[k * p->columns + n];
        const uint8_t byte = p->weight_scales[k / HG_CORE_BLOCK * p->columns + n];
        const int weight = hg_core_has_nibbles(p->mode) ? p->levels[code] : (int8_t)code;
        const int scale = p->mode == HG_CORE_W8 ? byte : p->mode == HG_CORE_W4 ? (int8_t)byte : 1;
        sum += (int8_t)p->activations[row * p->depth + k] * weight * scale;
    }
    return (int32_t)sum;
}

static float scaled_sum(const problem *p, int row, int n) {
    float total = 0;
    for (int k = 0; k < p->depth; k += p->block)
        total = fmaf((float)whole_sum(p, row, n, k, k + p->block), activation_scale(p, row, k), total);
    return total;
}

static int field_of(hg_core_build build, uint16_t bits) {
    return bits >> build.mantissa_bits & ((1 << build.exponent_bits) - 1);
}

static int power_of(hg_core_build build, uint16_t bits) { return (int)fmax(field_of(build, bits), 1) - bias_of(build); }

double float_value(hg_core_build build, uint16_t bits) {
    const int one = 1 << build.mantissa_bits, mantissa = bits % one, field = field_of(build, bits);
    const double sign = bits >> (build.exponent_bits + build.mantissa_bits) ? -1 : 1;
    if (field == (1 << build.exponent_bits) - 1) {
        if (build.has_infinity) return mantissa ? NAN : sign * INFINITY;
        if (mantissa == one - 1) return NAN;
    }
    return sign * ldexp(field ? one + mantissa : mantissa, power_of(build, bits) - build.mantissa_bits);
}

/* One trip down a column of the array, as docs/fpga-core.md describes it. */
static double pass_sum(const problem *p, int row, int n, int first) {
    const int fraction_bits = 29 - ilogb(p->build.size);
    double sum = 0, unit = 0;
    for (int k = first; k < first + p->build.size && k < p->depth; k++) {
        const uint16_t a = p->activations[row * p->depth + k], w = p->weights[k * p->columns + n];
        const double product = float_value(p->build, a) * float_value(p->build, w);
        if (product == 0) continue;
        unit = fmax(unit, ldexp(1, power_of(p->build, a) + power_of(p->build, w) - fraction_bits));
        sum = (floor(sum / unit) + floor(product / unit)) * unit;
    }
    int power;
    const float rounded = (float)frexp(sum, &power);
    return ldexp(rounded, power);
}

/* Rounding a sum of two 24-bit numbers to double first does not change what it rounds to in f32. */
static float float_sum(const problem *p, int row, int n) {
    float total = 0;
    for (int k = 0; k < p->depth; k += p->build.size) total = (float)(total + pass_sum(p, row, n, k));
    return total;
}

static uint32_t expected_bits(const problem *p, int row, int n) {
    if (p->mode == HG_CORE_INT8 || p->mode == HG_CORE_INT4) return (uint32_t)whole_sum(p, row, n, 0, p->depth);
    const float value = p->mode == HG_CORE_FLOAT ? float_sum(p, row, n) : scaled_sum(p, row, n);
    uint32_t bits = 0x7fc00000;
    if (!isnan(value)) memcpy(&bits, &value, sizeof bits);
    return bits;
}

void problem_check(const problem *p) {
    for (int row = 0; row < p->rows; row++) {
        for (int n = 0; n < p->columns; n++) {
            const uint32_t got = p->results[row * p->columns + n], wanted = expected_bits(p, row, n);
            if (got == wanted) continue;
            fail_msg("mode %d, %d x %d x %d, block %d: (%d, %d) is %08x, not %08x", p->mode, p->rows, p->columns,
                     p->depth, p->block, row, n, got, wanted);
        }
    }
}

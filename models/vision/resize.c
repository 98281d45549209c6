#include "models/vision/resize.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef float pixel_sum __attribute__((vector_size(16)));
typedef int32_t pixel_levels __attribute__((vector_size(16)));

/* The source pixels of one output pixel. */
typedef struct {
    int64_t first, count;
    const float *weights;
} taps;

static double sinc(double x) { return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x); }

static double reach_of(hg_filter filter) {
    return filter == HG_FILTER_BILINEAR ? 1 : filter == HG_FILTER_BICUBIC ? 2 : 3;
}

/* The cubic is Keys', with a = -0.5. */
static double weigh(hg_filter filter, double distance) {
    if (distance >= reach_of(filter)) return 0;
    if (filter == HG_FILTER_BILINEAR) return 1 - distance;
    if (filter == HG_FILTER_LANCZOS) return sinc(distance) * sinc(distance / 3);
    return distance < 1 ? (1.5 * distance - 2.5) * distance * distance + 1
                        : ((-0.5 * distance + 2.5) * distance - 4) * distance + 2;
}

static taps *plan_axis(hg_filter filter, int64_t source_size, hg_resized_axis axis, hg_arena *arena, hg_error *err) {
    double step = (double)source_size / (double)axis.size, spread = fmax(step, 1), reach = reach_of(filter) * spread;
    size_t most = 2 * (size_t)ceil(reach) + 1;
    taps *all = hg_arena_array(arena, axis.count, sizeof *all, err);
    float *weights = hg_arena_array(arena, axis.count, most * sizeof *weights, err);
    if (!all || !weights) return NULL;
    for (int64_t i = 0; i < axis.count; i++, weights += most) {
        double centre = ((double)(axis.first + i) + 0.5) * step, total = 0;
        int64_t first = hg_max((int64_t)floor(centre - reach + 0.5), 0);
        all[i] = (taps){first, hg_min((int64_t)floor(centre + reach + 0.5), source_size) - first, weights};
        for (int64_t tap = 0; tap < all[i].count; tap++)
            total += weights[tap] = (float)weigh(filter, fabs((double)(first + tap) + 0.5 - centre) / spread);
        for (int64_t tap = 0; tap < all[i].count; tap++) weights[tap] /= (float)total;
    }
    return all;
}

static pixel_levels round_to_levels(pixel_sum sum) {
    const pixel_levels levels = __builtin_convertvector(sum + 0.5f, pixel_levels);
    return ((levels & (levels > 0)) | (levels > UINT8_MAX)) & UINT8_MAX;
}

/* Its fourth lane is whatever byte follows. */
static pixel_sum load_pixel(const uint8_t *pixel) {
    typedef uint8_t bytes __attribute__((vector_size(16)));
    typedef uint16_t halves __attribute__((vector_size(16)));
    int32_t word;
    memcpy(&word, pixel, sizeof word);
    const halves wider = (halves)__builtin_shufflevector((bytes)(pixel_levels){word}, (bytes){0}, 0, 16, 1, 17, 2, 18,
                                                         3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    return __builtin_convertvector((pixel_levels)__builtin_shufflevector(wider, (halves){0}, 0, 8, 1, 9, 2, 10, 3, 11),
                                   pixel_sum);
}

static pixel_sum filter_across(const uint8_t *row, int64_t stride, const taps *column) {
    pixel_sum sum = {0};
    const uint8_t *pixel = row + column->first * stride;
    for (int64_t tap = 0; tap < column->count; tap++) sum += column->weights[tap] * load_pixel(pixel + tap * stride);
    return __builtin_convertvector(round_to_levels(sum), pixel_sum);
}

hg_status hg_picture_resize(const hg_picture *picture, hg_filter filter, hg_resized_axis columns, hg_resized_axis rows,
                            hg_arena *arena, uint8_t *out, hg_error *err) {
    const taps *across = plan_axis(filter, picture->width, columns, arena, err);
    const taps *down = plan_axis(filter, picture->height, rows, arena, err);
    pixel_sum *sums = hg_arena_array(arena, rows.count * columns.count, sizeof *sums, err);
    pixel_sum *line = hg_arena_array(arena, columns.count, sizeof *line, err);
    if (!across || !down || !sums || !line) return HG_NO_MEMORY;
    /* Each source row is narrowed once, and added to the output rows that it reaches. */
    for (int64_t y = down[0].first, open = 0; open < rows.count; y++) {
        for (int64_t x = 0; x < columns.count; x++)
            line[x] = filter_across(picture->top_left + y * picture->row_stride, picture->column_stride, &across[x]);
        for (int64_t row = open; row < rows.count && down[row].first <= y; row++) {
            float weight = down[row].weights[y - down[row].first];
            for (int64_t x = 0; x < columns.count; x++) sums[row * columns.count + x] += weight * line[x];
        }
        while (open < rows.count && down[open].first + down[open].count <= y + 1) open++;
    }
    for (int64_t at = 0, area = rows.count * columns.count; at < area; at++) {
        const pixel_levels levels = round_to_levels(sums[at]);
        for (int channel = 0; channel < HG_PICTURE_CHANNELS; channel++)
            out[channel * area + at] = (uint8_t)levels[channel];
    }
    return HG_OK;
}

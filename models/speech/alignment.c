/* When each token is spoken: dynamic time warping over the attention of the heads that follow the words. */
#include <math.h>

#include "models/speech/parts.h"

enum { MEDIAN_WIDTH = 7 };
enum { FROM_BOTH, FROM_ROW_ABOVE, FROM_FRAME_BEFORE };

/* Each row comes to sum to 1 over the audio, and then each frame to have mean 0 and deviation 1 over the rows. */
static void standardise(hg_attention_map map, float *head) {
    for (float *row = head; row < head + map.row_count * map.width; row += map.width) {
        double sum = 0;
        for (size_t frame = 0; frame < map.frame_count; frame++) sum += row[frame];
        for (size_t frame = 0; frame < map.frame_count; frame++) row[frame] = sum > 0 ? (float)(row[frame] / sum) : 0;
    }
    for (float *column = head; column < head + map.frame_count; column++) {
        double mean = 0, variance = 0;
        for (size_t row = 0; row < map.row_count; row++) mean += column[row * map.width] / (double)map.row_count;
        for (size_t row = 0; row < map.row_count; row++) {
            const double distance = column[row * map.width] - mean;
            variance += distance * distance / (double)map.row_count;
        }
        const double scale = variance > 0 ? 1 / sqrt(variance) : 0;
        for (size_t row = 0; row < map.row_count; row++)
            column[row * map.width] = (float)((column[row * map.width] - mean) * scale);
    }
}

/* The row is mirrored at its ends. */
static float median_at(const float *row, int64_t count, int64_t centre) {
    if (count <= MEDIAN_WIDTH / 2) return row[centre];
    float sorted[MEDIAN_WIDTH];
    for (int i = 0, to; i < MEDIAN_WIDTH; i++) {
        const int64_t at = centre + i - MEDIAN_WIDTH / 2;
        const float value = row[at < 0 ? -at : at >= count ? 2 * (count - 1) - at : at];
        for (to = i; to > 0 && sorted[to - 1] > value; to--) sorted[to] = sorted[to - 1];
        sorted[to] = value;
    }
    return sorted[MEDIAN_WIDTH / 2];
}

/* Turns `gains`, the best sums of paths to the row above, into those to this row. */
static void extend_paths(hg_attention_map map, size_t row, double *gains, uint8_t *moves) {
    double diagonal = gains[0];
    gains[0] = -INFINITY;
    for (size_t frame = 0; frame < map.frame_count; frame++) {
        const double above = gains[frame + 1], before = gains[frame];
        moves[frame] = diagonal > above && diagonal > before ? FROM_BOTH
                       : above > before                      ? FROM_ROW_ABOVE
                                                             : FROM_FRAME_BEFORE;
        gains[frame + 1] = fmax(diagonal, fmax(above, before));
        for (size_t head = 0; head < map.head_count; head++)
            gains[frame + 1] += median_at(map.weights + (head * map.row_count + row) * map.width,
                                          (int64_t)map.frame_count, (int64_t)frame);
        diagonal = above;
    }
}

hg_status hg_align_rows(hg_attention_map map, size_t first, size_t count, hg_arena *arena, const int32_t **out,
                        hg_error *err) {
    int32_t *starts = hg_arena_array(arena, count, sizeof *starts, err);
    double *gains = hg_arena_array(arena, map.frame_count + 1, sizeof *gains, err);
    uint8_t *moves = hg_arena_bytes(arena, count * map.frame_count, err);
    if (!starts || !gains || !moves) return HG_NO_MEMORY;
    for (size_t head = 0; head < map.head_count; head++)
        standardise(map, map.weights + head * map.row_count * map.width);
    for (size_t frame = 0; frame < map.frame_count; frame++) gains[frame + 1] = -INFINITY;
    for (size_t row = 0; row < count; row++) extend_paths(map, first + row, gains, moves + row * map.frame_count);
    for (size_t row = count - 1, frame = map.frame_count - 1; row > 0 && frame > 0;) {
        const uint8_t move = moves[row * map.frame_count + frame];
        if (move != FROM_FRAME_BEFORE) starts[row--] = (int32_t)frame;
        if (move != FROM_ROW_ABOVE) frame--;
    }
    *out = starts;
    return HG_OK;
}

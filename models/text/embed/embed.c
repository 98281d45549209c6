#include "models/text/embed/embed.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "models/text/embed/pooling.h"

static void pool(hg_pool_mode mode, const float *rows, size_t count, size_t width, float *restrict out) {
    memcpy(out, rows + (mode == HG_POOL_LAST ? count - 1 : 0) * width, width * sizeof *out);
    if (mode == HG_POOL_FIRST || mode == HG_POOL_LAST) return;
    float total = 1;
    for (size_t token = 1; token < count; token++) {
        const float *row = rows + token * width;
        float weight = mode == HG_POOL_WEIGHTED_MEAN ? (float)(token + 1) : 1;
        total += weight;
        if (mode == HG_POOL_MAX)
            for (size_t i = 0; i < width; i++) out[i] = row[i] > out[i] ? row[i] : out[i];
        else
            for (size_t i = 0; i < width; i++) out[i] += weight * row[i];
    }
    if (mode == HG_POOL_ROOT_MEAN) total = sqrtf(total);
    for (size_t i = 0; mode != HG_POOL_MAX && i < width; i++) out[i] /= total;
}

static double dot(const float *a, const float *b, size_t count) {
    enum { CHAINS = 4 };
    double sums[CHAINS] = {0};
    size_t at = 0;
    for (; at + CHAINS <= count; at += CHAINS)
        for (size_t i = 0; i < CHAINS; i++) sums[i] += (double)a[at + i] * b[at + i];
    for (; at < count; at++) sums[0] += (double)a[at] * b[at];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

void hg_embedding_normalise(float *vector, size_t width) {
    const double least_length = 1e-12; /* PyTorch's */
    double length = fmax(sqrt(dot(vector, vector, width)), least_length);
    for (size_t i = 0; i < width; i++) vector[i] = (float)(vector[i] / length);
}

/* `scratch` holds two of the widest vectors. */
static void finish_passage(const hg_pooling *pooling, const float *rows, size_t count, float *scratch, float *out) {
    float *vector = scratch, *spare = scratch + pooling->widest;
    size_t width = 0;
    for (size_t i = 0; i < pooling->mode_count; i++, width += pooling->row_width)
        pool(pooling->modes[i], rows, count, pooling->row_width, vector + width);
    for (const hg_pooling_stage *stage = pooling->stages; stage < pooling->stages + pooling->stage_count; stage++) {
        if (!stage->weights) {
            hg_embedding_normalise(vector, width);
            continue;
        }
        for (size_t i = 0; i < stage->width; i++) {
            double sum = dot(stage->weights + i * width, vector, width) + (stage->bias ? stage->bias[i] : 0);
            spare[i] = (float)(stage->has_tanh ? tanh(sum) : sum);
        }
        memcpy(vector, spare, (width = stage->width) * sizeof *vector);
    }
    memcpy(out, vector, width * sizeof *out);
}

hg_status hg_embed(hg_forward *forward, const hg_pooling *pooling, const hg_passage *passages, size_t count,
                   hg_forward_result *result, hg_error *err) {
    *result = (hg_forward_result){0};
    hg_piece *pieces = calloc(1, count * sizeof *pieces + 2 * pooling->widest * sizeof(float));
    if (!pieces) return hg_fail(err, HG_NO_MEMORY, "no memory for %zu texts", count);
    for (size_t i = 0; i < count; i++)
        pieces[i] = (hg_piece){passages[i].tokens, passages[i].type_ids, (int32_t)passages[i].count,
                               .wanted_count = pooling->is_classifier ? 1 : (int32_t)passages[i].count};
    hg_status status = hg_forward_run(forward, pieces, count, result, err);
    uint64_t start_ns = hg_now_ns();
    const float *rows = result->rows;
    for (size_t i = 0; status == HG_OK && i < count; i++) {
        finish_passage(pooling, rows, pieces[i].wanted_count, (float *)(pieces + count), passages[i].out);
        rows += pieces[i].wanted_count * pooling->row_width;
    }
    result->busy_ns[0] += hg_now_ns() - start_ns;
    free(pieces);
    return status;
}

#include "policy/error/measures.h"

#include <math.h>

#include "models/text/generate/logits.h"

/* A token is likely from one part in LIKELY_PARTS. */
enum { LIKELY_PARTS = 512, DRAWS = 256 };

static double or_infinity(double error) { return isnan(error) ? INFINITY : fmax(error, 0); }

/* One class's part of a KL divergence, from its two log-probabilities. The added q - p sum to nothing over all classes,
 * and leave each part at or above zero, so that rounding in the totals does not swamp a small divergence. */
static double divergence_part(double log_p, double log_q) {
    return (log_p == -INFINITY ? 0 : exp(log_p) * (log_p - log_q - 1)) + exp(log_q);
}

static double log_add(double a, double b) {
    if (a == -INFINITY) return b;
    return (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}

/* `width` elements of a tensor. */
typedef struct {
    const hg_tensor *tensor;
    int64_t first, width;
    bool is_probabilities;
} row;

static double logit_at(const row *scores, int64_t index) {
    const double least_probability = 1e-30; /* below it, one that underflows to zero is no different */
    const double value = hg_tensor_value(scores->tensor, scores->first + index);
    return scores->is_probabilities ? log(value + least_probability) : value;
}

static double row_divergence(const row *exact, const row *other) {
    /* A reranker is sure of most pairs, and its true divergence on those hides an error that would reorder them. */
    if (exact->width == 1) return pow(logit_at(other, 0) - logit_at(exact, 0), 2) / 8;
    const int64_t classes = exact->width;
    double exact_total = -INFINITY, other_total = -INFINITY, sum = 0;
    for (int64_t i = 0; i < classes; i++) {
        exact_total = log_add(exact_total, logit_at(exact, i));
        other_total = log_add(other_total, logit_at(other, i));
    }
    for (int64_t i = 0; i < classes; i++)
        sum += divergence_part(logit_at(exact, i) - exact_total, logit_at(other, i) - other_total);
    return sum;
}

static double row_cosine_distance(const row *exact, const row *other) {
    double product = 0, exact_square = 0, other_square = 0;
    for (int64_t i = exact->first; i < exact->first + exact->width; i++) {
        const double a = hg_tensor_value(exact->tensor, i), b = hg_tensor_value(other->tensor, i);
        product += a * b;
        exact_square += a * a;
        other_square += b * b;
    }
    if (product == 0) return exact_square + other_square > 0;
    return 1 - product / sqrt(exact_square * other_square);
}

static double relative_distance(const hg_tensor *exact, const hg_tensor *other, int64_t count) {
    double difference = 0, size = 0, differing = 0;
    for (int64_t i = 0; i < count; i++) {
        const double a = hg_tensor_value(exact, i), b = hg_tensor_value(other, i);
        if (isfinite(a)) size += a * a;
        if (a == b) continue;
        difference += (a - b) * (a - b);
        differing++;
    }
    if (!hg_type_is_float(exact->type)) return differing / (double)count;
    return differing > 0 ? sqrt(difference / size) : 0;
}

double hg_measure_tensors(hg_measure measure, bool are_probabilities, const hg_tensor *exact, const hg_tensor *other) {
    if (!hg_shape_equal(&exact->shape, &other->shape)) return INFINITY;
    const int64_t count = hg_shape_elements(&exact->shape);
    if (!count) return 0;
    if (measure == HG_MEASURE_L2 || !hg_type_is_float(exact->type))
        return or_infinity(relative_distance(exact, other, count));
    const int64_t width = exact->shape.rank ? exact->shape.dims[exact->shape.rank - 1] : 1;
    double sum = 0;
    for (int64_t first = 0; first < count; first += width) {
        const row a = {exact, first, width, are_probabilities}, b = {other, first, width, are_probabilities};
        sum += measure == HG_MEASURE_KL ? row_divergence(&a, &b) : row_cosine_distance(&a, &b);
    }
    return or_infinity(sum * (double)width / (double)count);
}

/* Takes the likely tokens out of the row, and leaves the rest's weights in `spare`. `weight_sum` is theirs. */
static hg_score_row weigh(const hg_kept_logit *likely, size_t likely_count, float *logits, size_t count, float *spare,
                          double *weight_sum) {
    double log_likely = -INFINITY;
    for (size_t i = 0; i < likely_count; i++) {
        log_likely = log_add(log_likely, logits[likely[i].id]);
        logits[likely[i].id] = -INFINITY;
    }
    const float largest = hg_logits_largest(logits, count);
    *weight_sum = isfinite(largest) ? hg_logits_weigh(logits, count, largest, 1, spare) : 0;
    const double log_rest = isfinite(largest) ? largest + log(*weight_sum) : largest;
    return (hg_score_row){likely_count, .log_total = log_add(log_likely, log_rest), .log_rest = log_rest};
}

hg_status hg_score_row_keep(float *logits, size_t count, float *spare, hg_arena *arena, hg_score_row *out,
                            hg_error *err) {
    const float largest = hg_logits_largest(logits, count);
    if (!isfinite(largest)) return hg_fail(err, HG_INVALID, "the model's f32 answer to it is not a number");
    const double least_weight = hg_logits_weigh(logits, count, largest, 1, spare) / LIKELY_PARTS;
    hg_kept_logit kept[LIKELY_PARTS + DRAWS] = {0};
    size_t used = 0;
    for (size_t id = 0; id < count && used < LIKELY_PARTS; id++)
        if (spare[id] >= least_weight) kept[used++] = (hg_kept_logit){(int32_t)id, logits[id]};
    double weight_sum, passed = 0;
    *out = weigh(kept, used, logits, count, spare, &weight_sum);
    /* Evenly spaced draws vary less than random ones. */
    for (size_t id = 0; weight_sum > 0 && id < count; id++) {
        for (passed += spare[id]; out->drawn_count < DRAWS; out->drawn_count++) {
            if (passed * DRAWS < ((double)out->drawn_count + 0.5) * weight_sum) break;
            kept[used++] = (hg_kept_logit){(int32_t)id, logits[id]};
        }
    }
    hg_kept_logit *copy = hg_arena_bytes(arena, used * sizeof *kept, err);
    if (!copy) return HG_NO_MEMORY;
    out->kept = memcpy(copy, kept, used * sizeof *kept);
    return HG_OK;
}

/* The divergence between the two rows' distributions over the unlikely tokens alone: the log of the mean factor
 * by which their weights have grown, less the mean log. Taking both from the draws cancels most of their noise, but
 * misses a token that was not drawn and has become likely. That shows in `log_growth`, which is of all the rest. */
static double divergence_within_rest(const hg_score_row *exact, const float *logits, double log_growth) {
    const double standard_errors = 4;
    if (!exact->drawn_count) return 0;
    const hg_kept_logit *draws = exact->kept + exact->likely_count;
    const double count = (double)exact->drawn_count;
    double mean = 0, sum = 0;
    for (size_t i = 0; i < exact->drawn_count; i++) mean += ((double)logits[draws[i].id] - draws[i].logit) / count;
    for (size_t i = 0; i < exact->drawn_count; i++) sum += expm1((double)logits[draws[i].id] - draws[i].logit - mean);
    const double drawn = log1p(sum / count);
    const double least = log_growth - mean - standard_errors * sqrt(2 * fabs(drawn) / count) - 1e-5;
    return least > drawn ? least : drawn;
}

double hg_score_row_divergence(const hg_score_row *exact, float *logits, size_t count, float *spare) {
    float likely[LIKELY_PARTS];
    for (size_t i = 0; i < exact->likely_count; i++) likely[i] = logits[exact->kept[i].id];
    double weight_sum;
    const hg_score_row other = weigh(exact->kept, exact->likely_count, logits, count, spare, &weight_sum);
    const double log_rest = exact->log_rest - exact->log_total;
    double sum = divergence_part(log_rest, other.log_rest - other.log_total) +
                 exp(log_rest) * divergence_within_rest(exact, logits, other.log_rest - exact->log_rest);
    for (size_t i = 0; i < exact->likely_count; i++)
        sum += divergence_part(exact->kept[i].logit - exact->log_total, likely[i] - other.log_total);
    return or_infinity(sum);
}

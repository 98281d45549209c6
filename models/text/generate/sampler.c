/* Top-k, top-p and min-p each come down to a least weight, which is found without sorting. Tokens that tie with the
 * last one kept are kept too. */
#include "models/text/generate/sampler.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/mix.h"

/* A weight is at most 1, so it has 30 bits, which order it as an integer. */
enum { WEIGHT_BITS = 30, DIGIT_BITS = 10, DIGITS = 1 << DIGIT_BITS, BLOCK = 64 };

hg_status hg_sampler_init(hg_sampler *sampler, size_t count, hg_arena *arena, hg_error *err) {
    *sampler = (hg_sampler){count, hg_arena_array(arena, count, sizeof(float), err),
                            hg_arena_array(arena, count, sizeof(float), err),
                            hg_arena_array(arena, count, sizeof(uint32_t), err)};
    return sampler->weights && sampler->candidates && sampler->uses ? HG_OK : HG_NO_MEMORY;
}

void hg_sampler_adjust(hg_sampler *sampler, const hg_sampling *sampling, const int32_t *tokens, size_t prompt_count,
                       size_t token_count, float *logits) {
    for (size_t i = 0; i < sampling->bias_count; i++) logits[sampling->biases[i].id] += sampling->biases[i].value;
    float repetition = sampling->repetition_penalty;
    if (repetition == 1 && sampling->frequency_penalty == 0 && sampling->presence_penalty == 0) return;
    /* The lowest bit says that a token is there at all, and the others count how often it was generated. */
    uint32_t *uses = sampler->uses;
    for (size_t i = 0; i < token_count; i++)
        if ((size_t)tokens[i] < sampler->count) uses[tokens[i]] = (uses[tokens[i]] | 1) + 2 * (i >= prompt_count);
    for (const int32_t *id = tokens; id < tokens + token_count; id++) {
        if ((size_t)*id >= sampler->count || !uses[*id]) continue;
        float logit = logits[*id] < 0 ? logits[*id] * repetition : fminf(logits[*id] / repetition, FLT_MAX);
        uint32_t generated = uses[*id] >> 1;
        if (generated) logit -= sampling->frequency_penalty * (float)generated + sampling->presence_penalty;
        logits[*id] = logit;
        uses[*id] = 0;
    }
}

static unsigned digit_of(float weight, int shift) {
    uint32_t bits;
    memcpy(&bits, &weight, sizeof bits);
    return bits >> shift & (DIGITS - 1);
}

/* The weight at which, going down from the largest, their sum or their number reaches `wanted`. Spoils `weights`. */
static float find_floor(float *weights, size_t count, double wanted, bool sums_weights) {
    for (int shift = WEIGHT_BITS - DIGIT_BITS; shift >= 0 && count > 1; shift -= DIGIT_BITS) {
        double bins[DIGITS] = {0};
        unsigned lowest = DIGITS, digit = DIGITS - 1;
        for (size_t i = 0; i < count; i++) {
            bins[digit_of(weights[i], shift)] += sums_weights ? weights[i] : 1;
            lowest = hg_min(lowest, digit_of(weights[i], shift));
        }
        for (; digit > lowest && (bins[digit] == 0 || bins[digit] < wanted); digit--) wanted -= bins[digit];
        size_t kept = 0;
        for (size_t i = 0; i < count; i++)
            if (digit_of(weights[i], shift) == digit) weights[kept++] = weights[i];
        count = kept;
    }
    return weights[0];
}

/* Lists the weights from `floor` up, and gives their sum. */
static double list_candidates(hg_sampler *sampler, float floor, size_t *count) {
    double sum = 0;
    *count = 0;
    for (size_t at = 0; (at = hg_logits_find(sampler->weights, at, sampler->count, floor)) < sampler->count; at++)
        sum += sampler->candidates[(*count)++] = sampler->weights[at];
    return sum;
}

/* The k-th largest weight is no less than the k-th largest of the blocks' largest. */
static float top_k_floor(hg_sampler *sampler, size_t k) {
    size_t count = sampler->count / BLOCK;
    float bound = 0;
    if (k <= count) {
        for (size_t i = 0; i < count; i++)
            sampler->candidates[i] = hg_logits_largest(sampler->weights + i * BLOCK, BLOCK);
        bound = find_floor(sampler->candidates, count, (double)k, false);
    }
    list_candidates(sampler, fmaxf(bound, FLT_TRUE_MIN), &count);
    return find_floor(sampler->candidates, count, (double)k, false);
}

/* All weights under the bound together come to less than what top-p leaves out. */
static float top_p_floor(hg_sampler *sampler, float top_p, float floor, double total) {
    size_t count;
    float bound = (float)((1 - top_p) * total / (double)sampler->count / 2);
    list_candidates(sampler, fmaxf(floor, bound), &count);
    return find_floor(sampler->candidates, count, top_p * total, true);
}

static double uniform(uint64_t seed, size_t place) {
    return (double)(hg_mix_bits(hg_mix_bits(seed) + (place + 1) * HG_MIX_STEP) >> 11) * 0x1p-53;
}

int32_t hg_sampler_draw(hg_sampler *sampler, const hg_sampling *sampling, size_t place, const float *logits) {
    size_t count = sampler->count, kept;
    float largest = hg_logits_largest(logits, count), factor = 1 / sampling->temperature;
    if (!(largest > -INFINITY)) return -1;
    if (isinf(factor) || isinf(largest)) return (int32_t)hg_logits_find(logits, 0, count, largest);

    double total = hg_logits_weigh(logits, count, largest, factor, sampler->weights);
    float floor = FLT_TRUE_MIN;
    if (sampling->top_k > 0 && (size_t)sampling->top_k < count) {
        floor = top_k_floor(sampler, sampling->top_k);
        total = list_candidates(sampler, floor, &kept);
    }
    if (sampling->top_p < 1) floor = top_p_floor(sampler, sampling->top_p, floor, total);
    floor = fmaxf(floor, fminf(sampling->min_p, 1));
    if (floor > FLT_TRUE_MIN) total = list_candidates(sampler, floor, &kept);

    double left = uniform(sampling->seed, place) * total;
    size_t drawn = 0;
    for (size_t at = 0; left >= 0 && (at = hg_logits_find(sampler->weights, at, count, floor)) < count; at++)
        left -= sampler->weights[drawn = at];
    return (int32_t)drawn;
}

void hg_sampler_score(hg_sampler *sampler, const float *logits, hg_token_event *event,
                      hg_token_value top[HG_MAX_TOP_LOGPROBS]) {
    float largest = hg_logits_largest(logits, sampler->count);
    float log_total = (float)log(hg_logits_weigh(logits, sampler->count, largest, 1, sampler->weights));
    float logit = (size_t)event->id < sampler->count ? logits[event->id] : -INFINITY;
    event->logprob = fmaxf(logit - largest - log_total, HG_LEAST_LOGPROB);
    event->top_count = (int)hg_min(event->top_count, (int64_t)sampler->count);
    event->top = top;
    hg_logits_top(logits, sampler->count, event->top_count, top);
    for (int i = 0; i < event->top_count; i++)
        top[i].value = fmaxf(top[i].value - largest - log_total, HG_LEAST_LOGPROB);
}

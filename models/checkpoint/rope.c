/* Frequencies are worked out in f32, in the order that transformers uses: at a late position, their last bit shows. */
#include "models/checkpoint/rope.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MAX_DEPTH = 1024 };

typedef struct {
    hg_builder *b;
    const char *object; /* that holds the options */
    char key[80];
    double base, scale;
    int64_t pairs, max_positions;
    float periods[MAX_DEPTH / 2]; /* unstretched, in positions to a radian */
    float frequencies[MAX_DEPTH / 2];
} stretch;

static const char *key(stretch *s, const char *name) {
    snprintf(s->key, sizeof s->key, "%s.%s", s->object, name);
    return s->key;
}

static double option(stretch *s, const char *name, double fallback) {
    return hg_config_real(s->b, key(s, name), fallback);
}

static int64_t trained_positions(stretch *s, int64_t fallback) {
    return hg_config_size(s->b, key(s, "original_max_position_embeddings"), fallback);
}

static void stretch_linear(stretch *s) {
    float factor = (float)option(s, "factor", HG_REQUIRED);
    for (int64_t i = 0; i < s->pairs; i++) s->frequencies[i] /= factor;
}

/* Long waves are stretched, short ones are not, and those between are blended. */
static void stretch_llama3(stretch *s) {
    float factor = (float)option(s, "factor", HG_REQUIRED), trained = (float)trained_positions(s, HG_REQUIRED);
    float low = (float)option(s, "low_freq_factor", HG_REQUIRED),
          high = (float)option(s, "high_freq_factor", HG_REQUIRED);
    for (float *frequency = s->frequencies; frequency < s->frequencies + s->pairs; frequency++) {
        float turns = 1 / (1 / *frequency * (float)(2 * M_PI)) * trained;
        float kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
        *frequency = (1 - kept) * *frequency / factor + kept * *frequency;
    }
}

static double yarn_scale(double factor, double weight) { return factor > 1 ? 0.1 * weight * log(factor) + 1 : 1; }

/* Which pair turns so many times over the trained context. */
static double yarn_pair(stretch *s, int64_t trained, const char *name, double fallback) {
    double turns = option(s, name, 0);
    return (double)s->pairs * log((double)trained / ((turns != 0 ? turns : fallback) * 2 * M_PI)) / log(s->base);
}

static void stretch_yarn(stretch *s) {
    int64_t stated = trained_positions(s, 0), trained = stated ? stated : s->max_positions;
    double factor = option(s, "factor", stated ? (double)s->max_positions / (double)stated : HG_REQUIRED);
    double weight = option(s, "mscale", 0), all_weight = option(s, "mscale_all_dim", 0);
    bool is_weighted = weight != 0 && all_weight != 0;
    s->scale =
        option(s, "attention_factor",
               is_weighted ? yarn_scale(factor, weight) / yarn_scale(factor, all_weight) : yarn_scale(factor, 1));
    double first = yarn_pair(s, trained, "beta_fast", 32), last = yarn_pair(s, trained, "beta_slow", 1);
    bool truncates = hg_config_flag(s->b, key(s, "truncate"), true);
    first = fmax(truncates ? floor(first) : first, 0);
    last = fmin(truncates ? ceil(last) : last, 2 * (double)s->pairs - 1);
    float span = (float)(first == last ? 0.001 : last - first);
    for (int64_t i = 0; i < s->pairs; i++) {
        float kept = 1 - fminf(fmaxf(((float)i - (float)first) / span, 0), 1);
        s->frequencies[i] = 1 / ((float)factor * s->periods[i]) * (1 - kept) + s->frequencies[i] * kept;
    }
    /* Qwen's own advice is to add the scaling and leave max_position_embeddings as it was. */
    s->max_positions = hg_max(s->max_positions, (int64_t)fmin(factor * (double)stated, HG_MAX_CONFIG_SIZE));
}

/* Past the trained context, long_factor would replace short_factor for the earlier tokens too. So it ends there. */
static void stretch_longrope(stretch *s) {
    int64_t stated = hg_config_size(s->b, "original_max_position_embeddings", 0);
    int64_t trained = stated ? stated : trained_positions(s, s->max_positions);
    double factor = (double)s->max_positions / (double)trained;
    if (!stated) factor = option(s, "factor", factor);
    s->scale = option(s, "attention_factor", factor > 1 ? sqrt(1 + log(factor) / log((double)trained)) : 1);
    const json_t *factors = hg_config_find(s->b, key(s, "short_factor"));
    if (json_array_size(factors) != (size_t)s->pairs)
        hg_build_fail(s->b, HG_INVALID, "config.json: %s should list %" PRId64 " numbers", s->key, s->pairs);
    for (int64_t i = 0; i < s->pairs; i++)
        s->frequencies[i] = 1 / ((float)json_number_value(json_array_get(factors, i)) * s->periods[i]);
    s->max_positions = hg_min(s->max_positions, trained);
}

static void apply_stretch(stretch *s) {
    /* "dynamic" changes nothing up to max_position_embeddings, and past it would change the earlier tokens too. */
    static const struct {
        const char *name;
        void (*apply)(stretch *);
    } kinds[] = {{"default", NULL},          {"dynamic", NULL},      {"linear", stretch_linear},
                 {"llama3", stretch_llama3}, {"yarn", stretch_yarn}, {"longrope", stretch_longrope}};
    const char *name = hg_config_text(s->b, key(s, "rope_type"), NULL);
    if (!name) name = hg_config_text(s->b, key(s, "type"), "default");
    for (size_t i = 0; i < HG_COUNT(kinds); i++) {
        if (strcmp(name, kinds[i].name) != 0) continue;
        if (kinds[i].apply) kinds[i].apply(s);
        return;
    }
    hg_config_refuse(s->b, s->key);
}

static void refuse_other_forms(stretch *s) {
    const json_t *options = hg_config_find(s->b, s->object);
    if (options && !json_is_object(options)) hg_config_refuse(s->b, s->object);
    static const char *const others[] = {"full_attention", "sliding_attention", "mrope_section", "alpha"};
    for (size_t i = 0; i < HG_COUNT(others); i++)
        if (hg_config_find(s->b, key(s, others[i]))) hg_config_refuse(s->b, s->key);
    if (option(s, "partial_rotary_factor", 1) != 1) hg_config_refuse(s->b, s->key);
    if (hg_config_real(s->b, "partial_rotary_factor", 1) != 1) hg_config_refuse(s->b, "partial_rotary_factor");
}

hg_rope hg_build_rope(hg_builder *b, int64_t depth, int64_t max_positions) {
    if (depth % 2 != 0 || depth > MAX_DEPTH) {
        hg_build_fail(b, HG_UNSUPPORTED,
                      "config.json: a head has %" PRId64 " channels; it must be even, and at most %d", depth,
                      MAX_DEPTH);
        depth = 0;
    }
    const char *object = hg_config_find(b, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    stretch s = {b, object, .scale = 1, .pairs = depth / 2, .max_positions = max_positions};
    refuse_other_forms(&s);
    double base = hg_config_real(b, "rope_parameters.rope_theta", hg_config_real(b, "rope_theta", 10000));
    s.base = option(&s, "rope_theta", base);
    for (int64_t i = 0; i < s.pairs; i++) {
        s.periods[i] = (float)pow((double)(float)s.base, (double)((float)i / (float)s.pairs));
        s.frequencies[i] = 1 / s.periods[i];
    }
    apply_stretch(&s);
    bool is_finite = isfinite((float)s.scale);
    for (int64_t i = 0; i < s.pairs; i++) is_finite &= isfinite(s.frequencies[i]);
    if (!is_finite) hg_build_fail(b, HG_INVALID, "config.json: rope_theta and %s give no finite frequencies", object);
    hg_value_id frequencies = hg_build_constant(b, (hg_tensor){HG_F32, {1, {s.pairs}}, s.frequencies});
    return (hg_rope){frequencies, (float)s.scale, s.max_positions};
}

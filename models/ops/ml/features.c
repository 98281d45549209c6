/* Features that are looked up in a node's own lists: labels, and counts of n-grams. */
#include "base/mix.h"
#include "models/ops/compose.h"
#include "models/ops/gather.h"
#include "models/ops/op.h"
#include "models/ops/selection/ranking.h"

enum { SEARCH_COST = 100 };

/* Whichever of three attributes is there, in the order of a tensor, integers and floats. Otherwise `data` is NULL. */
static hg_tensor read_numbers(const hg_node *node, const char *tensor, const char *integers, const char *floats) {
    const hg_attribute *a = hg_node_attribute(node, tensor);
    if (a) return a->tensor->tensor;
    a = hg_node_attribute(node, integers);
    if (a) return (hg_tensor){HG_I64, {1, {(int64_t)a->count}}, (void *)a->ints};
    a = hg_node_attribute(node, floats);
    return (hg_tensor){HG_F32, {1, {a ? (int64_t)a->count : 0}}, a ? (void *)a->floats : NULL};
}

/* An element that is no key gets the count of keys. */
static hg_status find_keys(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    const int64_t count = step->host.parameters[0];
    const hg_ranked *keys = step->in[1].data;
    for (int64_t i = range->first; i < range->end; i++) {
        const uint64_t key = hg_element_key(&step->in[0], i);
        const int64_t at = hg_ranked_search(keys, count, key);
        ((int64_t *)step->out.data)[i] = at < count && keys[at].key == key ? keys[at].index : count;
    }
    return HG_OK;
}

/* The values, and then the default. */
static hg_status read_labels(hg_lowering *at, int64_t count, hg_view *out) {
    const hg_tensor values = read_numbers(at->node, "values_tensor", "values_int64s", "values_floats");
    if (hg_shape_elements(&values.shape) != count)
        return hg_fail(at->err, HG_INVALID, "there are %" PRId64 " keys, and not as many values", count);
    const bool is_real = hg_type_is_float(values.type);
    const hg_tensor given =
        read_numbers(at->node, "default_tensor", is_real ? "" : "default_int64", is_real ? "default_float" : "");
    HG_TRY(hg_new_known(at, values.type, &(hg_shape){1, {count + 1}}, out));
    const hg_operand to = {.data = out->buffer->data, .type = values.type},
                     from = {.data = given.data, .type = given.type};
    const bool is_given = hg_shape_elements(&given.shape) > 0;
    if (values.data) memcpy(to.data, values.data, hg_tensor_bytes(&values));
    if (is_real)
        hg_reference_set_real(&to, count, is_given ? hg_reference_real(&from, 0) : -0.0);
    else
        hg_reference_set_integer(&to, count, is_given ? hg_reference_integer(&from, 0) : -1);
    return HG_OK;
}

static hg_status lower_label_encoder(hg_lowering *at) {
    const hg_view *x = &at->in[0];
    const hg_tensor keys = read_numbers(at->node, "keys_tensor", "keys_int64s", "keys_floats");
    const int64_t count = hg_shape_elements(&keys.shape);
    if (keys.type != hg_view_type(x))
        return hg_fail(at->err, HG_INVALID, "input 0 is %s, but the keys are %s", hg_type_name(hg_view_type(x)),
                       hg_type_name(keys.type));
    hg_host_call call = {find_keys, &count, sizeof count, hg_view_elements(x), SEARCH_COST, .in = {*x}};
    hg_view labels, indices;
    HG_TRY(read_labels(at, count, &labels));
    HG_TRY(hg_new_table(at, 2 * count, sizeof(hg_ranked), &call.in[1]));
    hg_ranked *sorted = call.in[1].buffer->data;
    /* Backwards, so that of equal keys the last is found. */
    for (int64_t i = 0; i < count; i++)
        sorted[count - 1 - i] = (hg_ranked){hg_element_key(&(hg_operand){.data = keys.data, .type = keys.type}, i), i};
    hg_ranked_sort(sorted, count, NULL);
    HG_TRY(hg_emit_host(at, &call, HG_I64, &x->shape, &indices));
    at->kept_rows = 1;
    return hg_emit_gather(at, &labels, 0, &indices, &at->out[0]);
}

enum { TOKENS, HASHES, GRAMS, POOL };
enum { TF, IDF, TFIDF };
/* A row's work is its length times these two. */
enum { LONGEST_GRAM = 64, MOST_SKIPPED = 64 };

typedef struct {
    int64_t start, length, column;
    float weight;
} gram;

typedef struct {
    int64_t tokens, columns, grams, shortest, longest, skips;
    int mode;
} vectorizer;

static uint64_t extend_hash(uint64_t hash, int64_t token) { return hg_mix_bits(hash + HG_MIX_STEP + (uint64_t)token); }

static const gram *find_gram(const hg_step *step, int64_t count, uint64_t hash, const int64_t *tokens, int64_t length) {
    const hg_ranked *hashes = step->in[HASHES].data;
    for (int64_t at = hg_ranked_search(hashes, count, hash); at < count && hashes[at].key == hash; at++) {
        const gram *g = (const gram *)step->in[GRAMS].data + hashes[at].index;
        const int64_t *items = (const int64_t *)step->in[POOL].data + g->start;
        if (g->length == length && memcmp(items, tokens, length * sizeof *items) == 0) return g;
    }
    return NULL;
}

/* Those that start at one token, with one stride. A single token counts for the first stride alone. */
static void count_grams(const hg_step *step, const vectorizer *v, const int64_t *first, int64_t left, int64_t stride,
                        float *out) {
    int64_t tokens[LONGEST_GRAM];
    uint64_t hash = 0;
    for (int64_t length = 1, at = 0; length <= v->longest && at < left; length++, at += stride) {
        tokens[length - 1] = first[at];
        hash = extend_hash(hash, first[at]);
        if (length < v->shortest || (length == 1 && stride > 1)) continue;
        const gram *g = find_gram(step, v->grams, hash, tokens, length);
        if (g) out[g->column] = g->weight + (v->mode == IDF ? 0 : out[g->column]);
    }
}

static int64_t token_cost(const vectorizer *v) { return SEARCH_COST * v->longest * (v->skips + 1); }

static hg_status vectorize_rows(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    vectorizer v;
    memcpy(&v, step->host.parameters, sizeof v);
    for (int64_t row = range->first; row < range->end; row++) {
        float *out = memset((float *)step->out.data + row * v.columns, 0, v.columns * sizeof *out);
        for (int64_t i = 0; i < v.tokens && hg_pulse_spend(range->pulse, token_cost(&v)); i++)
            for (int64_t stride = 1; stride <= v.skips + 1; stride++)
                count_grams(step, &v, (const int64_t *)step->in[TOKENS].data + row * v.tokens + i, v.tokens - i, stride,
                            out);
    }
    return HG_OK;
}

static hg_attribute list_of(const hg_node *node, const char *name) {
    static const int64_t no_ints[1];
    static const float no_floats[1];
    const hg_attribute *list = hg_node_attribute(node, name);
    return list ? *list : (hg_attribute){.ints = no_ints, .floats = no_floats};
}

static hg_status read_grams(hg_lowering *at, vectorizer *v, hg_view *tables) {
    const hg_attribute pool = list_of(at->node, "pool_int64s"), starts = list_of(at->node, "ngram_counts");
    const hg_attribute columns = list_of(at->node, "ngram_indexes"), weights = list_of(at->node, "weights");
    HG_TRY(hg_new_vector(at, HG_I64, pool.ints, pool.count, &tables[POOL]));
    HG_TRY(hg_new_table(at, 2 * columns.count, sizeof(hg_ranked), &tables[HASHES]));
    HG_TRY(hg_new_table(at, columns.count, sizeof(gram), &tables[GRAMS]));
    hg_ranked *hashes = tables[HASHES].buffer->data;
    for (int64_t length = 1; length <= (int64_t)starts.count; length++) {
        const int64_t first = starts.ints[length - 1];
        const int64_t end = length < (int64_t)starts.count ? starts.ints[length] : (int64_t)pool.count;
        if (first < 0 || end < first || end > (int64_t)pool.count || (end - first) % length != 0 ||
            (end - first) / length > (int64_t)columns.count - v->grams)
            return hg_fail(at->err, HG_INVALID, "ngram_counts does not fit the pool and ngram_indexes");
        for (int64_t start = first; start < end; start += length, v->grams++) {
            const int64_t column = columns.ints[v->grams];
            if (column < 0 || column > INT32_MAX)
                return hg_fail(at->err, HG_INVALID, "ngram_indexes holds %" PRId64, column);
            const float weight = v->mode != TF && v->grams < (int64_t)weights.count ? weights.floats[v->grams] : 1;
            ((gram *)tables[GRAMS].buffer->data)[v->grams] = (gram){start, length, column, weight};
            hg_ranked *hashed = &hashes[v->grams];
            for (int64_t i = 0; i < length; i++) hashed->key = extend_hash(hashed->key, pool.ints[start + i]);
            hashed->index = v->grams;
            v->columns = hg_max(v->columns, column + 1);
        }
    }
    hg_ranked_sort(hashes, v->grams, NULL);
    return HG_OK;
}

static hg_status lower_vectorizer(hg_lowering *at) {
    static const char *const modes[] = {"TF", "IDF", "TFIDF", NULL};
    hg_shape shape = at->in[TOKENS].shape;
    HG_TRY(hg_check_rank(at, TOKENS, 1, 2));
    vectorizer v = {.tokens = shape.dims[shape.rank - 1],
                    .shortest = hg_node_int(at->node, "min_gram_length", 1),
                    .longest = hg_node_int(at->node, "max_gram_length", 1),
                    .skips = hg_node_int(at->node, "max_skip_count", 0)};
    if (v.longest < 1 || v.longest > LONGEST_GRAM || v.skips < 0 || v.skips > MOST_SKIPPED)
        return hg_fail(at->err, HG_UNSUPPORTED, "max_gram_length should be 1 to %d, and max_skip_count 0 to %d",
                       LONGEST_GRAM, MOST_SKIPPED);
    HG_TRY(hg_read_choice(at, "mode", modes, TF, &v.mode));
    hg_host_call call = {
        vectorize_rows,     &v, sizeof v, shape.rank == 2 ? shape.dims[0] : 1, .unit_cost = v.tokens * token_cost(&v),
        .takes_pulse = true};
    HG_TRY(hg_emit_indices(at, TOKENS, &call.in[TOKENS]));
    HG_TRY(read_grams(at, &v, call.in));
    shape.dims[shape.rank - 1] = v.columns;
    at->kept_rows = shape.rank == 2;
    return hg_emit_host(at, &call, HG_F32, &shape, &at->out[0]);
}

static const hg_op ops[] = {
    {"ai.onnx.ml.LabelEncoder",
     {1, 1},
     lower_label_encoder,
     "default_float:f default_int64:i default_string:s default_tensor:t keys_floats:F keys_int64s:I keys_tensor:t "
     "values_floats:F values_int64s:I values_tensor:t",
     .limits = "strings"},
    {"TfIdfVectorizer",
     {1, 1},
     lower_vectorizer,
     "max_gram_length:i max_skip_count:i min_gram_length:i mode:s ngram_counts:I ngram_indexes:I pool_int64s:I "
     "weights:F",
     .limits = "strings, and n-grams or skips of over 64"},
};

const hg_op_family hg_feature_ops = {ops, HG_COUNT(ops), "classical models"};

/* Little-endian: a head; for each layer its sizes and then the three arrays of its moments; and a SHA-256 of it all. */
#include "policy/calibrate/calibration.h"

#include <openssl/sha.h>
#include <string.h>

#include "base/mix.h"

enum { VERSION = 1 };

typedef struct {
    char magic[4];
    uint32_t version;
    uint64_t layers_hash;
} file_head;

typedef struct {
    uint32_t channels, taps, directions;
} layer_head;

static file_head head_for(const hg_layer *layers, size_t count) {
    uint64_t hash = count;
    for (const hg_layer *layer = layers; layer < layers + count; layer++) {
        hash = hg_mix_bits(hash + HG_MIX_STEP + layer->weight_count);
        for (const char *c = layer->name; *c; c++) hash = hg_mix_bits(hash + (unsigned char)*c);
    }
    return (file_head){{'H', 'G', 'C', 'L'}, VERSION, hash};
}

/* Returns the new size. With no `to` it only counts. */
static size_t put(unsigned char *to, size_t size, const void *from, size_t bytes) {
    if (to && bytes) memcpy(to + size, from, bytes);
    return size + bytes;
}

static size_t put_layers(unsigned char *to, size_t size, const hg_moments *moments, size_t count) {
    for (const hg_moments *m = moments; m < moments + count; m++) {
        const layer_head head = {(uint32_t)m->channels, (uint32_t)m->taps, (uint32_t)m->directions};
        size = put(to, size, &head, sizeof head);
        size = put(to, size, m->sizes, m->channels * m->taps * sizeof *m->sizes);
        size = put(to, size, m->steps, m->directions * sizeof *m->steps);
        size = put(to, size, m->loadings, m->channels * m->taps * m->directions);
    }
    return size;
}

hg_status hg_calibration_write(const hg_moments *moments, const hg_layer *layers, size_t layer_count, hg_arena *arena,
                               const void **bytes, size_t *size, hg_error *err) {
    const file_head head = head_for(layers, layer_count);
    const size_t body_bytes = put_layers(NULL, sizeof head, moments, layer_count);
    unsigned char *to = hg_arena_bytes(arena, body_bytes + SHA256_DIGEST_LENGTH, err);
    if (!to) return HG_NO_MEMORY;
    put_layers(to, put(to, 0, &head, sizeof head), moments, layer_count);
    if (!SHA256(to, body_bytes, to + body_bytes)) return hg_fail(err, HG_NO_MEMORY, "out of memory for a digest");
    *bytes = to, *size = body_bytes + SHA256_DIGEST_LENGTH;
    return HG_OK;
}

typedef struct {
    const unsigned char *next;
    size_t left;
    hg_arena *arena;
    hg_error *err;
} reader;

static hg_status take(reader *r, size_t bytes, const void **out) {
    if (bytes > r->left) return hg_fail(r->err, HG_INVALID, "it is cut short");
    void *copy = hg_arena_bytes(r->arena, bytes, r->err);
    if (!copy) return HG_NO_MEMORY;
    *out = memcpy(copy, r->next, bytes);
    r->next += bytes, r->left -= bytes;
    return HG_OK;
}

static hg_status take_floats(reader *r, size_t count, double largest, const float **out) {
    const void *data;
    HG_TRY(take(r, count * sizeof **out, &data));
    *out = data;
    for (size_t i = 0; i < count; i++)
        if (!((*out)[i] >= 0 && (*out)[i] <= largest)) return hg_fail(r->err, HG_INVALID, "a number is out of range");
    return HG_OK;
}

static hg_status read_layer(reader *r, const hg_layer *layer, hg_moments *out) {
    const void *data;
    HG_TRY(take(r, sizeof(layer_head), &data));
    const layer_head *head = data;
    const uint64_t inputs = (uint64_t)head->channels * head->taps, weights = layer->weight_count;
    if (!head->channels && !head->taps && !head->directions) return HG_OK;
    if (inputs == 0 || inputs > weights || weights % inputs || !head->directions ||
        head->directions > HG_MOST_DIRECTIONS)
        return hg_fail(r->err, HG_INVALID, "its sizes do not fit the layer");
    *out = (hg_moments){head->channels, head->taps, .directions = head->directions};
    HG_TRY(take_floats(r, inputs, HG_LARGEST_INPUT_SIZE, &out->sizes));
    HG_TRY(take_floats(r, head->directions, 1.0 / INT8_MAX, &out->steps));
    HG_TRY(take(r, inputs * head->directions, &data));
    out->loadings = data;
    return HG_OK;
}

static hg_status check_head(reader *r, const hg_layer *layers, size_t count) {
    const file_head expected = head_for(layers, count);
    const void *data;
    HG_TRY(take(r, sizeof expected, &data));
    const file_head *head = data;
    if (memcmp(head->magic, expected.magic, sizeof head->magic) != 0)
        return hg_fail(r->err, HG_INVALID, "it does not begin as one does");
    if (head->version != VERSION)
        return hg_fail(r->err, HG_UNSUPPORTED, "it is of version %u; this helmgemm reads %d", head->version, VERSION);
    return head->layers_hash == expected.layers_hash ? HG_OK : hg_fail(r->err, HG_INVALID, "it is another model's");
}

static hg_status read_all(reader *r, const hg_layer *layers, size_t count, const hg_calibration **out) {
    const unsigned char *first = r->next;
    HG_TRY(check_head(r, layers, count));
    hg_calibration *calibration = hg_arena_array(r->arena, 1, sizeof *calibration, r->err);
    hg_moments *moments = hg_arena_array(r->arena, count, sizeof *moments, r->err);
    if (!calibration || !moments) return HG_NO_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const hg_status status = read_layer(r, &layers[i], &moments[i]);
        if (status != HG_OK) return hg_context(r->err, status, "layer %s", layers[i].name);
    }
    unsigned char digest[SHA256_DIGEST_LENGTH];
    if (!SHA256(first, r->next - first, digest)) return hg_fail(r->err, HG_NO_MEMORY, "out of memory for a digest");
    if (r->left != sizeof digest || memcmp(r->next, digest, sizeof digest) != 0)
        return hg_fail(r->err, HG_INVALID, "it is damaged: its digest does not match");
    memcpy(&calibration->id, digest, sizeof calibration->id);
    calibration->id |= 1;
    calibration->layers = moments;
    *out = calibration;
    return HG_OK;
}

hg_status hg_calibration_read(const void *bytes, size_t size, const hg_layer *layers, size_t layer_count,
                              hg_arena *arena, const hg_calibration **out, hg_error *err) {
    *out = NULL;
    const hg_status status = read_all(&(reader){bytes, size, arena, err}, layers, layer_count, out);
    return status == HG_OK ? HG_OK : hg_context(err, status, "the calibration");
}

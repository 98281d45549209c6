#include "server/remote/image.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/half.h"

enum { OUTPUTS_AT_ONCE = 16 };

/* Its blocks are taken at once, or a full disk would end the process. It is not in /tmp, which may be memory. */
static hg_status map_file(size_t bytes, char **out, hg_error *err) {
    const char *folder = getenv("TMPDIR");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/helmgemm-layer-XXXXXX", folder && *folder ? folder : "/var/tmp");
    const int file = mkostemp(path, O_CLOEXEC);
    if (file < 0) return hg_fail(err, HG_IO, "cannot make %.300s; TMPDIR names the folder: %s", path, strerror(errno));
    unlink(path);
    int cause = posix_fallocate(file, 0, (off_t)bytes);
    *out = cause ? MAP_FAILED : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (!cause && *out == MAP_FAILED) cause = errno;
    close(file);
    return cause ? hg_fail(err, HG_IO, "cannot keep %zu bytes in %.300s: %s", bytes, path, strerror(cause)) : HG_OK;
}

static int64_t taps_of(const hg_weights *w) { return w->kernel[0] * w->kernel[1]; }

static float weight_at(const hg_weights *w, int64_t output, int64_t tap, int64_t channel) {
    return ((const float *)w->data)[output * w->output_stride + tap * w->tap_stride + channel * w->channel_stride];
}

static bool are_all_halves(const hg_weights *w) {
    for (int64_t output = 0; output < w->groups * w->outputs; output++)
        for (int64_t tap = 0; tap < taps_of(w); tap++)
            for (int64_t channel = 0; channel < w->channels; channel++)
                if (hg_float_bits(weight_at(w, output, tap, channel)) & UINT16_MAX) return false;
    return true;
}

static hg_type choose_type(const hg_weights *weights, hg_precision precision) {
    if (precision == HG_PRECISION_F16) return HG_F16;
    return precision > HG_PRECISION_TF32 || are_all_halves(weights) ? HG_BF16 : HG_F32;
}

static void store(void *data, hg_type type, int64_t index, float value) {
    if (type == HG_F32)
        ((float *)data)[index] = value;
    else
        ((uint16_t *)data)[index] = type == HG_BF16 ? hg_bf16_narrow(value) : hg_f16_narrow(value);
}

/* Several outputs at a time, which are neighbours in a transposed matrix. */
static void write_outputs(const hg_weights *w, int64_t first, hg_type type, void *data, float *lengths) {
    const int64_t count = hg_min(w->groups * w->outputs - first, OUTPUTS_AT_ONCE), depth = taps_of(w) * w->channels;
    double squares[OUTPUTS_AT_ONCE] = {0};
    for (int64_t tap = 0; tap < taps_of(w); tap++) {
        for (int64_t channel = 0; channel < w->channels; channel++) {
            for (int64_t i = 0; i < count; i++) {
                const float value = weight_at(w, first + i, tap, channel);
                store(data, type, (first + i) * depth + tap * w->channels + channel, value);
                squares[i] += (double)value * value;
            }
        }
    }
    for (int64_t i = 0; i < count; i++) lengths[first + i] = (float)sqrt(squares[i]);
}

/* A column of tiny weights is lost in the rounding of its bias, and dividing by its length would magnify that. */
static void raise_short_lengths(float *lengths, int64_t count) {
    float longest = 0;
    for (int64_t i = 0; i < count; i++)
        if (isfinite(lengths[i])) longest = fmaxf(longest, lengths[i]);
    const float least = longest > 0x1p-100f ? longest / 256 : 1;
    for (int64_t i = 0; i < count; i++) lengths[i] = isfinite(lengths[i]) ? fmaxf(lengths[i], least) : least;
}

static void fill(const hg_weights *w, const hg_layer_image *image, char *data) {
    const hg_image_layout *at = &image->layout;
    const int64_t n = w->groups * w->outputs, depth = taps_of(w) * w->channels;
    float *lengths = (float *)(data + at->lengths);
    for (int64_t first = 0; first < n; first += OUTPUTS_AT_ONCE)
        write_outputs(w, first, image->head.weight_type, data, lengths);
    raise_short_lengths(lengths, n);
    if (w->bias) memcpy(data + at->bias, w->bias, n * sizeof(float));
    if (!w->moments) return;
    memcpy(data + at->sizes, w->moments->sizes, depth * sizeof(float));
    if (!w->moments->directions) return;
    memcpy(data + at->steps, w->moments->steps, w->moments->directions * sizeof(float));
    memcpy(data + at->loadings, w->moments->loadings, depth * w->moments->directions);
}

static uint32_t narrow(int64_t size) { return (uint32_t)hg_min(size, UINT32_MAX); }

hg_status hg_image_create(const hg_weights *w, hg_precision precision, const char *device, hg_layer_image *out,
                          hg_error *err) {
    const uint32_t flags = (w->is_windowed ? HG_REMOTE_WINDOWED : 0) | (w->bias ? HG_REMOTE_HAS_BIAS : 0) |
                           (w->moments ? HG_REMOTE_HAS_MOMENTS : 0);
    *out = (hg_layer_image){.head = {HG_REMOTE_MAGIC, flags, precision, choose_type(w, precision), narrow(w->groups),
                                     narrow(w->outputs), narrow(w->channels), .value_outputs = narrow(w->value_outputs),
                                     .directions = w->moments ? narrow(w->moments->directions) : 0}};
    for (int axis = 0; axis < 2; axis++) {
        out->head.kernel[axis] = narrow(w->kernel[axis]);
        out->head.stride[axis] = narrow(w->stride[axis]);
        out->head.dilation[axis] = narrow(w->dilation[axis]);
    }
    snprintf(out->head.device, sizeof out->head.device, "%s", device);
    if (hg_layer_head_check(&out->head, &out->layout, err) != HG_OK) return HG_UNSUPPORTED;
    char *data;
    HG_TRY(map_file(out->layout.bytes, &data, err));
    fill(w, out, data);
    out->data = data;
    return HG_OK;
}

void hg_image_destroy(hg_layer_image *image) {
    if (image->data) munmap((void *)image->data, image->layout.bytes);
    image->data = NULL;
}

static hg_status read_moments(const hg_layer_image *image, const hg_weights *w, hg_moments *out, hg_error *err) {
    *out = (hg_moments){w->channels,
                        taps_of(w),
                        image->head.directions,
                        (const float *)(image->data + image->layout.sizes),
                        (const float *)(image->data + image->layout.steps),
                        (const int8_t *)(image->data + image->layout.loadings)};
    bool are_sound = true;
    for (int64_t i = 0; i < out->channels * out->taps; i++)
        are_sound &= out->sizes[i] >= 0 && out->sizes[i] <= HG_LARGEST_INPUT_SIZE;
    for (int64_t i = 0; i < out->directions; i++) are_sound &= out->steps[i] >= 0 && out->steps[i] <= 1.0 / INT8_MAX;
    return are_sound ? HG_OK : hg_fail(err, HG_INVALID, "the layer's calibration is out of range");
}

static hg_status widen(hg_weights *w, hg_arena *arena, hg_error *err) {
    const hg_wire_form form = {w->type, w->groups * w->outputs, .columns = w->output_stride};
    float *wide = hg_arena_bytes(arena, form.rows * form.columns * sizeof *wide, err);
    if (!wide) return HG_NO_MEMORY;
    hg_wire_decode(&form, w->data, wide, form.columns);
    w->data = wide;
    w->type = HG_F32;
    return HG_OK;
}

hg_status hg_image_pack(const hg_layer_image *image, hg_device *device, hg_memory_budget *budget, hg_packed **out,
                        hg_error *err) {
    *out = NULL;
    const hg_layer_head *head = &image->head;
    const hg_precision precision = hg_device_has(device, head->precision) ? head->precision : HG_PRECISION_F32;
    if (!hg_device_has(device, precision))
        return hg_fail(err, HG_UNSUPPORTED, "%s has no %s", device->name, hg_precision_name(head->precision));
    hg_weights weights = hg_layer_head_weights(head);
    weights.data = image->data;
    if (head->flags & HG_REMOTE_HAS_BIAS) weights.bias = (const float *)(image->data + image->layout.bias);
    hg_moments moments;
    if (head->flags & HG_REMOTE_HAS_MOMENTS) {
        HG_TRY(read_moments(image, &weights, &moments, err));
        weights.moments = &moments;
    }
    hg_arena arena = {.budget = budget};
    hg_status status = weights.type == HG_F32 || device->packs_halves ? HG_OK : widen(&weights, &arena, err);
    if (status == HG_OK) status = device->ops->pack(device, &weights, precision, out, err);
    hg_arena_fini(&arena);
    return status;
}

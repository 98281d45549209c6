#include "models/vision/preprocessor.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/wire/json_file.h"

#define FILE_NAME "preprocessor_config.json"

enum { MAX_SIDE = 4096 };

/* One of transformers' image processors, and what it does where the file is silent. */
typedef struct {
    const char *name;
    hg_filter filter;
    bool sizes_shorter_side, crops;
    bool crops_by_share; /* below 384 pixels, `crop_pct` of the resized picture is kept; from there on none is cut */
} processor_kind;

static const processor_kind kinds[] = {
    {"ViT", .filter = HG_FILTER_BILINEAR},
    {"Siglip", .filter = HG_FILTER_BICUBIC},
    {"DeiT", HG_FILTER_BICUBIC, .crops = true},
    {"Beit", HG_FILTER_BICUBIC, .crops = true},
    {"ConvNext", HG_FILTER_BILINEAR, true, .crops_by_share = true},
    {"CLIP", HG_FILTER_BICUBIC, true, .crops = true},
    {"Bit", HG_FILTER_BICUBIC, true, .crops = true},
    {"MobileNetV1", HG_FILTER_BILINEAR, true, .crops = true},
    {"MobileNetV2", HG_FILTER_BILINEAR, true, .crops = true},
};

static hg_status find_kind(const json_t *config, const processor_kind **out, hg_error *err) {
    const json_t *named = hg_json_member(config, "image_processor_type");
    const char *name = json_string_value(named ? named : json_object_get(config, "feature_extractor_type"));
    for (*out = kinds; *out < kinds + HG_COUNT(kinds); ++*out) {
        size_t length = strlen((*out)->name);
        if (!name) return HG_OK;
        if (strncmp(name, (*out)->name, length) == 0 &&
            (strncmp(name + length, "ImageProcessor", strlen("ImageProcessor")) == 0 ||
             strcmp(name + length, "FeatureExtractor") == 0))
            return HG_OK;
    }
    return hg_fail(err, HG_UNSUPPORTED, "the image processor %s is not supported", name);
}

static bool flag(const json_t *config, const char *key, bool absent) {
    return hg_json_member(config, key) ? json_is_true(json_object_get(config, key)) : absent;
}

static double number(const json_t *value, double absent) {
    return json_is_number(value) ? json_number_value(value) : absent;
}

/* A size is a number, [height, width], or an object. `is_shorter_side` comes in as what a bare number means. */
static hg_status read_size(const json_t *config, const char *key, int64_t *height, int64_t *width,
                           bool *is_shorter_side, hg_error *err) {
    const json_t *size = json_object_get(config, key), *shortest = hg_json_member(size, "shortest_edge");
    double side = number(shortest ? shortest : size, 0);
    double rows = number(json_is_array(size) ? json_array_get(size, 0) : json_object_get(size, "height"), side);
    double columns = number(json_is_array(size) ? json_array_get(size, 1) : json_object_get(size, "width"), side);
    if (!(fmin(rows, columns) >= 1 && fmax(rows, columns) <= MAX_SIDE) || hg_json_member(size, "longest_edge"))
        return hg_fail(err, HG_UNSUPPORTED,
                       "\"%s\" must be a number, a height and width, or a shortest_edge alone, up to %d", key,
                       MAX_SIDE);
    *height = (int64_t)rows;
    *width = (int64_t)columns;
    *is_shorter_side = shortest || (*is_shorter_side && json_is_number(size));
    return HG_OK;
}

static hg_status read_geometry(hg_preprocessor *self, const json_t *config, hg_error *err) {
    const processor_kind *kind;
    HG_TRY(find_kind(config, &kind, err));
    double filter = number(json_object_get(config, "resample"), kind->filter);
    if (!flag(config, "do_resize", true) || filter < HG_FILTER_LANCZOS || filter > HG_FILTER_BICUBIC)
        return hg_fail(err, HG_UNSUPPORTED, "pictures must be resized, with a \"resample\" of 1, 2 or 3");
    self->filter = (hg_filter)filter;
    self->keeps_aspect = kind->sizes_shorter_side;
    HG_TRY(read_size(config, "size", &self->resized_height, &self->resized_width, &self->keeps_aspect, err));
    self->height = self->resized_height;
    self->width = self->resized_width;
    if (kind->crops_by_share) {
        double share = fmax(number(json_object_get(config, "crop_pct"), 0.875), 0.1);
        self->keeps_aspect = self->height < 384;
        if (self->keeps_aspect) self->resized_width = self->resized_height = (int64_t)((double)self->height / share);
    } else if (flag(config, "do_center_crop", kind->crops)) {
        HG_TRY(read_size(config, "crop_size", &self->height, &self->width, &(bool){false}, err));
    } else if (self->keeps_aspect) {
        return hg_fail(err, HG_UNSUPPORTED,
                       "a shortest_edge with no crop gives pictures of many sizes, which is not supported");
    }
    if (self->height <= self->resized_height && self->width <= self->resized_width) return HG_OK;
    return hg_fail(err, HG_UNSUPPORTED, "the crop is larger than the resized picture");
}

/* One number may stand for all three. */
static double of_channel(const json_t *config, const char *key, int channel) {
    const json_t *value = json_object_get(config, key);
    return number(json_is_array(value) ? json_array_get(value, channel) : value, NAN);
}

static hg_status read_levels(hg_preprocessor *self, const json_t *config, hg_error *err) {
    double factor =
        flag(config, "do_rescale", true) ? number(json_object_get(config, "rescale_factor"), 1.0 / UINT8_MAX) : 1;
    bool normalises = flag(config, "do_normalize", true);
    for (int channel = 0; channel < HG_PICTURE_CHANNELS; channel++) {
        double mean = normalises ? of_channel(config, "image_mean", channel) : 0;
        double deviation = normalises ? of_channel(config, "image_std", channel) : 1;
        if (!isfinite(mean / deviation))
            return hg_fail(err, HG_INVALID,
                           "\"image_mean\" and \"image_std\" must each be three numbers, the latter not zero");
        for (int level = 0; level <= UINT8_MAX; level++)
            self->levels[channel][level] = (float)((level * factor - mean) / deviation);
    }
    return HG_OK;
}

static bool allows(const hg_port *port, int axis, int64_t size) {
    return port->shape.dims[axis] < 0 || port->shape.dims[axis] == size;
}

static hg_status read_config(hg_preprocessor *self, const json_t *config, const hg_port *port, hg_error *err) {
    HG_TRY(read_geometry(self, config, err));
    if (!allows(port, 2, self->height) || !allows(port, 3, self->width))
        return hg_fail(err, HG_INVALID, "it makes pictures of %" PRId64 " x %" PRId64 ", but input %s has shape %s",
                       self->height, self->width, port->name, hg_shape_format(&port->shape).text);
    return read_levels(self, config, err);
}

hg_status hg_preprocessor_load(const char *folder, const hg_model *model, hg_arena *arena, const hg_preprocessor **out,
                               hg_error *err) {
    *out = NULL;
    size_t count, input = 0;
    const hg_port *ports = hg_model_inputs(model, &count);
    while (input < count && (ports[input].type != HG_F32 || ports[input].shape.rank != 4 ||
                             !allows(&ports[input], 1, HG_PICTURE_CHANNELS)))
        input++;
    json_t *config = NULL;
    if (input < count) HG_TRY(hg_json_file_load(folder, FILE_NAME, &config, err));
    if (!config) return HG_OK;
    hg_preprocessor *self = hg_arena_array(arena, 1, sizeof *self, err);
    hg_status status = self ? read_config(self, config, &ports[input], err) : HG_NO_MEMORY;
    json_decref(config);
    if (status != HG_OK) return hg_context(err, status, FILE_NAME);
    self->input = input;
    *out = self;
    return HG_OK;
}

static hg_status prepare(const hg_preprocessor *self, const hg_picture *picture, hg_arena *arena, float *out,
                         hg_error *err) {
    int64_t height = self->resized_height, width = self->resized_width, area = self->height * self->width;
    if (self->keeps_aspect && picture->height > picture->width) height = width * picture->height / picture->width;
    if (self->keeps_aspect && picture->width > picture->height) width = height * picture->width / picture->height;
    uint8_t *bytes = hg_arena_bytes(arena, HG_PICTURE_CHANNELS * area, err);
    if (!bytes) return HG_NO_MEMORY;
    HG_TRY(hg_picture_resize(picture, self->filter, (hg_resized_axis){width, (width - self->width) / 2, self->width},
                             (hg_resized_axis){height, (height - self->height) / 2, self->height}, arena, bytes, err));
    for (int channel = 0; channel < HG_PICTURE_CHANNELS; channel++)
        for (int64_t at = 0; at < area; at++) *out++ = self->levels[channel][*bytes++];
    return HG_OK;
}

hg_status hg_preprocessor_run(const hg_preprocessor *preprocessor, const void *file, size_t file_bytes,
                              hg_memory_budget *budget, float *out, hg_error *err) {
    hg_arena arena = {.budget = budget};
    hg_picture picture;
    hg_status status = hg_picture_decode(file, file_bytes, HG_MAX_PICTURE_PIXELS, &arena, &picture, err);
    if (status == HG_OK) status = prepare(preprocessor, &picture, &arena, out, err);
    hg_arena_fini(&arena);
    return status;
}

/* BERT's layers with their norms first, over a class token and a picture's patches. */
#include "models/checkpoint/architectures/architecture.h"
#include "models/checkpoint/encoder.h"
#include "models/ops/sequence.h"

static hg_value_id parameter(hg_builder *b, const char *name, int64_t rows, int64_t width) {
    return hg_build_f32(b, hg_build_weight(b, "embeddings", name, (hg_shape){3, {1, rows, width}}));
}

static hg_value_id pad_rows(hg_builder *b, hg_value_id x, int64_t before, int64_t after) {
    return hg_build_apply(b, "Pad", x, hg_build_integers(b, (int64_t[]){0, before, 0, 0, after, 0}, 6));
}

static hg_value_id embed(hg_builder *b, int64_t width) {
    int64_t channels = hg_config_size(b, "num_channels", 3), side = hg_config_size(b, "image_size", 224);
    int64_t patch = hg_config_integer(b, "patch_size", hg_min(16, side), 1, side),
            count = (side / patch) * (side / patch);
    hg_value_id x = hg_build_pixels(b, channels, side);
    x = hg_build_conv(b, "embeddings.patch_embeddings.projection", x,
                      (hg_conv_form){2, channels, width, patch, patch, 0, 1, true});
    x = hg_build_swap_last(b, hg_build_apply(b, "Reshape", x, hg_build_integers(b, (int64_t[]){0, width, count}, 3)));
    /* The class token joins the table of positions, so nothing needs the size of the batch. */
    hg_value_id table = pad_rows(b, parameter(b, "cls_token", 1, width), 0, count);
    table = hg_build_apply(b, "Add", table, parameter(b, "position_embeddings", 1 + count, width));
    return hg_build_apply(b, "Add", pad_rows(b, x, 1, 0), table);
}

static void build(hg_builder *b) {
    hg_encoder_form form = hg_read_bert_form(b);
    form.has_norms_first = true;
    form.lacks_input_bias = !hg_config_flag(b, "qkv_bias", true);
    form.query = "attention.attention.query";
    form.key = "attention.attention.key";
    form.value = "attention.attention.value";
    form.attention = "attention.attention";
    form.attention_norm = "layernorm_before";
    form.output_norm = "layernorm_after";
    hg_value_id x = hg_build_encoder_layers(b, &form, embed(b, form.width));
    x = hg_build_layer_norm(b, "layernorm", x, form.width, form.epsilon);
    if (b->head == HG_HEAD_NONE)
        hg_build_output(b, HG_OUTPUT_STATES, x, true, form.width);
    else
        hg_build_labels(b, "classifier", hg_build_apply(b, "Flatten", x, HG_NO_VALUE), form.width);
}

const hg_architecture hg_vit = {"vit", "ViT", "vit.", HG_READS_PICTURES, build};

#include <inttypes.h>
#include <string.h>

#include "models/checkpoint/architectures/architecture.h"
#include "models/checkpoint/modules.h"
#include "models/ops/sequence.h"

enum { MOST_STAGES = 8, MOST_BLOCKS = 128 };

/* A convolution and its batch norm. */
static hg_value_id convolve(hg_builder *b, const char *module, hg_value_id x, int64_t inputs, int64_t outputs,
                            int64_t kernel, int64_t stride) {
    static const char *const parts[] = {"weight", "bias", "running_mean", "running_var"};
    char name[64];
    snprintf(name, sizeof name, "%s.convolution", module);
    hg_value_id operands[5] = {
        hg_build_conv(b, name, x, (hg_conv_form){2, inputs, outputs, kernel, stride, kernel / 2, 1, false})};
    snprintf(name, sizeof name, "%s.normalization", module);
    for (size_t i = 0; i < HG_COUNT(parts); i++) operands[1 + i] = hg_build_vector(b, name, parts[i], outputs);
    return hg_build_node(b, name, "BatchNormalization", operands, HG_COUNT(operands), 1);
}

static hg_value_id relu(hg_builder *b, hg_value_id x) { return hg_build_apply(b, "Relu", x, HG_NO_VALUE); }

/* As in transformers, hidden_act is not for the activations inside a block. */
static hg_value_id add_block(hg_builder *b, hg_value_id x, int64_t inputs, int64_t outputs, int64_t stride) {
    const char *type = hg_config_text(b, "layer_type", "bottleneck");
    hg_value_id shortcut =
        inputs == outputs && stride == 1 ? x : convolve(b, "shortcut", x, inputs, outputs, 1, stride);
    if (strcmp(type, "basic") == 0) {
        x = relu(b, convolve(b, "layer.0", x, inputs, outputs, 3, stride));
        x = convolve(b, "layer.1", x, outputs, outputs, 3, 1);
    } else if (strcmp(type, "bottleneck") == 0) {
        int64_t narrow = hg_max(outputs / 4, 1),
                early = hg_config_flag(b, "downsample_in_bottleneck", false) ? stride : 1;
        x = relu(b, convolve(b, "layer.0", x, inputs, narrow, 1, early));
        x = relu(b, convolve(b, "layer.1", x, narrow, narrow, 3, stride / early));
        x = convolve(b, "layer.2", x, narrow, outputs, 1, 1);
    } else {
        hg_config_refuse(b, "layer_type");
    }
    return hg_build_activation(b, "hidden_act", "relu", hg_build_apply(b, "Add", x, shortcut));
}

static hg_value_id add_stem(hg_builder *b, int64_t width) {
    int64_t channels = hg_config_size(b, "num_channels", 3);
    hg_value_id x = convolve(b, "embedder.embedder", hg_build_pixels(b, channels, -1), channels, width, 7, 2);
    x = hg_build_apply(b, "MaxPool", hg_build_activation(b, "hidden_act", "relu", x), HG_NO_VALUE);
    hg_build_set_ints(b, "kernel_shape", (int64_t[]){3, 3}, 2);
    hg_build_set_ints(b, "strides", (int64_t[]){2, 2}, 2);
    hg_build_set_ints(b, "pads", (int64_t[]){1, 1, 1, 1}, 4);
    return x;
}

static void build(hg_builder *b) {
    int64_t width = hg_config_size(b, "embedding_size", 64), stages = hg_config_count(b, "hidden_sizes", MOST_STAGES);
    hg_value_id x = add_stem(b, width);
    for (int64_t stage = 0; stage < stages; stage++) {
        char list[48];
        snprintf(list, sizeof list, "encoder.stages.%" PRId64 ".layers", stage);
        int64_t outputs = hg_config_item(b, "hidden_sizes", stage, HG_MAX_CONFIG_SIZE);
        int64_t blocks = hg_config_item(b, "depths", stage, MOST_BLOCKS);
        bool shrinks = stage > 0 || hg_config_flag(b, "downsample_in_first_stage", false);
        for (int64_t block = 0; block < blocks && hg_build_ok(b); block++, width = outputs) {
            hg_build_scope(b, list, block);
            x = add_block(b, x, width, outputs, shrinks && block == 0 ? 2 : 1);
        }
    }
    hg_build_scope(b, NULL, 0);
    if (b->head == HG_HEAD_NONE) {
        hg_build_output_port(b, (hg_port){HG_OUTPUT_STATES, HG_F32, true, {4, {-1, width, -1, -1}}, {"batch_size"}}, x);
        return;
    }
    x = hg_build_apply(b, "Flatten", hg_build_apply(b, "GlobalAveragePool", x, HG_NO_VALUE), HG_NO_VALUE);
    hg_build_labels(b, "classifier.1", x, width);
}

const hg_architecture hg_resnet = {"resnet", "ResNet", "resnet.", HG_READS_PICTURES, build};

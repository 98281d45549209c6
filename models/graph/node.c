#include "models/graph/node.h"

#include <string.h>

bool hg_node_is_old(const hg_node *node) {
    return node->opset >= 1 && node->opset < 7 && !strchr(node->operation, '.');
}

const hg_attribute *hg_node_attribute(const hg_node *node, const char *name) {
    for (size_t i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, name) == 0) return &node->attributes[i];
    return NULL;
}

int64_t hg_node_int(const hg_node *node, const char *name, int64_t fallback) {
    const hg_attribute *attribute = hg_node_attribute(node, name);
    return attribute ? attribute->ints[0] : fallback;
}

float hg_node_float(const hg_node *node, const char *name, float fallback) {
    const hg_attribute *attribute = hg_node_attribute(node, name);
    return attribute ? attribute->floats[0] : fallback;
}

const char *hg_node_text(const hg_node *node, const char *name, const char *fallback) {
    const hg_attribute *attribute = hg_node_attribute(node, name);
    return attribute ? attribute->text : fallback;
}

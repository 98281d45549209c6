/* A model's config, as Triton gives it: its ModelConfig message in JSON, with what the file left out filled in. */
#include <inttypes.h>

#include "server/api/support.h"
#include "server/api/triton.h"

static hg_shape_text format_dims(const hg_signature *signature, const hg_shape *shape) {
    const int skipped = signature->max_batch_size > 0;
    hg_shape dims = {.rank = shape->rank - skipped};
    memcpy(dims.dims, shape->dims + skipped, dims.rank * sizeof *dims.dims);
    return hg_shape_format(&dims);
}

static void print_port(hg_text *text, const hg_signature *signature, const hg_signature_port *each, bool is_input) {
    const hg_port *port = &each->port;
    hg_text_quote(text, "{\"name\":", port->name);
    hg_text_print(text, ",\"data_type\":\"TYPE_%s\",\"dims\":%s", hg_type_name(port->type),
                  port->has_shape ? format_dims(signature, &port->shape).text : "[-1]");
    if (each->is_reshaped)
        hg_text_print(text, ",\"reshape\":{\"shape\":%s}", format_dims(signature, &each->reshaped).text);
    if (is_input)
        hg_text_quote(text, ",\"optional\":false,\"format\":", each->format ? each->format : "FORMAT_NONE");
    else
        hg_text_quote(text, ",\"label_filename\":", each->label_filename ? each->label_filename : "");
    hg_text_print(text, ",\"is_shape_tensor\":false}");
}

static void print_ports(hg_text *text, const hg_signature *signature, bool is_input) {
    const hg_signature_ports *list = is_input ? &signature->inputs : &signature->outputs;
    hg_text_print(text, ",\"%s\":[", is_input ? "input" : "output");
    for (size_t i = 0; i < list->count; i++) {
        if (i) hg_text_print(text, ",");
        print_port(text, signature, &list->ports[i], is_input);
    }
    hg_text_print(text, "]");
}

static void print_version_policy(hg_text *text, const hg_version_policy *policy) {
    hg_text_print(text, ",\"version_policy\":");
    switch (policy->kind) {
    case HG_VERSIONS_LATEST: hg_text_print(text, "{\"latest\":{\"num_versions\":%zu}}", policy->count); break;
    case HG_VERSIONS_ALL: hg_text_print(text, "{\"all\":{}}"); break;
    case HG_VERSIONS_SPECIFIC:
        hg_text_print(text, "{\"specific\":{\"versions\":[");
        for (size_t i = 0; i < policy->count; i++) hg_text_print(text, "%s%" PRId64, i ? "," : "", policy->versions[i]);
        hg_text_print(text, "]}}");
    }
}

void hg_api_model_config(hg_http_exchange *exchange) {
    const hg_served_model *served = hg_api_find_model_or_refuse(exchange);
    if (!served) return;
    const hg_signature *signature = served->signature;
    hg_error err;
    hg_text text = {.arena = &exchange->arena, .err = &err};
    hg_text_quote(&text, "{\"name\":", served->name);
    hg_text_print(&text, ",\"platform\":\"" HG_PLATFORM "\",\"backend\":\"helmgemm\",\"max_batch_size\":%" PRId64,
                  signature->max_batch_size);
    print_ports(&text, signature, true);
    print_ports(&text, signature, false);
    print_version_policy(&text, &signature->version_policy);
    if (signature->default_model_filename)
        hg_text_quote(&text, ",\"default_model_filename\":", signature->default_model_filename);
    hg_text_print(&text, "%s}", signature->max_batch_size ? ",\"dynamic_batching\":{}" : "");
    hg_api_send_text(exchange, "application/json", &text);
}

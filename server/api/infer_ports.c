#include "server/api/infer_ports.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Ends the message with the ports' names, and the tensors' shapes unless that is NULL. */
static hg_status add_ports(const hg_signature_ports *list, const hg_tensor *tensors, hg_error *err) {
    size_t used = strlen(err->text);
    used += snprintf(err->text + used, sizeof err->text - used, "; the %s's %ss are:", tensors ? "request" : "model",
                     list->role);
    for (size_t i = 0; i < list->count && used < sizeof err->text; i++)
        used += snprintf(err->text + used, sizeof err->text - used, "%s %s%s%s", i ? "," : "", list->ports[i].port.name,
                         tensors ? " " : "", tensors ? hg_shape_format(&tensors[i].shape).text : "");
    if (used >= sizeof err->text) memcpy(err->text + sizeof err->text - sizeof "...", "...", sizeof "...");
    return HG_INVALID;
}

void hg_api_add_input_shapes(const hg_signature *signature, const hg_job *job, hg_error *err) {
    add_ports(&signature->inputs, job->inputs, err);
}

/* `claimed` goes by the model's own order. */
static hg_status claim_port(const hg_signature_ports *list, const char *name, bool *claimed,
                            const hg_signature_port **out, hg_error *err) {
    if (!(*out = hg_signature_find(list, name))) {
        hg_error_set(err, "there is no %s \"%.100s\"", list->role, name);
        return add_ports(list, NULL, err);
    }
    if (claimed[(*out)->index]) return hg_fail(err, HG_INVALID, "%s \"%s\" is listed twice", list->role, name);
    claimed[(*out)->index] = true;
    return HG_OK;
}

static hg_status check_batch(const hg_signature *signature, const hg_tensor *inputs, hg_error *err) {
    for (size_t i = 0; signature->limits_batch && i < signature->inputs.count; i++) {
        const int64_t rows = inputs[i].shape.rank ? inputs[i].shape.dims[0] : 0;
        const char *name = signature->inputs.ports[i].port.name;
        if (rows < 1 || rows > signature->max_batch_size)
            return hg_fail(err, HG_INVALID,
                           "input %s has a batch of %" PRId64
                           "; expected from 1 to the model's max_batch_size, %" PRId64,
                           name, rows, signature->max_batch_size);
        if (rows != inputs->shape.dims[0])
            return hg_fail(err, HG_INVALID, "input %s has a batch of %" PRId64 ", but %s has one of %" PRId64, name,
                           rows, signature->inputs.ports->port.name, inputs->shape.dims[0]);
    }
    return HG_OK;
}

static hg_status fill_inputs(const hg_served_model *served, const hg_infer_request *request, hg_job *job,
                             hg_error *err) {
    const hg_signature_ports *list = &served->signature->inputs;
    hg_tensor *inputs = hg_arena_array(job->arena, list->count, sizeof *inputs, err);
    bool *given = hg_arena_array(job->arena, list->count, sizeof *given, err);
    if (!inputs || !given) return HG_NO_MEMORY;
    for (const hg_wire_tensor *input = request->inputs; input; input = input->next) {
        const hg_signature_port *found;
        HG_TRY(claim_port(list, input->name, given, &found, err));
        inputs[found->index] = input->tensor;
    }
    for (size_t i = 0; i < list->count; i++) {
        if (given[i]) continue;
        const hg_port *port = &list->ports[i].port;
        hg_error_set(err, "\"inputs\" lacks \"%.100s\": expected %s %s", port->name, hg_type_name(port->type),
                     port->has_shape ? hg_shape_format(&port->shape).text : "of any shape");
        return add_ports(list, NULL, err);
    }
    for (const hg_signature_port *each = list->ports; each < list->ports + list->count; each++) {
        hg_tensor *input = &inputs[each->index];
        HG_TRY(hg_port_check_input(&each->port, input, err));
        if (each->is_reshaped) input->shape = hg_shape_recast(&input->shape, &each->port.shape, &each->reshaped);
    }
    job->inputs = inputs;
    HG_TRY(check_batch(served->signature, inputs, err));
    return hg_model_check_inputs(served->model, inputs, err);
}

static hg_status list_all_outputs(const hg_signature_ports *list, hg_infer_request *request, hg_arena *arena,
                                  hg_error *err) {
    hg_wire_tensor *outputs = hg_arena_array(arena, list->count, sizeof *outputs, err);
    if (!outputs) return HG_NO_MEMORY;
    for (size_t i = list->count; i-- > 0;) {
        outputs[i] = (hg_wire_tensor){
            .next = request->outputs, .name = list->ports[i].port.name, .is_binary = request->prefers_binary};
        request->outputs = &outputs[i];
    }
    return HG_OK;
}

hg_status hg_api_fill_job(const hg_served_model *served, hg_infer_request *request, hg_job *job, hg_error *err) {
    HG_TRY(fill_inputs(served, request, job, err));
    const hg_signature_ports *list = &served->signature->outputs;
    if (!request->outputs) HG_TRY(list_all_outputs(list, request, job->arena, err));
    size_t count;
    hg_model_outputs(served->model, &count);
    bool *wanted = hg_arena_array(job->arena, count, sizeof *wanted, err);
    if (!wanted) return HG_NO_MEMORY;
    for (const hg_wire_tensor *output = request->outputs; output; output = output->next)
        HG_TRY(claim_port(list, output->name, wanted, &(const hg_signature_port *){0}, err));
    job->wanted = wanted;
    return HG_OK;
}

hg_status hg_api_take_outputs(const hg_signature *signature, const hg_job *job, hg_infer_request *request,
                              hg_error *err) {
    for (hg_wire_tensor *output = request->outputs; output; output = output->next) {
        const hg_signature_port *found = hg_signature_find(&signature->outputs, output->name);
        output->tensor = job->outputs[found->index];
        if (!found->is_reshaped) continue;
        hg_shape *shape = &output->tensor.shape;
        if (!hg_shape_fits(&found->reshaped, shape))
            return hg_fail(err, HG_INVALID,
                           "output %s came out with shape %s; the reshape of the model's config expects %s",
                           output->name, hg_shape_format(shape).text, hg_shape_format(&found->reshaped).text);
        *shape = hg_shape_recast(shape, &found->reshaped, &found->port.shape);
    }
    return HG_OK;
}

hg_status hg_api_read_raw_body(const hg_signature *signature, char *body, size_t bytes, hg_arena *arena,
                               hg_infer_request *out, hg_error *err) {
    const hg_port *port = signature->inputs.count == 1 ? &signature->inputs.ports->port : NULL;
    hg_tensor tensor = {0};
    int free_count = 0, free_axis = 0;
    if (port) tensor = (hg_tensor){port->type, port->shape, body};
    for (int axis = 0; axis < tensor.shape.rank; axis++) {
        if (tensor.shape.dims[axis] >= 0) continue;
        tensor.shape.dims[free_axis = axis] = 1;
        free_count++;
    }
    if (signature->max_batch_size && free_count == 2) free_count--; /* a batch of one */
    if (!port || !port->has_shape || free_count > 1 || hg_shape_elements(&tensor.shape) <= 0)
        return hg_fail(err, HG_INVALID,
                       HG_WIRE_JSON_LENGTH_HEADER " is 0, which needs a model with one input and at most one free "
                                                  "dimension: expected the length of the JSON");
    size_t unit_bytes = hg_tensor_bytes(&tensor);
    if (!bytes || (free_count ? bytes % unit_bytes : bytes != unit_bytes))
        return hg_fail(err, HG_INVALID, "input \"%s\": the raw body has %zu bytes, but %s %s needs %s%zu", port->name,
                       bytes, hg_type_name(tensor.type), hg_shape_format(&port->shape).text,
                       free_count ? "a multiple of " : "", unit_bytes);
    if (free_count) tensor.shape.dims[free_axis] = (int64_t)(bytes / unit_bytes);
    *out = (hg_infer_request){.inputs = hg_arena_array(arena, 1, sizeof *out->inputs, err), .prefers_binary = true};
    if (!out->inputs) return HG_NO_MEMORY;
    *out->inputs = (hg_wire_tensor){.name = port->name, .is_binary = true, .tensor = tensor};
    return HG_OK;
}

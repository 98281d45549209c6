#include "server/api/infer_ports.h"

#include <stdio.h>
#include <string.h>

typedef struct {
    const char *role; /* "input" or "output" */
    const hg_port *ports;
    size_t count;
} port_list;

static port_list inputs_of(const hg_model *model) {
    port_list list = {.role = "input"};
    list.ports = hg_model_inputs(model, &list.count);
    return list;
}

static port_list outputs_of(const hg_model *model) {
    port_list list = {.role = "output"};
    list.ports = hg_model_outputs(model, &list.count);
    return list;
}

/* The count, if there is no such port. */
static size_t find_port(const port_list *list, const char *name) {
    size_t index = 0;
    while (index < list->count && strcmp(list->ports[index].name, name) != 0) index++;
    return index;
}

/* Ends the message with the ports' names, and the tensors' shapes unless that is NULL. */
static hg_status add_ports(const port_list *list, const hg_tensor *tensors, hg_error *err) {
    size_t used = strlen(err->text);
    used += snprintf(err->text + used, sizeof err->text - used, "; the %s's %ss are:", tensors ? "request" : "model",
                     list->role);
    for (size_t i = 0; i < list->count && used < sizeof err->text; i++)
        used += snprintf(err->text + used, sizeof err->text - used, "%s %s%s%s", i ? "," : "", list->ports[i].name,
                         tensors ? " " : "", tensors ? hg_shape_format(&tensors[i].shape).text : "");
    if (used >= sizeof err->text) memcpy(err->text + sizeof err->text - sizeof "...", "...", sizeof "...");
    return HG_INVALID;
}

void hg_api_add_input_shapes(const hg_model *model, const hg_job *job, hg_error *err) {
    const port_list list = inputs_of(model);
    add_ports(&list, job->inputs, err);
}

static hg_status claim_port(const port_list *list, const char *name, bool *claimed, size_t *index, hg_error *err) {
    *index = find_port(list, name);
    if (*index == list->count) {
        hg_error_set(err, "there is no %s \"%.100s\"", list->role, name);
        return add_ports(list, NULL, err);
    }
    if (claimed[*index]) return hg_fail(err, HG_INVALID, "%s \"%s\" is listed twice", list->role, name);
    claimed[*index] = true;
    return HG_OK;
}

static hg_status fill_inputs(const hg_model *model, const hg_infer_request *request, hg_job *job, hg_error *err) {
    const port_list list = inputs_of(model);
    hg_tensor *inputs = hg_arena_array(job->arena, list.count, sizeof *inputs, err);
    bool *given = hg_arena_array(job->arena, list.count, sizeof *given, err);
    if (!inputs || !given) return HG_NO_MEMORY;
    for (const hg_wire_tensor *input = request->inputs; input; input = input->next) {
        size_t index;
        HG_TRY(claim_port(&list, input->name, given, &index, err));
        inputs[index] = input->tensor;
    }
    for (size_t i = 0; i < list.count; i++) {
        if (given[i]) continue;
        const hg_port *port = &list.ports[i];
        hg_error_set(err, "\"inputs\" lacks \"%.100s\": expected %s %s", port->name, hg_type_name(port->type),
                     port->has_shape ? hg_shape_format(&port->shape).text : "of any shape");
        return add_ports(&list, NULL, err);
    }
    job->inputs = inputs;
    return hg_model_check_inputs(model, inputs, err);
}

static hg_status list_all_outputs(const port_list *list, hg_infer_request *request, hg_arena *arena, hg_error *err) {
    hg_wire_tensor *outputs = hg_arena_array(arena, list->count, sizeof *outputs, err);
    if (!outputs) return HG_NO_MEMORY;
    for (size_t i = list->count; i-- > 0;) {
        outputs[i] = (hg_wire_tensor){
            .next = request->outputs, .name = list->ports[i].name, .is_binary = request->prefers_binary};
        request->outputs = &outputs[i];
    }
    return HG_OK;
}

hg_status hg_api_fill_job(const hg_model *model, hg_infer_request *request, hg_job *job, hg_error *err) {
    HG_TRY(fill_inputs(model, request, job, err));
    const port_list list = outputs_of(model);
    job->wanted = NULL;
    if (!request->outputs) return list_all_outputs(&list, request, job->arena, err);
    bool *wanted = hg_arena_array(job->arena, list.count, sizeof *wanted, err);
    if (!wanted) return HG_NO_MEMORY;
    for (const hg_wire_tensor *output = request->outputs; output; output = output->next)
        HG_TRY(claim_port(&list, output->name, wanted, &(size_t){0}, err));
    job->wanted = wanted;
    return HG_OK;
}

void hg_api_take_outputs(const hg_model *model, const hg_job *job, hg_infer_request *request) {
    const port_list list = outputs_of(model);
    for (hg_wire_tensor *output = request->outputs; output; output = output->next)
        output->tensor = job->outputs[find_port(&list, output->name)];
}

hg_status hg_api_read_raw_body(const hg_model *model, char *body, size_t bytes, hg_arena *arena, hg_infer_request *out,
                               hg_error *err) {
    const port_list list = inputs_of(model);
    hg_tensor tensor = {0};
    int free_count = 0, free_axis = 0;
    if (list.count == 1) tensor = (hg_tensor){list.ports->type, list.ports->shape, body};
    for (int axis = 0; axis < tensor.shape.rank; axis++) {
        if (tensor.shape.dims[axis] >= 0) continue;
        tensor.shape.dims[free_axis = axis] = 1;
        free_count++;
    }
    if (list.count != 1 || !list.ports->has_shape || free_count > 1 || hg_shape_elements(&tensor.shape) <= 0)
        return hg_fail(err, HG_INVALID,
                       HG_WIRE_JSON_LENGTH_HEADER " is 0, which needs a model with one input and at most one free "
                                                  "dimension: expected the length of the JSON");
    size_t unit_bytes = hg_tensor_bytes(&tensor);
    if (!bytes || (free_count ? bytes % unit_bytes : bytes != unit_bytes))
        return hg_fail(err, HG_INVALID, "input \"%s\": the raw body has %zu bytes, but %s %s needs %s%zu",
                       list.ports->name, bytes, hg_type_name(tensor.type), hg_shape_format(&list.ports->shape).text,
                       free_count ? "a multiple of " : "", unit_bytes);
    if (free_count) tensor.shape.dims[free_axis] = (int64_t)(bytes / unit_bytes);
    *out = (hg_infer_request){.inputs = hg_arena_array(arena, 1, sizeof *out->inputs, err), .prefers_binary = true};
    if (!out->inputs) return HG_NO_MEMORY;
    *out->inputs = (hg_wire_tensor){.name = list.ports->name, .is_binary = true, .tensor = tensor};
    return HG_OK;
}

/* `hgctl infer` */
#include <unistd.h>

#include "base/wire/infer_reply.h"
#include "base/wire/npy.h"
#include "base/wire/tensor_json.h"
#include "clients/hgctl/inputs.h"

enum { SHOWN_ELEMENTS = 64 };

static hg_wire_tensor get_output(const helmgemm_call *call, size_t index) {
    hg_wire_tensor output = {.name = helmgemm_call_output_name(call, index)};
    const int64_t *shape = helmgemm_call_output_shape(call, index, &output.tensor.shape.rank);
    memcpy(output.tensor.shape.dims, shape, output.tensor.shape.rank * sizeof *shape);
    output.is_strings = !hg_type_parse(helmgemm_call_output_datatype(call, index), &output.tensor.type);
    output.strings.data = helmgemm_call_output_data(call, index, &output.strings.bytes);
    output.tensor.data = (void *)output.strings.data;
    return output;
}

/* The FILE of `--output NAME=FILE`, or NULL. */
static const char *find_file(const hgctl_session *session, const char *name) {
    const size_t length = strlen(name);
    for (const hgctl_flag *flag = session->flags; flag < session->flags + session->flag_count; flag++)
        if (strcmp(flag->name, "output") == 0 && strncmp(flag->value, name, length) == 0 && flag->value[length] == '=')
            return flag->value + length + 1;
    return NULL;
}

static bool save(hgctl_session *session, const hg_wire_tensor *output, const char *path) {
    hg_text header = hgctl_text(session);
    if (output->is_strings || !hg_npy_print_header(&header, &output->tensor))
        return hgctl_fail(session, HGCTL_FAILED, "%s: a .npy file cannot hold %s", path, hg_wire_type_name(output));
    if (!hgctl_check(session, hg_text_status(&header))) return false;
    FILE *file = fopen(path, "wbe");
    if (!file) return hgctl_fail(session, HGCTL_FAILED, "%s: %m", path);
    fwrite(header.data, 1, header.bytes, file);
    fwrite(output->tensor.data, 1, hg_tensor_bytes(&output->tensor), file);
    const bool has_failed = ferror(file);
    return (fclose(file) == 0 && !has_failed) || hgctl_fail(session, HGCTL_FAILED, "%s: %m", path);
}

static void print_strings(hg_text *text, hg_wire_strings rest) {
    const char *element;
    for (size_t bytes; hg_wire_strings_next(&rest, &element, &bytes);)
        hg_text_print(text, "%.*s\n", (int)bytes, element);
}

/* A line for each row of the last axis. A terminal gets only the start. */
static void print_values(hg_text *text, const hg_tensor *tensor) {
    const int64_t count = hg_shape_elements(&tensor->shape);
    const int64_t shown = isatty(STDOUT_FILENO) ? hg_min(count, SHOWN_ELEMENTS) : count;
    const int64_t width = tensor->shape.rank ? tensor->shape.dims[tensor->shape.rank - 1] : 1;
    for (int64_t first = 0; first < shown; first += width) {
        const hg_tensor row = {tensor->type,
                               {1, {hg_min(width, shown - first)}},
                               (char *)tensor->data + first * hg_type_bytes(tensor->type)};
        hg_tensor_print_json(text, &row);
        hg_text_print(text, "\n");
    }
    if (shown < count) hg_text_print(text, "(%lld more: see --output and --json)\n", (long long)(count - shown));
}

static void print_output(const hgctl_session *session, hg_text *text, const hg_wire_tensor *output, const char *path) {
    if (session->wants_json) {
        hg_print_tensor_start(text, output->name, hg_wire_type_name(output), &output->tensor.shape);
        if (path) hg_text_quote(text, ",\"file\":", path);
        if (!path) hg_text_print(text, ",\"data\":");
        if (!path) hg_wire_tensor_print_json(text, output);
        hg_text_print(text, "}");
        return;
    }
    hg_text_print(text, "%s %s %s%s%s\n", output->name, hg_wire_type_name(output),
                  hg_shape_format(&output->tensor.shape).text, path ? " saved as " : "", path ? path : "");
    if (!path && output->is_strings) print_strings(text, output->strings);
    if (!path && !output->is_strings) print_values(text, &output->tensor);
}

static bool print_outputs(hgctl_session *session, const helmgemm_call *call) {
    hg_text text = hgctl_text(session);
    if (session->wants_json) hg_text_print(&text, "{\"outputs\":[");
    for (size_t i = 0; i < helmgemm_call_output_count(call); i++) {
        const hg_wire_tensor output = get_output(call, i);
        const char *path = find_file(session, output.name);
        if (path && !save(session, &output, path)) return false;
        if (i && session->wants_json) hg_text_print(&text, ",");
        print_output(session, &text, &output, path);
    }
    hg_text_print(&text, "%s%c", session->wants_json ? "]}" : "", 0);
    if (!hgctl_check(session, hg_text_status(&text))) return false;
    if (!session->wants_json) hgctl_print(text.data);
    hgctl_print_cost(session, call);
    return !session->wants_json || hgctl_print_json(session, call, text.data, text.bytes);
}

static bool ask_outputs(hgctl_session *session, helmgemm_call *call, const json_t *ports, int class_count) {
    for (const hgctl_flag *flag = session->flags; flag < session->flags + session->flag_count; flag++) {
        if (strcmp(flag->name, "output") != 0) continue;
        const char *name = hg_arena_text(&session->arena, flag->value, strcspn(flag->value, "="), &session->error);
        if (!name) return hgctl_check(session, HG_NO_MEMORY);
        helmgemm_call_ask_output(call, name, class_count);
    }
    for (size_t i = 0; class_count && !hgctl_flag_value(session, "output") && i < json_array_size(ports); i++)
        helmgemm_call_ask_output(call, hgctl_string(json_array_get(ports, i), "name"), class_count);
    return true;
}

bool hgctl_infer(hgctl_session *session) {
    const char *model = session->operands[0], *version = hgctl_flag_value(session, "model-version");
    int64_t class_count = 0;
    if (!hgctl_flag_integer(session, "classes", 1, INT32_MAX, &class_count)) return false;
    const char *path = version ? "/v2/models/%s/versions/%s" : "/v2/models/%s";
    helmgemm_call *call = helmgemm_call_create(session->client, "GET", path, model, version);
    json_t *metadata = hgctl_run_for_json(session, call);
    helmgemm_call_destroy(call);
    if (!metadata) return false;

    call = helmgemm_call_create_infer(session->client, model, version);
    bool is_done = ask_outputs(session, call, json_object_get(metadata, "outputs"), (int)class_count);
    for (size_t i = 1; is_done && i < session->operand_count; i++)
        is_done = hgctl_add_input(session, call, json_object_get(metadata, "inputs"), session->operands[i]);
    is_done = is_done && hgctl_run(session, call) && print_outputs(session, call);
    helmgemm_call_destroy(call);
    json_decref(metadata);
    return is_done;
}

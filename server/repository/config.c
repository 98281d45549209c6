#include "server/repository/config.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/repository/pbtxt.h"

typedef struct {
    hg_model_config *config;
    hg_arena *arena;
    hg_config_port *port; /* the one being read */
    hg_config_port **next_input, **next_output;
    hg_text ignored; /* the names of such fields */
    hg_error *err;
} reader;

/* HG_INVALID refuses the model, and reading goes on with the next field. */
typedef hg_status field_reader(reader *r, const hg_pbtxt *field);

typedef struct {
    const char *name;
    field_reader *read; /* with none, the field is refused for `reason`, or else ignored */
    bool may_repeat;
    const char *reason;
} rule;

#define INVALID(r, ...) hg_fail((r)->err, HG_INVALID, __VA_ARGS__)

static hg_status read_message(reader *r, const hg_pbtxt *message, const rule *rules);

static hg_status expected(reader *r, const hg_pbtxt *field, const char *what) {
    if (field->kind == HG_PBTXT_MESSAGE) return INVALID(r, "%s is a message: expected %s", field->name, what);
    const char *quote = field->kind == HG_PBTXT_STRING ? "\"" : "";
    return INVALID(r, "%s is %s%.80s%s: expected %s", field->name, quote, field->text, quote, what);
}

static hg_status read_number(reader *r, const hg_pbtxt *field, int64_t least, int64_t most, int64_t *out) {
    char *end, what[80];
    errno = 0;
    const int64_t number = strtoll(field->text, &end, 0);
    snprintf(what, sizeof what, "a whole number from %" PRId64 " to %" PRId64, least, most);
    if (end == field->text || *end || errno || number < least || number > most) return expected(r, field, what);
    *out = number;
    return HG_OK;
}

static bool is_one_of(const char *text, const char *const *words) {
    while (*words && strcmp(text, *words) != 0) words++;
    return *words;
}

static hg_status read_truth(reader *r, const hg_pbtxt *field, bool *out) {
    *out = is_one_of(field->text, (const char *[]){"true", "True", "t", "1", NULL});
    if (*out || is_one_of(field->text, (const char *[]){"false", "False", "f", "0", NULL})) return HG_OK;
    return expected(r, field, "true or false");
}

/* An empty string is protobuf's way to say nothing. */
static hg_status read_string(reader *r, const hg_pbtxt *field, const char **out) {
    if (field->kind != HG_PBTXT_STRING) return expected(r, field, "a string in quotes");
    *out = *field->text ? field->text : NULL;
    return HG_OK;
}

static hg_status read_filename(reader *r, const hg_pbtxt *field, const char **out) {
    bool leaves = field->text[0] == '/';
    for (const char *part = field->text; *part; part += strcspn(part, "/"), part += *part == '/')
        leaves |= strncmp(part, "..", 2) == 0 && (!part[2] || part[2] == '/');
    return leaves ? expected(r, field, "a file inside the model's folder") : read_string(r, field, out);
}

static hg_status add_dim(reader *r, const hg_pbtxt *field, hg_shape *shape) {
    if (shape->rank == HG_MAX_RANK) return INVALID(r, "a tensor has at most %d dimensions", HG_MAX_RANK);
    HG_TRY(read_number(r, field, -1, INT32_MAX, &shape->dims[shape->rank]));
    return shape->dims[shape->rank++] ? HG_OK : expected(r, field, "a size, or -1 for any");
}

static hg_status read_port_name(reader *r, const hg_pbtxt *field) { return read_string(r, field, &r->port->name); }
static hg_status read_dim(reader *r, const hg_pbtxt *field) { return add_dim(r, field, &r->port->dims); }
static hg_status read_reshaped_dim(reader *r, const hg_pbtxt *field) { return add_dim(r, field, &r->port->reshape); }
static hg_status read_optional(reader *r, const hg_pbtxt *field) { return read_truth(r, field, &r->port->is_optional); }

static hg_status read_labels(reader *r, const hg_pbtxt *field) {
    return read_filename(r, field, &r->port->label_filename);
}

static hg_status read_reshape(reader *r, const hg_pbtxt *field) {
    r->port->has_reshape = true;
    return read_message(r, field, (const rule[]){{"shape", read_reshaped_dim, .may_repeat = true}, {0}});
}

static hg_status read_type(reader *r, const hg_pbtxt *field) {
    if (strcmp(field->text, "TYPE_INVALID") == 0) return HG_OK;
    if (strcmp(field->text, "TYPE_STRING") == 0) return INVALID(r, "tensors of TYPE_STRING are not supported");
    r->port->has_type = strncmp(field->text, "TYPE_", 5) == 0 && hg_type_parse(field->text + 5, &r->port->type);
    return r->port->has_type ? HG_OK : expected(r, field, "a type such as TYPE_FP32 or TYPE_INT64");
}

static hg_status read_format(reader *r, const hg_pbtxt *field) {
    if (strcmp(field->text, "FORMAT_NCHW") == 0) r->port->format = "FORMAT_NCHW";
    if (strcmp(field->text, "FORMAT_NHWC") == 0) r->port->format = "FORMAT_NHWC";
    if (r->port->format || strcmp(field->text, "FORMAT_NONE") == 0) return HG_OK;
    return expected(r, field, "FORMAT_NCHW, FORMAT_NHWC or FORMAT_NONE");
}

static hg_status refuse_if_true(reader *r, const hg_pbtxt *field) {
    bool is_true;
    HG_TRY(read_truth(r, field, &is_true));
    return is_true ? INVALID(r, "%s: true is not supported", field->name) : HG_OK;
}

static hg_status read_port(reader *r, const hg_pbtxt *field, const rule *rules, hg_config_port ***tail) {
    hg_config_port *port = r->port = hg_arena_array(r->arena, 1, sizeof *port, r->err);
    if (!port) return HG_NO_MEMORY;
    HG_TRY(read_message(r, field, rules));
    if (!port->name) return INVALID(r, "an %s has no name", field->name);
    **tail = port;
    *tail = &port->next;
    return HG_OK;
}

static hg_status read_input(reader *r, const hg_pbtxt *field) {
    static const rule rules[] = {
        {"name", .read = read_port_name},
        {"data_type", .read = read_type},
        {"dims", read_dim, .may_repeat = true},
        {"reshape", .read = read_reshape},
        {"format", .read = read_format},
        {"optional", .read = read_optional},
        {"is_shape_tensor", .read = refuse_if_true},
        {"allow_ragged_batch", .read = refuse_if_true},
        {"is_non_linear_format_io", .read = refuse_if_true},
        {0},
    };
    return read_port(r, field, rules, &r->next_input);
}

static hg_status read_output(reader *r, const hg_pbtxt *field) {
    static const rule rules[] = {
        {"name", .read = read_port_name},
        {"data_type", .read = read_type},
        {"dims", read_dim, .may_repeat = true},
        {"reshape", .read = read_reshape},
        {"label_filename", .read = read_labels},
        {"is_shape_tensor", .read = refuse_if_true},
        {"is_non_linear_format_io", .read = refuse_if_true},
        {0},
    };
    return read_port(r, field, rules, &r->next_output);
}

static hg_status read_version_count(reader *r, const hg_pbtxt *field) {
    int64_t count;
    HG_TRY(read_number(r, field, 1, UINT32_MAX, &count));
    r->config->version_policy.count = count;
    return HG_OK;
}

static hg_status read_latest(reader *r, const hg_pbtxt *field) {
    return read_message(r, field, (const rule[]){{"num_versions", .read = read_version_count}, {0}});
}

static hg_status read_all(reader *r, const hg_pbtxt *field) {
    r->config->version_policy.kind = HG_VERSIONS_ALL;
    return read_message(r, field, (const rule[]){{0}});
}

static hg_status read_version(reader *r, const hg_pbtxt *field) {
    hg_version_policy *policy = &r->config->version_policy;
    HG_TRY(read_number(r, field, 0, INT64_MAX, &policy->versions[policy->count]));
    policy->count++;
    return HG_OK;
}

static hg_status read_specific(reader *r, const hg_pbtxt *field) {
    size_t count = 0;
    for (const hg_pbtxt *each = field->fields; each; each = each->next) count++;
    if (!count) return INVALID(r, "specific lists no versions");
    int64_t *versions = hg_arena_array(r->arena, count, sizeof *versions, r->err);
    if (!versions) return HG_NO_MEMORY;
    r->config->version_policy = (hg_version_policy){HG_VERSIONS_SPECIFIC, 0, versions};
    return read_message(r, field, (const rule[]){{"versions", read_version, .may_repeat = true}, {0}});
}

static hg_status read_version_policy(reader *r, const hg_pbtxt *field) {
    static const rule rules[] = {
        {"latest", .read = read_latest}, {"all", .read = read_all}, {"specific", .read = read_specific}, {0}};
    if (field->fields && field->fields->next)
        return INVALID(r, "version_policy takes just one of latest, all and specific");
    return read_message(r, field, rules);
}

static hg_status read_name(reader *r, const hg_pbtxt *field) { return read_string(r, field, &r->config->name); }

static hg_status read_model_filename(reader *r, const hg_pbtxt *field) {
    return read_filename(r, field, &r->config->default_model_filename);
}

static hg_status read_max_batch_size(reader *r, const hg_pbtxt *field) {
    r->config->has_max_batch_size = true;
    return read_number(r, field, 0, INT32_MAX, &r->config->max_batch_size);
}

static hg_status read_backend(reader *r, const hg_pbtxt *field) {
    static const char *const ours[] = {"onnxruntime", "onnxruntime_onnx", "helmgemm", "onnx_onnxv1", NULL};
    const char *backend = NULL;
    HG_TRY(read_string(r, field, &backend));
    if (!backend || is_one_of(backend, ours)) return HG_OK;
    r->config->is_foreign = true;
    if (strcmp(backend, "ensemble") == 0) return INVALID(r, "the platform \"ensemble\" is not supported");
    return INVALID(r, "the %s \"%.80s\" is not supported; export the model to ONNX", field->name, backend);
}

static hg_status read_ensemble(reader *r, const hg_pbtxt *field) {
    r->config->is_foreign = true;
    return INVALID(r, "%s is not supported: have the client call the ensemble's models in turn", field->name);
}

static hg_status read_transaction_policy(reader *r, const hg_pbtxt *field) {
    return read_message(r, field, (const rule[]){{"decoupled", .read = refuse_if_true}, {0}});
}

/* Requests that have queued up always run together. */
static hg_status read_dynamic_batching(reader *r, const hg_pbtxt *field) {
    static const rule rules[] = {
        {"preferred_batch_size", .may_repeat = true},
        {.name = "max_queue_delay_microseconds"},
        {.name = "preserve_ordering"},
        {.name = "priority_levels"},
        {.name = "default_priority_level"},
        {.name = "default_queue_policy"},
        {"priority_queue_policy", .may_repeat = true},
        {0},
    };
    return read_message(r, field, rules);
}

static const rule config_rules[] = {
    {"name", .read = read_name},
    {"platform", .read = read_backend},
    {"backend", .read = read_backend},
    {"version_policy", .read = read_version_policy},
    {"max_batch_size", .read = read_max_batch_size},
    {"input", read_input, .may_repeat = true},
    {"output", read_output, .may_repeat = true},
    {"default_model_filename", .read = read_model_filename},
    {"dynamic_batching", .read = read_dynamic_batching},
    {"model_transaction_policy", .read = read_transaction_policy},
    {"ensemble_scheduling", .read = read_ensemble},
    {"sequence_batching", .reason = "no state is kept between requests"},
    {"batch_input", .may_repeat = true, .reason = "batches are never ragged"},
    {"batch_output", .may_repeat = true, .reason = "batches are never ragged"},
    {"model_operations", .reason = "custom operators cannot be loaded"},
    {"model_repository_agents", .reason = "agents cannot be loaded"},
    {"instance_group", .may_repeat = true},
    {"parameters", .may_repeat = true},
    {"model_warmup", .may_repeat = true},
    {"cc_model_filenames", .may_repeat = true},
    {"metric_tags", .may_repeat = true},
    {.name = "optimization"},
    {.name = "response_cache"},
    {.name = "model_metrics"},
    {.name = "runtime"},
    {0},
};

static hg_status apply(reader *r, const hg_pbtxt *field, const rule *found, bool is_repeat) {
    if (is_repeat && !found->may_repeat) return INVALID(r, "%s is given twice", field->name);
    if (found->read) return found->read(r, field);
    if (is_repeat) return HG_OK;
    if (found->reason) return INVALID(r, "%s is not supported: %s", field->name, found->reason);
    /* Triton's own JSON gives every field, if only as {} or "". */
    if (field->fields || *field->text) hg_text_print(&r->ignored, "%s%s", r->ignored.bytes ? ", " : "", field->name);
    return hg_text_status(&r->ignored);
}

static hg_status read_message(reader *r, const hg_pbtxt *message, const rule *rules) {
    if (message->kind != HG_PBTXT_MESSAGE) return expected(r, message, "fields in braces");
    uint32_t seen = 0;
    _Static_assert(HG_COUNT(config_rules) <= 32, "each rule has a bit");
    for (const hg_pbtxt *field = message->fields; field; field = field->next) {
        const rule *found = rules;
        while (found->name && strcmp(found->name, field->name) != 0) found++;
        const hg_status status = found->name ? apply(r, field, found, seen >> (found - rules) & 1)
                                             : INVALID(r, "%s has no field %.80s", message->name, field->name);
        seen |= 1u << (found - rules);
        if (status == HG_NO_MEMORY) return status;
        if (status != HG_OK && field->line) hg_error_prefix(r->err, "config.pbtxt, line %d", field->line);
        if (status != HG_OK) hg_findings_add(&r->config->refusals, "%s", r->err->text);
    }
    return HG_OK;
}

hg_model_config hg_model_config_default(const char *folder, hg_arena *arena) {
    return (hg_model_config){
        .folder = folder, .version_policy.count = 1, .refusals.arena = arena, .warnings.arena = arena};
}

hg_status hg_model_config_parse(hg_model_config *config, const char *text, size_t bytes, bool is_json, hg_error *err) {
    hg_arena *arena = config->refusals.arena;
    hg_pbtxt root = {.name = "a config", .kind = HG_PBTXT_MESSAGE};
    const hg_status status = bytes > HG_MAX_CONFIG_BYTES ? hg_fail(err, HG_INVALID, "it is over 1 MiB long")
                             : is_json                   ? hg_pbtxt_parse_json(text, bytes, arena, &root.fields, err)
                                                         : hg_pbtxt_parse(text, bytes, arena, &root.fields, err);
    if (status == HG_INVALID) {
        hg_findings_add(&config->refusals, "%s, %s", is_json ? "in the config" : "config.pbtxt", err->text);
        return HG_OK;
    }
    HG_TRY(status);
    reader r = {config, arena, NULL, &config->inputs, &config->outputs, {.arena = arena, .err = err}, err};
    HG_TRY(read_message(&r, &root, config_rules));
    if (r.ignored.bytes)
        hg_findings_add(&config->warnings, "these fields of its config are ignored: %.*s", (int)r.ignored.bytes,
                        r.ignored.data);
    return HG_OK;
}

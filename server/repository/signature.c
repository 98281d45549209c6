#include "server/repository/signature.h"

#include <inttypes.h>

#include "server/repository/files.h"

enum { ADVISED_BATCH_SIZE = 4 /* what Triton gives a model that has no config */ };

typedef struct {
    const hg_model_config *config;
    hg_findings *refusals, *warnings;
    hg_arena *arena;
    hg_error *err;
    const char *role; /* "input" or "output" */
    const hg_port *ports;
    size_t count;
} side;

const hg_signature_port *hg_signature_find(const hg_signature_ports *list, const char *name) {
    for (const hg_signature_port *each = list->ports; each < list->ports + list->count; each++)
        if (strcmp(each->port.name, name) == 0) return each;
    return NULL;
}

hg_shape hg_shape_recast(const hg_shape *shape, const hg_shape *from, const hg_shape *to) {
    hg_shape recast = *to;
    for (int axis = 0, source = 0; axis < to->rank; axis++) {
        if (to->dims[axis] >= 0) continue;
        while (from->dims[source] >= 0) source++;
        recast.dims[axis] = shape->dims[source++];
    }
    return recast;
}

static bool holds_as_much(hg_shape a, hg_shape b) {
    int free_difference = 0;
    for (int axis = 0; axis < HG_MAX_RANK; axis++) {
        free_difference += (a.dims[axis] < 0) - (b.dims[axis] < 0);
        a.dims[axis] = hg_max(a.dims[axis], 1);
        b.dims[axis] = hg_max(b.dims[axis], 1);
    }
    return !free_difference && hg_shape_elements(&a) > 0 && hg_shape_elements(&a) == hg_shape_elements(&b);
}

static hg_shape with_batch(const hg_model_config *config, const hg_shape *dims) {
    if (!config->max_batch_size) return *dims;
    hg_shape shape = {dims->rank + 1, {-1}};
    memcpy(shape.dims + 1, dims->dims, dims->rank * sizeof *dims->dims);
    return shape;
}

/* Sizes that the config leaves free take the model's. False if the two disagree. */
static bool narrow(hg_shape *shape, const hg_port *port) {
    if (!port->has_shape) return true;
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] < 0) shape->dims[axis] = port->shape.dims[axis];
    return hg_shape_fits(&port->shape, shape);
}

static void apply_shapes(const side *s, const hg_config_port *given, hg_signature_port *out) {
    const hg_port own = out->port;
    const int64_t batch = s->config->max_batch_size;
    if (hg_max(given->dims.rank, given->reshape.rank) + (batch > 0) > HG_MAX_RANK) {
        hg_findings_add(s->refusals, "%s \"%s\" has over %d dimensions, with its batch", s->role, own.name,
                        HG_MAX_RANK);
        return;
    }
    out->port.has_shape = true;
    out->port.shape = with_batch(s->config, &given->dims);
    /* A config cannot give a scalar's dims, so ones stand for them. */
    const bool is_scalar = own.has_shape && !own.shape.rank && !batch && holds_as_much(given->dims, own.shape);
    out->is_reshaped = given->has_reshape || is_scalar;
    out->reshaped = with_batch(s->config, &given->reshape);
    const hg_shape asked = out->is_reshaped ? out->reshaped : out->port.shape;
    hg_shape narrowed = asked;
    if (out->is_reshaped && !holds_as_much(given->dims, given->reshape))
        hg_findings_add(s->refusals, "%s \"%s\": dims %s and reshape %s differ in size", s->role, own.name,
                        hg_shape_format(&given->dims).text, hg_shape_format(&given->reshape).text);
    else if (!narrow(&narrowed, &own))
        hg_findings_add(s->refusals,
                        "%s \"%s\" is %s in the model, but %s by the config, whose max_batch_size of %" PRId64 " %s",
                        s->role, own.name, hg_shape_format(&own.shape).text, hg_shape_format(&asked).text, batch,
                        batch ? "puts a batch before the dims" : "leaves the dims whole");
    else if (!out->is_reshaped)
        out->port.shape = narrowed;
}

static hg_status apply_port(const side *s, const hg_config_port *given, hg_signature_port *out) {
    const char *name = out->port.name;
    if (given->has_type && given->type != out->port.type)
        hg_findings_add(s->refusals, "%s \"%s\" is TYPE_%s in the model, but TYPE_%s in the config", s->role, name,
                        hg_type_name(out->port.type), hg_type_name(given->type));
    if (given->dims.rank)
        apply_shapes(s, given, out);
    else if (given->has_reshape)
        hg_findings_add(s->refusals, "%s \"%s\" has a reshape but no dims", s->role, name);
    if (given->format && given->dims.rank != 3)
        hg_findings_add(s->refusals, "input \"%s\" is %s, which needs three dims", name, given->format);
    if (given->is_optional) hg_findings_add(s->warnings, "input \"%s\" is optional, but the model needs it", name);
    out->format = given->format;
    if (!given->label_filename) return HG_OK;
    out->label_filename = hg_arena_text(s->arena, given->label_filename, strlen(given->label_filename), s->err);
    if (!out->label_filename) return HG_NO_MEMORY;
    const hg_status status =
        hg_repository_read_labels(s->config->folder, given->label_filename, s->arena, &out->labels, s->err);
    if (status == HG_OK || status == HG_NO_MEMORY) return status;
    hg_findings_add(s->refusals, "the label_filename of output \"%s\": %s", name, s->err->text);
    return HG_OK;
}

static void report_unknown(const side *s, const hg_config_port *given) {
    hg_findings names = {.arena = s->arena};
    for (size_t i = 0; i < s->count && s->refusals->count == 0; i++) hg_findings_add(&names, "%s", s->ports[i].name);
    hg_findings_add(given->is_optional ? s->warnings : s->refusals, "the model has no %s \"%.100s\"%s%s", s->role,
                    given->name, names.count ? ", but has: " : "", hg_findings_join(&names).text);
}

/* With `only_listed`, the ports are the config's, in its order. Otherwise they are the model's. */
static hg_status fill_side(const side *s, const hg_config_port *listed, bool only_listed, hg_signature_ports *out) {
    out->role = s->role;
    out->ports = hg_arena_array(s->arena, s->count, sizeof *out->ports, s->err);
    bool *is_listed = hg_arena_array(s->arena, s->count, sizeof *is_listed, s->err);
    if (!out->ports || !is_listed) return HG_NO_MEMORY;
    for (size_t i = 0; !only_listed && i < s->count; i++)
        out->ports[out->count++] = (hg_signature_port){s->ports[i], .index = i};
    for (const hg_config_port *given = listed; given; given = given->next) {
        size_t i = 0;
        while (i < s->count && strcmp(s->ports[i].name, given->name) != 0) i++;
        if (i == s->count) {
            report_unknown(s, given);
        } else if (is_listed[i]) {
            hg_findings_add(s->refusals, "%s \"%s\" is listed twice", s->role, given->name);
        } else {
            is_listed[i] = true;
            hg_signature_port *port = &out->ports[only_listed ? out->count++ : i];
            *port = (hg_signature_port){s->ports[i], .index = i};
            HG_TRY(apply_port(s, given, port));
        }
    }
    for (size_t i = 0; s->config->max_batch_size && i < out->count; i++) {
        const hg_port *own = &s->ports[out->ports[i].index];
        if (own->has_shape && (own->shape.rank == 0 || own->shape.dims[0] >= 0))
            hg_findings_add(s->refusals,
                            "%s \"%s\" is %s in the model, with no free first axis, so max_batch_size must be 0",
                            s->role, own->name, hg_shape_format(&own->shape).text);
    }
    return HG_OK;
}

static bool has_rows(const hg_signature_ports *list) {
    for (const hg_signature_port *each = list->ports; each < list->ports + list->count; each++)
        if (!each->port.has_shape || each->port.shape.rank < 2 || each->port.shape.dims[0] >= 0) return false;
    return list->count > 0;
}

hg_status hg_signature_fill(hg_signature *signature, const hg_model_config *config, const hg_model *model,
                            hg_findings *refusals, hg_findings *warnings, hg_error *err) {
    *signature = (hg_signature){.max_batch_size = config->max_batch_size, .limits_batch = config->max_batch_size > 0};
    side s = {config, refusals, warnings, refusals->arena, err, .role = "input"};
    s.ports = hg_model_inputs(model, &s.count);
    HG_TRY(fill_side(&s, config->inputs, false, &signature->inputs));
    s.role = "output";
    s.ports = hg_model_outputs(model, &s.count);
    HG_TRY(fill_side(&s, config->outputs, config->outputs != NULL, &signature->outputs));
    const bool says_shapes = config->has_max_batch_size || config->inputs || config->outputs;
    signature->is_unbatched = says_shapes && !config->max_batch_size;
    if (config->folder && !says_shapes && has_rows(&signature->inputs) && has_rows(&signature->outputs))
        signature->max_batch_size = ADVISED_BATCH_SIZE;
    return HG_OK;
}

static hg_status copy_text(const char *text, hg_arena *arena, const char **out, hg_error *err) {
    if (!text || !*text) return HG_OK;
    *out = hg_arena_text(arena, text, strlen(text), err);
    return *out ? HG_OK : HG_NO_MEMORY;
}

hg_status hg_signature_create(const hg_model_config *config, const hg_model *model, hg_arena *arena,
                              const hg_signature **out, hg_error *err) {
    const hg_model_config none = hg_model_config_default(NULL, arena);
    if (!config) config = &none;
    hg_signature *signature = hg_arena_array(arena, 1, sizeof *signature, err);
    if (!signature) return HG_NO_MEMORY;
    hg_findings refusals = {.arena = arena}, warnings = {.arena = arena};
    hg_findings_add_all(&warnings, &config->warnings);
    HG_TRY(hg_signature_fill(signature, config, model, &refusals, &warnings, err));
    if (refusals.count) {
        *err = hg_findings_join(&refusals);
        return HG_INVALID;
    }
    hg_version_policy *policy = &signature->version_policy;
    *policy = config->version_policy;
    if (policy->versions) {
        policy->versions = hg_arena_array(arena, policy->count, sizeof *policy->versions, err);
        if (!policy->versions) return HG_NO_MEMORY;
        memcpy(policy->versions, config->version_policy.versions, policy->count * sizeof *policy->versions);
    }
    HG_TRY(copy_text(config->default_model_filename, arena, &signature->default_model_filename, err));
    HG_TRY(copy_text(hg_findings_join(&warnings).text, arena, &signature->warning, err));
    *out = signature;
    return HG_OK;
}

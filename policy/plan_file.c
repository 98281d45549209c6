#include "policy/plan_file.h"

#include <math.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <stdio.h>

#include "base/utf8.h"
#include "base/wire/json_file.h"
#include "policy/calibrate/calibration.h"
#include "policy/planner.h"

static const char format_name[] = "helmgemm plans";
static const char *const objectives[] = {[HG_LEAST_ENERGY] = "energy", [HG_LEAST_LATENCY] = "latency"};
static const char *const phases[HG_PHASE_COUNT] = {[HG_PHASE_PREFILL] = "prefill", [HG_PHASE_DECODE] = "decode"};

typedef struct {
    const hg_model *model;
    const hg_device_list *devices;
    const hg_layer *layers;
    size_t layer_count;
    hg_error *err;
} setting;

static setting setting_of(const hg_model *model, const hg_device_list *devices, hg_error *err) {
    setting at = {model, devices, .err = err};
    at.layers = hg_model_layers(model, &at.layer_count);
    return at;
}

/* JSON has no infinity. Seventeen digits give back the same number. */
static void write_number(hg_text *out, const char *before, double number) {
    if (isfinite(number))
        hg_text_print(out, "%s%.17g", before, number);
    else
        hg_text_print(out, "%snull", before);
}

static void write_cost(hg_text *out, const char *before, hg_cost cost) {
    hg_text_print(out, "%s\"joules\": %.9g, \"ns\": %.9g}", before, cost.joules, cost.ns);
}

static void write_placement(hg_text *out, const setting *at, const char *before, hg_placement placement) {
    hg_text_print(out, "%s\"%s:%s\"", before, at->devices->devices[placement.device]->name,
                  hg_precision_name(placement.precision));
}

/* Over a plan's claims and what they hold for, to tell a file that was edited. It is no signature. */
static hg_fingerprint_text seal_of(const hg_book_key *key, const hg_verified_plan *entry) {
    char claims[256];
    const int length =
        snprintf(claims, sizeof claims, "%s %.17g %.17g %zu %d %.17g %.9g %.9g", entry->plan.id, entry->error,
                 entry->bound, entry->sample_count, (int)key->measure, key->max_ns, entry->cost.joules, entry->cost.ns);
    hg_fingerprint seal = key->model;
    hg_fingerprint_add(&seal, claims, hg_min(length, sizeof claims));
    hg_fingerprint_add(&seal, key->hardware.text, strlen(key->hardware.text));
    hg_fingerprint_add(&seal, &key->samples, sizeof key->samples);
    return hg_fingerprint_format(&seal);
}

static void write_helpers(hg_text *out, const setting *at, const hg_plan *plan) {
    if (!plan->helpers) return;
    for (size_t layer = 0; layer < at->layer_count; layer++)
        hg_text_quote(out, layer ? ", " : ",\n     \"splits\": [",
                      plan->helpers[layer] ? hg_team_format(at->devices, plan->helpers[layer]).text : "");
    hg_text_print(out, "]");
}

static void write_plan(hg_text *out, const setting *at, const hg_book_key *key, const hg_verified_plan *entry) {
    const hg_plan *plan = &entry->plan;
    hg_text_quote(out, "\n    {\"id\": ", plan->id);
    write_number(out, ", \"error\": ", entry->error);
    write_number(out, ", \"bound\": ", entry->bound);
    hg_text_print(out, ", \"held_out\": %zu, \"calibrated\": %s", entry->sample_count,
                  plan->calibration ? "true" : "false");
    for (hg_phase phase = 0; phase <= (plan->decode_layers ? HG_PHASE_DECODE : HG_PHASE_PREFILL); phase++) {
        hg_text_print(out, ",\n     \"%slayers\": [", phase == HG_PHASE_DECODE ? "decode_" : "");
        for (size_t layer = 0; layer < at->layer_count; layer++)
            write_placement(out, at, layer ? ", " : "", hg_plan_placement(plan, phase, layer));
        hg_text_print(out, "]");
    }
    write_helpers(out, at, plan);
    hg_text_quote(out, ",\n     \"seal\": ", seal_of(key, entry).text);
    write_cost(out, ", ", entry->cost);
}

static void write_layers(hg_text *out, const setting *at, const hg_book *book) {
    size_t next = 0;
    for (size_t layer = 0; layer < at->layer_count; layer++) {
        hg_text_quote(out, layer ? ",\n    {\"name\": " : "\n    {\"name\": ", at->layers[layer].name);
        hg_text_print(out, ", \"alternatives\": [");
        for (size_t first = next; next < book->alternative_count && book->alternatives[next].layer == layer; next++) {
            const hg_alternative *each = &book->alternatives[next];
            hg_text_print(out, "%s\n      {\"phase\": \"%s\"", next > first ? "," : "", phases[each->phase]);
            write_placement(out, at, ", \"placement\": ", each->placement);
            write_number(out, ", \"error\": ", each->error);
            hg_text_print(out, ", \"group\": %zu, \"memory_bound\": %s", each->group_size,
                          each->is_memory_bound ? "true" : "false");
            write_cost(out, ", ", each->cost);
        }
        hg_text_print(out, "]}");
    }
}

static void write_head(hg_text *out, const hg_book *book) {
    const hg_book_key *key = &book->key;
    hg_text_print(out, "{\n  \"format\": \"%s\",\n  \"version\": %d,\n  \"model\": \"%s\"", format_name,
                  HG_PLAN_FILE_VERSION, hg_fingerprint_format(&key->model).text);
    hg_text_quote(out, ",\n  \"hardware\": ", key->hardware.text);
    hg_text_print(out, ",\n  \"samples\": \"%s\",\n  \"measure\": \"%s\",\n  \"objective\": \"%s\",\n  \"batch\": %zu",
                  hg_fingerprint_format(&key->samples).text, hg_measure_name(key->measure), objectives[key->objective],
                  key->batch);
    write_number(out, ",\n  \"max_ns\": ", key->max_ns);
    write_cost(out, ",\n  \"exact\": {", book->exact_cost);
    hg_text_print(out, ",\n  \"budgets\": [");
    for (size_t i = 0; i < book->verdict_count; i++) {
        hg_text_quote(
            out, i ? ",\n    {\"budget\": " : "\n    {\"budget\": ", hg_budget_format(book->verdicts[i].budget).text);
        hg_text_quote(out, ", \"stays_exact\": ", book->verdicts[i].reason.text);
        hg_text_print(out, "}");
    }
}

hg_status hg_plan_file_write(const hg_book *book, const hg_model *model, const hg_device_list *devices, hg_arena *arena,
                             hg_span *out, hg_error *err) {
    const setting at = setting_of(model, devices, err);
    hg_text text = {.arena = arena, .err = err};
    write_head(&text, book);
    hg_text_print(&text, "],\n  \"plans\": [");
    for (size_t i = 0; i < book->plan_count; i++) {
        if (i) hg_text_print(&text, ",");
        write_plan(&text, &at, &book->key, &book->plans[i]);
    }
    hg_text_print(&text, "],\n  \"curve\": [");
    for (size_t i = 0; i < book->curve_count; i++) {
        hg_text_quote(&text, i ? ",\n    {\"id\": " : "\n    {\"id\": ", book->curve[i].id);
        write_number(&text, ", \"error\": ", book->curve[i].error);
        write_number(&text, ", \"bound\": ", book->curve[i].bound);
        write_cost(&text, ", ", book->curve[i].cost);
    }
    hg_text_print(&text, "],\n  \"layers\": [");
    write_layers(&text, &at, book);
    hg_text_print(&text, "],\n  \"calibration\": \"");
    if (book->calibration_bytes > HG_MAX_PLAN_FILE_BYTES / 2)
        return hg_fail(err, HG_UNSUPPORTED, "the calibration is too large for a plan file");
    char *room = hg_text_reserve(&text, book->calibration_bytes / 3 * 4 + 16);
    if (room) text.bytes += EVP_EncodeBlock((uint8_t *)room, book->calibration_data, (int)book->calibration_bytes);
    hg_text_add(&text, "\"\n}\n", sizeof "\"\n}\n");
    *out = (hg_span){text.data, text.bytes - 1};
    return hg_text_status(&text);
}

static const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static hg_status read_number(const setting *at, const json_t *object, const char *key, double most, double *out) {
    const json_t *number = json_object_get(object, key);
    *out = json_is_null(number) ? INFINITY : json_number_value(number);
    if ((json_is_number(number) || json_is_null(number)) && *out >= 0 && *out <= most) return HG_OK;
    return hg_fail(at->err, HG_INVALID, "\"%s\" must be a number from 0 to %g", key, most);
}

static hg_status read_count(const setting *at, const json_t *object, const char *key, size_t *out) {
    double number;
    HG_TRY(read_number(at, object, key, 1e9, &number));
    *out = (size_t)number;
    return HG_OK;
}

static hg_status read_cost(const setting *at, const json_t *object, hg_cost *out) {
    HG_TRY(read_number(at, object, "joules", 1e30, &out->joules));
    return read_number(at, object, "ns", 1e30, &out->ns);
}

static hg_status read_choice(const setting *at, const json_t *object, const char *key, const char *const names[2],
                             unsigned *out) {
    *out = strcmp(text_of(object, key), names[0]) != 0;
    if (strcmp(text_of(object, key), names[*out]) == 0) return HG_OK;
    return hg_fail(at->err, HG_INVALID, "\"%s\" must be \"%s\" or \"%s\"", key, names[0], names[1]);
}

static hg_status read_list(const setting *at, const json_t *object, const char *key, size_t most, const json_t **out) {
    *out = json_object_get(object, key);
    if (json_is_array(*out) && json_array_size(*out) <= most) return HG_OK;
    return hg_fail(at->err, HG_INVALID, "\"%s\" must be a list of at most %zu", key, most);
}

/* HG_NOT_FOUND if this machine lacks it. */
static hg_status read_placement(const setting *at, const json_t *value, hg_placement *out) {
    const char *text = json_string_value(value), *colon = text ? strrchr(text, ':') : NULL;
    if (!colon || !hg_precision_parse(colon + 1, &out->precision))
        return hg_fail(at->err, HG_INVALID, "a placement must be like \"cpu:int8\"");
    char device[sizeof at->devices->devices[0]->name + 1];
    snprintf(device, sizeof device, "%.*s", (int)hg_min(colon - text, sizeof device), text);
    out->device = hg_device_index(at->devices, device);
    if (out->device < at->devices->count && hg_device_has(at->devices->devices[out->device], out->precision))
        return HG_OK;
    return hg_fail(at->err, HG_NOT_FOUND, "this machine has no %.40s", text);
}

static hg_status read_placements(const setting *at, const json_t *list, hg_arena *arena, hg_placement **out) {
    if (!json_is_array(list) || json_array_size(list) != at->layer_count)
        return hg_fail(at->err, HG_INVALID, "it must place each of the model's %zu layers", at->layer_count);
    *out = hg_arena_array(arena, at->layer_count, sizeof **out, at->err);
    if (!*out) return HG_NO_MEMORY;
    for (size_t i = 0; i < at->layer_count; i++) HG_TRY(read_placement(at, json_array_get(list, i), &(*out)[i]));
    return HG_OK;
}

static hg_status read_helpers(const setting *at, const json_t *list, hg_arena *arena, hg_plan *plan) {
    if (!json_is_array(list) || json_array_size(list) != at->layer_count)
        return hg_fail(at->err, HG_INVALID, "\"splits\" must list each of the model's %zu layers", at->layer_count);
    plan->helpers = hg_arena_array(arena, at->layer_count, sizeof *plan->helpers, at->err);
    if (!plan->helpers) return HG_NO_MEMORY;
    for (size_t i = 0, device; i < at->layer_count; i++) {
        const char *team = json_string_value(json_array_get(list, i));
        if (team && !*team) continue;
        if (!team || !strchr(team, '+') || plan->layers[i].device != HG_CPU_DEVICE || !at->layers[i].weight_count)
            return hg_fail(at->err, HG_INVALID, "a split must be like \"cpu+cuda:0\", of a CPU layer that has weights");
        HG_TRY(hg_team_parse(at->devices, team, &device, &plan->helpers[i], at->err));
    }
    return HG_OK;
}

static hg_status read_plan(const setting *at, const json_t *object, hg_book *book, hg_verified_plan *out) {
    *out = (hg_verified_plan){0};
    hg_plan *plan = &out->plan;
    HG_TRY(read_number(at, object, "error", INFINITY, &out->error));
    HG_TRY(read_number(at, object, "bound", INFINITY, &out->bound));
    HG_TRY(read_count(at, object, "held_out", &out->sample_count));
    HG_TRY(read_cost(at, object, &out->cost));
    HG_TRY(read_placements(at, json_object_get(object, "layers"), &book->arena, &plan->layers));
    const json_t *decode = hg_json_member(object, "decode_layers");
    if (decode && !hg_model_has_phases(at->model))
        return hg_fail(at->err, HG_INVALID, "this model's decoding cannot be placed apart");
    if (decode) HG_TRY(read_placements(at, decode, &book->arena, &plan->decode_layers));
    const json_t *splits = hg_json_member(object, "splits");
    if (splits) HG_TRY(read_helpers(at, splits, &book->arena, plan));
    if (json_is_true(json_object_get(object, "calibrated"))) plan->calibration = book->calibration;
    hg_plan_name(plan, at->layer_count, at->devices);
    if (strcmp(seal_of(&book->key, out).text, text_of(object, "seal")) != 0) out->bound = INFINITY;
    return HG_OK;
}

static hg_status read_plans(const setting *at, const json_t *root, bool is_from_here, hg_book *book) {
    const json_t *list;
    HG_TRY(read_list(at, root, "plans", HG_MAX_BUDGETS, &list));
    for (size_t i = 0; i < json_array_size(list); i++) {
        hg_verified_plan *entry = &book->plans[book->plan_count];
        const hg_status status = read_plan(at, json_array_get(list, i), book, entry);
        if (status == HG_NOT_FOUND && !is_from_here && (book->plan_count || i + 1 < json_array_size(list))) continue;
        if (status != HG_OK)
            return hg_context(at->err, status == HG_NOT_FOUND ? HG_INVALID : status, "plan %zu", i + 1);
        if (!is_from_here) entry->bound = INFINITY;
        book->plan_count++;
    }
    return HG_OK;
}

static void copy_text(char *out, size_t room, const char *text) {
    snprintf(out, room, "%s", text);
    hg_utf8_repair(out);
}

static hg_status read_verdicts(const setting *at, const json_t *root, bool is_from_here, hg_book *book) {
    const json_t *list;
    HG_TRY(read_list(at, root, "budgets", HG_MAX_BUDGETS, &list));
    for (; book->verdict_count < json_array_size(list); book->verdict_count++) {
        const json_t *object = json_array_get(list, book->verdict_count);
        hg_verdict *verdict = &book->verdicts[book->verdict_count];
        HG_TRY(hg_budget_parse(text_of(object, "budget"), &verdict->budget, at->err));
        const char *reason = is_from_here ? text_of(object, "stays_exact") : "";
        if (!hg_book_choose(book, verdict->budget))
            copy_text(verdict->reason.text, sizeof verdict->reason.text,
                      *reason ? reason : "no plan for it has been verified here");
    }
    return HG_OK;
}

static hg_status read_curve(const setting *at, const json_t *root, hg_book *book) {
    const json_t *list;
    HG_TRY(read_list(at, root, "curve", 1000, &list));
    book->curve = hg_arena_array(&book->arena, json_array_size(list), sizeof *book->curve, at->err);
    if (!book->curve) return HG_NO_MEMORY;
    for (; book->curve_count < json_array_size(list); book->curve_count++) {
        const json_t *object = json_array_get(list, book->curve_count);
        hg_curve_point *point = &book->curve[book->curve_count];
        copy_text(point->id, sizeof point->id, text_of(object, "id"));
        HG_TRY(read_number(at, object, "error", 1e300, &point->error));
        HG_TRY(read_number(at, object, "bound", INFINITY, &point->bound));
        HG_TRY(read_cost(at, object, &point->cost));
    }
    return HG_OK;
}

static hg_status read_alternative(const setting *at, const json_t *object, hg_alternative *out) {
    unsigned phase;
    HG_TRY(read_choice(at, object, "phase", phases, &phase));
    out->phase = phase;
    out->is_memory_bound = json_is_true(json_object_get(object, "memory_bound"));
    HG_TRY(read_number(at, object, "error", INFINITY, &out->error));
    HG_TRY(read_count(at, object, "group", &out->group_size));
    if (isinf(out->error) && !out->group_size) out->error = NAN;
    HG_TRY(read_cost(at, object, &out->cost));
    return read_placement(at, json_object_get(object, "placement"), &out->placement) == HG_OK ? HG_OK : HG_INVALID;
}

/* Another release may fuse the same file into other layers, so their names are checked too. */
static hg_status read_layers(const setting *at, const json_t *root, bool is_from_here, hg_book *book) {
    const json_t *layers = json_object_get(root, "layers"), *list;
    if (json_array_size(layers) != at->layer_count)
        return hg_fail(at->err, HG_INVALID, "it lists %zu layers, and the model has %zu", json_array_size(layers),
                       at->layer_count);
    hg_text all = {.arena = &book->arena, .err = at->err};
    for (size_t layer = 0; layer < at->layer_count; layer++) {
        const json_t *object = json_array_get(layers, layer);
        const char *name = text_of(object, "name");
        /* A name that is not UTF-8 was written with U+FFFD. */
        if (strcmp(name, at->layers[layer].name) != 0 && !strstr(name, "\xef\xbf\xbd"))
            return hg_fail(at->err, HG_INVALID, "layer %zu is not the model's %s", layer + 1, at->layers[layer].name);
        HG_TRY(
            read_list(at, object, "alternatives", (size_t)HG_PHASE_COUNT * HG_MAX_DEVICES * HG_PRECISION_COUNT, &list));
        for (size_t i = 0; is_from_here && i < json_array_size(list); i++) {
            hg_alternative found = {.layer = layer};
            HG_TRY(read_alternative(at, json_array_get(list, i), &found));
            hg_text_add(&all, &found, sizeof found);
        }
    }
    book->alternatives = (hg_alternative *)all.data;
    book->alternative_count = all.bytes / sizeof(hg_alternative);
    return hg_text_status(&all);
}

static hg_status read_calibration(const setting *at, const json_t *root, hg_book *book) {
    const char *text = text_of(root, "calibration");
    const size_t length = strlen(text);
    if (!length) return HG_OK;
    uint8_t *data = hg_arena_bytes(&book->arena, length / 4 * 3 + 3, at->err);
    if (!data) return HG_NO_MEMORY;
    const int padded = EVP_DecodeBlock(data, (const uint8_t *)text, (int)length);
    if (padded < 3) return hg_fail(at->err, HG_INVALID, "\"calibration\" is not base64");
    book->calibration_data = data;
    book->calibration_bytes = padded - (text[length - 1] == '=') - (text[length - 2] == '=');
    return hg_calibration_read(data, book->calibration_bytes, at->layers, at->layer_count, &book->arena,
                               &book->calibration, at->err);
}

static hg_status read_key(const setting *at, const json_t *root, hg_book_key *key) {
    if (strcmp(text_of(root, "format"), format_name) != 0) return hg_fail(at->err, HG_INVALID, "it is not a plan file");
    const double version = json_number_value(json_object_get(root, "version"));
    if (version != HG_PLAN_FILE_VERSION)
        return hg_fail(at->err, HG_UNSUPPORTED, "it is of version %g, and this release reads version %d", version,
                       HG_PLAN_FILE_VERSION);
    if (strcmp(text_of(root, "model"), hg_fingerprint_format(&key->model).text) != 0)
        return hg_fail(at->err, HG_INVALID,
                       "it is for another model file: its hash begins %.12s, and this model's %.12s",
                       text_of(root, "model"), hg_fingerprint_format(&key->model).text);
    size_t bytes = 0;
    if (!OPENSSL_hexstr2buf_ex(key->samples.bytes, sizeof key->samples, &bytes, text_of(root, "samples"), '\0') ||
        bytes != sizeof key->samples)
        return hg_fail(at->err, HG_INVALID, "\"samples\" must be a SHA-256");
    HG_TRY(hg_measure_parse(text_of(root, "measure"), &key->measure, at->err));
    unsigned objective;
    HG_TRY(read_choice(at, root, "objective", objectives, &objective));
    key->objective = objective;
    HG_TRY(read_count(at, root, "batch", &key->batch));
    return read_number(at, root, "max_ns", 1e30, &key->max_ns);
}

static hg_status read_book(const setting *at, const json_t *root, hg_book *book) {
    HG_TRY(read_key(at, root, &book->key));
    const bool is_from_here = strcmp(text_of(root, "hardware"), book->key.hardware.text) == 0;
    HG_TRY(read_cost(at, json_object_get(root, "exact"), &book->exact_cost));
    HG_TRY(read_layers(at, root, is_from_here, book));
    HG_TRY(read_calibration(at, root, book));
    HG_TRY(read_plans(at, root, is_from_here, book));
    HG_TRY(read_verdicts(at, root, is_from_here, book));
    return is_from_here ? read_curve(at, root, book) : HG_OK;
}

hg_status hg_plan_file_read(hg_span text, const hg_model *model, const hg_device_list *devices, hg_book *book,
                            hg_error *err) {
    if (text.bytes > HG_MAX_PLAN_FILE_BYTES)
        return hg_fail(err, HG_INVALID, "a plan file has %d MiB at most", HG_MAX_PLAN_FILE_BYTES >> 20);
    const size_t mark_bytes = text.bytes >= 3 && memcmp(text.data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_error_t fault;
    json_t *root = json_loadb(text.data + mark_bytes, text.bytes - mark_bytes, JSON_DECODE_INT_AS_REAL, &fault);
    if (!root) return hg_fail(err, HG_INVALID, "it is not JSON: line %d: %s", fault.line, fault.text);
    const setting at = setting_of(model, devices, err);
    const hg_status status = read_book(&at, root, book);
    json_decref(root);
    if (status != HG_OK) book->plan_count = 0;
    return status;
}

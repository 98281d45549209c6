/* `hgctl models` */
#include "base/wire/table.h"
#include "clients/hgctl/session.h"

static bool print_index(hgctl_session *session, const json_t *models) {
    const char *const fields[] = {"name", "version", "state", "reason"};
    bool has_reason = false;
    for (size_t i = 0; i < json_array_size(models); i++)
        has_reason |= *hgctl_string(json_array_get(models, i), "reason");
    const char *alignments = has_reason ? "lrll" : "lrl";
    hg_table table;
    hg_table_init(&table, alignments, fields, &session->arena, &session->error);
    for (size_t i = 0; i < json_array_size(models); i++)
        for (size_t column = 0; alignments[column]; column++)
            hg_table_add(&table, "%s", hgctl_string(json_array_get(models, i), fields[column]));
    return hgctl_check(session, hg_table_print(&table));
}

static void add_ports(hg_table *table, const json_t *model, const char *role, const json_t *ports) {
    for (size_t i = 0; i < json_array_size(ports); i++) {
        const json_t *port = json_array_get(ports, i);
        char shape[256] = "";
        json_dumpb(json_object_get(port, "shape"), shape, sizeof shape - 1, JSON_COMPACT);
        const char *cells[] = {hgctl_string(model, "name"), role, hgctl_string(port, "name"),
                               hgctl_string(port, "datatype"), shape};
        for (size_t column = 0; column < HG_COUNT(cells); column++) hg_table_add(table, "%s", cells[column]);
    }
}

static bool print_ports(hgctl_session *session, const json_t *model) {
    hg_table table;
    hg_table_init(&table, "lllll", (const char *[]){"model", "role", "name", "datatype", "shape"}, &session->arena,
                  &session->error);
    add_ports(&table, model, "input", json_object_get(model, "inputs"));
    add_ports(&table, model, "output", json_object_get(model, "outputs"));
    return hgctl_check(session, hg_table_print(&table));
}

typedef struct {
    const char *verb, *method, *path;
    bool (*print)(hgctl_session *session, const json_t *reply); /* NULL if success says it all */
} action;

static const action actions[] = {
    {"list", "POST", "/v2/repository/index", print_index},
    {"show", "GET", "/v2/models/%s", print_ports},
    {"load", "POST", "/v2/repository/models/%s/load", NULL},
    {"unload", "POST", "/v2/repository/models/%s/unload", NULL},
};

static bool perform(hgctl_session *session, const action *chosen, const char *name) {
    helmgemm_call *call = helmgemm_call_create(session->client, chosen->method, chosen->path, name);
    json_t *reply = chosen->print ? hgctl_run_for_json(session, call) : NULL;
    bool is_done = chosen->print ? reply != NULL : hgctl_run(session, call);
    if (reply && session->wants_json) {
        json_dumpf(reply, stdout, JSON_COMPACT);
        putchar('\n');
    } else if (reply) {
        is_done = chosen->print(session, reply);
    }
    json_decref(reply);
    helmgemm_call_destroy(call);
    return is_done;
}

bool hgctl_models(hgctl_session *session) {
    const char *verb = session->operand_count ? session->operands[0] : "list";
    const action *chosen = actions;
    while (chosen < actions + HG_COUNT(actions) && strcmp(chosen->verb, verb) != 0) chosen++;
    if (chosen == actions + HG_COUNT(actions) || (chosen == actions) != (session->operand_count < 2))
        return hgctl_fail(session, HGCTL_USAGE, "expected list, or show, load or unload and models' names");
    if (chosen == actions) return perform(session, chosen, NULL);
    for (size_t i = 1; i < session->operand_count; i++)
        if (!perform(session, chosen, session->operands[i])) return false;
    return true;
}

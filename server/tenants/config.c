/* The file's sections, and what must hold across them. */
#include <openssl/crypto.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "server/tenants/settings.h"
#include "store/row.h"

/* Keys are found by that much of their hashes, and then compared whole in constant time. */
enum { INDEXED_BYTES = 8 };

static const char *const section_names[HG_SECTION_NONE] = {"tenant", "operator", "admin", "server", "model"};

const char *hg_role_name(hg_role role) { return section_names[role]; }

static hg_status check_name(const char *name, hg_error *err) {
    if (strlen(name) > HG_ROW_MAX_TEXT_BYTES)
        return hg_fail(err, HG_INVALID, "the name is over %d bytes", HG_ROW_MAX_TEXT_BYTES);
    if (*name == '"' || *name == '\'') return hg_fail(err, HG_INVALID, "a name takes no quotes");
    for (size_t bytes; *name; name += bytes)
        if (!(bytes = hg_utf8_printable_bytes(name)))
            return hg_fail(err, HG_INVALID, "the name has a control character, or is not UTF-8");
    return HG_OK;
}

static hg_status begin_named_section(hg_config_draft *draft, const char *name, size_t length, hg_error *err) {
    if (!length) return hg_fail(err, HG_INVALID, "expected a name, as in [%s NAME]", section_names[draft->section]);
    name = hg_arena_text(&draft->config->arena, name, length, err);
    if (!name) return HG_NO_MEMORY;
    HG_TRY(check_name(name, err));
    if (draft->section == HG_SECTION_MODEL) {
        draft->model = name;
        return HG_OK;
    }
    draft->party = hg_arena_bytes(&draft->config->arena, sizeof *draft->party, err);
    if (!draft->party) return HG_NO_MEMORY;
    *draft->party = (hg_party){name, draft->section, draft->line->number, .weight = 1};
    hg_text_add(&draft->parties, &draft->party, sizeof(hg_party *));
    return hg_text_status(&draft->parties);
}

static hg_status begin_section(hg_config_draft *draft, const char *heading, hg_error *err) {
    heading += strspn(heading, " \t");
    const size_t kind_bytes = strcspn(heading, " \t");
    const char *name = heading + kind_bytes + strspn(heading + kind_bytes, " \t"), *end = strchr(name, 0);
    while (end > name && (end[-1] == ' ' || end[-1] == '\t')) end--;
    draft->given = 0;
    for (draft->section = 0; draft->section < HG_SECTION_NONE; draft->section++)
        if (strlen(section_names[draft->section]) == kind_bytes &&
            strncmp(section_names[draft->section], heading, kind_bytes) == 0)
            break;
    if (draft->section == HG_SECTION_NONE || (draft->section == HG_SECTION_SERVER && *name))
        return hg_fail(err, HG_INVALID,
                       "there is no section [%.40s]; there are [server], [tenant NAME], [operator NAME], "
                       "[admin NAME], [model NAME] and [end]",
                       heading);
    if (draft->section != HG_SECTION_SERVER) return begin_named_section(draft, name, end - name, err);
    if (draft->has_server_section) return hg_fail(err, HG_INVALID, "[server] is given twice");
    draft->has_server_section = true;
    return HG_OK;
}

static hg_status take_line(void *context, const hg_ini_line *line, hg_error *err) {
    hg_config_draft *draft = context;
    draft->line = line;
    return line->name ? hg_config_set(draft, err) : begin_section(draft, line->value, err);
}

static int compare_parties(const void *left, const void *right) {
    return strcmp((*(const hg_party *const *)left)->name, (*(const hg_party *const *)right)->name);
}

static int compare_keys(const void *left, const void *right) { return memcmp(left, right, INDEXED_BYTES); }

static int compare_models(const void *left, const void *right) {
    return strcmp(((const hg_model_setting *)left)->model, ((const hg_model_setting *)right)->model);
}

/* Sorts them, and gives the index of one that equals the one before it, or 0. */
static size_t sort_and_find_twin(void *items, size_t count, size_t item_bytes,
                                 int (*compare)(const void *, const void *)) {
    if (count) qsort(items, count, item_bytes, compare);
    for (size_t i = 1; i < count; i++)
        if (compare((char *)items + (i - 1) * item_bytes, (char *)items + i * item_bytes) == 0) return i;
    return 0;
}

static hg_status refuse_twins(const char *what, int one_line, int other_line, hg_error *err) {
    return hg_fail(err, HG_INVALID, "line %d: line %d has the same %s", (int)hg_max(one_line, other_line),
                   (int)hg_min(one_line, other_line), what);
}

static hg_status sort(hg_config *config, hg_error *err) {
    size_t twin = sort_and_find_twin(config->parties, config->party_count, sizeof(hg_party *), compare_parties);
    if (twin) return refuse_twins("name", config->parties[twin - 1]->line, config->parties[twin]->line, err);
    twin = sort_and_find_twin(config->keys, config->key_count, sizeof *config->keys, compare_keys);
    if (twin) return refuse_twins("key", config->keys[twin - 1].line, config->keys[twin].line, err);
    hg_model_setting *budgets = config->model_budgets.items;
    twin = sort_and_find_twin(budgets, config->model_budgets.count, sizeof *budgets, compare_models);
    return twin ? hg_fail(err, HG_INVALID, "[model %s] is given twice", budgets[twin].model) : HG_OK;
}

static hg_status check_party(const hg_party *party, hg_error *err) {
    if (party->role == HG_ROLE_TENANT) return hg_budget_range_check(&party->budgets, err);
    if (strcmp(party->name, HG_DEFAULT_TENANT) == 0) return hg_fail(err, HG_INVALID, "that name is a tenant's");
    return party->key_count ? HG_OK : hg_fail(err, HG_INVALID, "it needs a key");
}

static hg_status check(const hg_config *config, hg_error *err) {
    for (size_t i = 0; i < config->party_count; i++) {
        const hg_party *party = config->parties[i];
        if (check_party(party, err) != HG_OK)
            return hg_context(err, HG_INVALID, "line %d: [%s %s]", party->line, hg_role_name(party->role), party->name);
    }
    if (config->unknown_tenants != HG_UNKNOWN_DEFAULT || hg_config_find_name(config, HG_DEFAULT_TENANT)) return HG_OK;
    return hg_fail(err, HG_INVALID, "unknown_tenants = default needs a section [tenant default], with their limits");
}

hg_status hg_config_parse(hg_config *config, const char *text, size_t bytes, hg_error *err) {
    *config = (hg_config){0};
    const hg_text empty = {.arena = &config->arena, .err = err};
    hg_config_draft draft = {config, empty, empty, empty, empty, .section = HG_SECTION_NONE};
    HG_TRY(hg_ini_parse(text, bytes, take_line, &draft, err));
    config->parties = (void *)draft.parties.data;
    config->party_count = draft.parties.bytes / sizeof(hg_party *);
    config->keys = (void *)draft.keys.data;
    config->key_count = draft.keys.bytes / sizeof *config->keys;
    config->gateways = (void *)draft.gateways.data;
    config->gateway_count = draft.gateways.bytes / sizeof *config->gateways;
    config->model_budgets.items = (void *)draft.model_budgets.data;
    config->model_budgets.count = draft.model_budgets.bytes / sizeof(hg_model_setting);
    HG_TRY(sort(config, err));
    return check(config, err);
}

hg_status hg_config_load(hg_config *config, const char *path, hg_error *err) {
    *config = (hg_config){0};
    hg_arena arena = {0};
    const char *text;
    size_t bytes;
    hg_status status = hg_ini_load(path, &arena, &text, &bytes, err);
    if (status == HG_OK) status = hg_config_parse(config, text, bytes, err);
    hg_arena_fini(&arena);
    return status == HG_OK ? HG_OK : hg_context(err, status, "%s", path);
}

void hg_config_fini(hg_config *config) { hg_arena_fini(&config->arena); }

const hg_party *hg_config_find_name(const hg_config *config, const char *name) {
    if (!config->party_count) return NULL;
    const hg_party *wanted = &(hg_party){.name = name};
    const hg_party **found =
        bsearch(&wanted, config->parties, config->party_count, sizeof(hg_party *), compare_parties);
    return found ? *found : NULL;
}

const hg_party *hg_config_find_key(const hg_config *config, const hg_key_hash *hash) {
    if (!config->key_count) return NULL;
    const hg_listed_key *found = bsearch(hash, config->keys, config->key_count, sizeof *found, compare_keys);
    return found && CRYPTO_memcmp(&found->hash, hash, sizeof *hash) == 0 ? found->party : NULL;
}

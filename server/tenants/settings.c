#include "server/tenants/settings.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/amounts.h"

#define MIN_WEIGHT 0.001
#define MAX_WEIGHT 1000.0

enum { MAX_CONCURRENCY = 1000000, SHOWN_BYTES = 40 };

/* `text` is in the config's arena. */
typedef hg_status setter(hg_config_draft *draft, const char *text, hg_error *err);

static hg_status add_gateway(hg_config_draft *draft, const char *text, hg_error *err) {
    hg_network network = {0};
    HG_TRY(hg_network_parse(text, &network, err));
    hg_text_add(&draft->gateways, &network, sizeof network);
    return hg_text_status(&draft->gateways);
}

static hg_status set_tenant_header(hg_config_draft *draft, const char *text, hg_error *err) {
    draft->config->tenant_header = text;
    for (; *text; text++)
        if (!isalnum((unsigned char)*text) && !strchr("-_.", *text))
            return hg_fail(err, HG_INVALID, "expected the name of a header, such as X-Tenant");
    return HG_OK;
}

static hg_status set_unknown_tenants(hg_config_draft *draft, const char *text, hg_error *err) {
    const bool is_refused = strcmp(text, "refuse") == 0;
    draft->config->unknown_tenants = is_refused ? HG_UNKNOWN_REFUSED : HG_UNKNOWN_DEFAULT;
    return is_refused || strcmp(text, "default") == 0 ? HG_OK : hg_fail(err, HG_INVALID, "expected refuse or default");
}

static hg_status set_factor(hg_config_draft *draft, const char *option, const char *text, hg_error *err) {
    hg_question question = {.factors = draft->config->factors};
    HG_TRY(hg_question_set(&question, option, text, err));
    draft->config->factors = question.factors;
    return HG_OK;
}

static hg_status set_price(hg_config_draft *draft, const char *text, hg_error *err) {
    return set_factor(draft, "price-per-kwh", text, err);
}

static hg_status set_currency(hg_config_draft *draft, const char *text, hg_error *err) {
    return set_factor(draft, "currency", text, err);
}

static hg_status set_co2(hg_config_draft *draft, const char *text, hg_error *err) {
    return set_factor(draft, "co2-per-kwh", text, err);
}

static hg_status set_model_budget(hg_config_draft *draft, const char *text, hg_error *err) {
    HG_TRY(hg_budget_parse(text, &(hg_budget){0}, err));
    hg_text_add(&draft->model_budgets, &(hg_model_setting){draft->model, text}, sizeof(hg_model_setting));
    return hg_text_status(&draft->model_budgets);
}

static hg_status add_key(hg_config_draft *draft, const char *text, hg_error *err) {
    hg_listed_key key = {.party = draft->party, .line = draft->line->number};
    HG_TRY(hg_key_hash_parse(text, &key.hash, err));
    draft->party->key_count++;
    hg_text_add(&draft->keys, &key, sizeof key);
    return hg_text_status(&draft->keys);
}

static hg_status add_model(hg_config_draft *draft, const char *text, hg_error *err) {
    hg_model_pattern *pattern = hg_arena_bytes(&draft->config->arena, sizeof *pattern, err);
    if (!pattern) return HG_NO_MEMORY;
    *pattern = (hg_model_pattern){draft->party->models, text};
    draft->party->models = pattern;
    return HG_OK;
}

static hg_status set_weight(hg_config_draft *draft, const char *text, hg_error *err) {
    char *end;
    const double weight = draft->party->weight = strtod(text, &end);
    if (!*end && weight >= MIN_WEIGHT && weight <= MAX_WEIGHT) return HG_OK;
    return hg_fail(err, HG_INVALID, "expected a number from %g to %g", MIN_WEIGHT, MAX_WEIGHT);
}

static hg_status set_budget(hg_config_draft *draft, const char *text, hg_error *err) {
    draft->party->budgets.has_usual = true;
    return hg_budget_parse(text, &draft->party->budgets.usual, err);
}

static hg_status set_min_budget(hg_config_draft *draft, const char *text, hg_error *err) {
    return hg_budget_parse(text, &draft->party->budgets.least, err);
}

static hg_status set_max_budget(hg_config_draft *draft, const char *text, hg_error *err) {
    draft->party->budgets.has_most = true;
    return hg_budget_parse(text, &draft->party->budgets.most, err);
}

static hg_status set_share_batches(hg_config_draft *draft, const char *text, hg_error *err) {
    bool shares;
    HG_TRY(hg_parse_yes_or_no(text, &shares, err));
    draft->party->shares_no_batch = !shares;
    return HG_OK;
}

static hg_status set_concurrency(hg_config_draft *draft, const char *text, hg_error *err) {
    return hg_parse_count(text, MAX_CONCURRENCY, &draft->party->limits.concurrency, err);
}

static hg_status add_requests(hg_config_draft *draft, const char *text, hg_error *err) {
    return hg_quota_parse_requests(text, &draft->party->limits, err);
}

static hg_status add_joules(hg_config_draft *draft, const char *text, hg_error *err) {
    return hg_quota_parse_joules(text, &draft->party->limits, err);
}

static hg_status set_max_body(hg_config_draft *draft, const char *text, hg_error *err) {
    return hg_parse_bytes(text, &draft->party->max_body_bytes, err);
}

static hg_status set_max_resident(hg_config_draft *draft, const char *text, hg_error *err) {
    return hg_parse_bytes(text, &draft->party->max_resident_bytes, err);
}

enum {
    TENANT = 1 << HG_ROLE_TENANT,
    ROLES = (1 << HG_ROLE_COUNT) - 1,
    SERVER = 1 << HG_SECTION_SERVER,
    MODEL = 1 << HG_SECTION_MODEL,
};

typedef struct {
    const char *name;
    unsigned sections;
    enum { ONCE, REPEATABLE, WORDS /* repeatable, and set word by word */ } form;
    setter *set;
} setting;

static const setting settings[] = {
    {"gateway", SERVER, WORDS, add_gateway},
    {"tenant_header", SERVER, ONCE, set_tenant_header},
    {"unknown_tenants", SERVER, ONCE, set_unknown_tenants},
    {"price_per_kwh", SERVER, ONCE, set_price},
    {"currency", SERVER, ONCE, set_currency},
    {"co2_per_kwh", SERVER, ONCE, set_co2},
    {"budget", MODEL, ONCE, set_model_budget},
    {"key", ROLES, WORDS, add_key},
    {"models", TENANT, WORDS, add_model},
    {"weight", TENANT, ONCE, set_weight},
    {"budget", TENANT, ONCE, set_budget},
    {"min_budget", TENANT, ONCE, set_min_budget},
    {"max_budget", TENANT, ONCE, set_max_budget},
    {"share_batches", TENANT, ONCE, set_share_batches},
    {"concurrency", TENANT, ONCE, set_concurrency},
    {"requests", TENANT, REPEATABLE, add_requests},
    {"joules", TENANT, REPEATABLE, add_joules},
    {"max_body", TENANT, ONCE, set_max_body},
    {"max_resident", TENANT, ONCE, set_max_resident},
};

/* A name is shown only if it looks like one: a key that was pasted there must not reach the log. */
static hg_status refuse_name(const hg_config_draft *draft, const char *name, hg_error *err) {
    char known[256] = "";
    for (size_t i = 0, used = 0; i < HG_COUNT(settings); i++)
        if (settings[i].sections >> draft->section & 1)
            used += snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "", settings[i].name);
    return hg_fail(err, HG_INVALID, "this section has no setting '%s'; it has: %s",
                   strlen(name) <= SHOWN_BYTES ? name : "...", known);
}

static hg_status apply(hg_config_draft *draft, const setting *found, hg_error *err) {
    static const char separators[] = ", \t";
    const uint32_t bit = 1u << (found - settings);
    const char *value = draft->line->value;
    if (found->form == ONCE && draft->given & bit) return hg_fail(err, HG_INVALID, "it is given twice in this section");
    if (!value[strspn(value, separators)]) return hg_fail(err, HG_INVALID, "it needs a value");
    if (strchr(value, '"') || *value == '\'') return hg_fail(err, HG_INVALID, "a value takes no quotes");
    draft->given |= bit;
    char *rest = hg_arena_text(&draft->config->arena, value, strlen(value), err);
    if (!rest) return HG_NO_MEMORY;
    if (found->form != WORDS) return found->set(draft, rest, err);
    for (const char *word; (word = strsep(&rest, separators));)
        if (*word) HG_TRY(found->set(draft, word, err));
    return HG_OK;
}

hg_status hg_config_set(hg_config_draft *draft, hg_error *err) {
    const char *name = draft->line->name;
    if (draft->section == HG_SECTION_NONE)
        return hg_fail(err, HG_INVALID, "a setting needs a heading before it, such as [server] or [tenant NAME]");
    for (const setting *each = settings; each < settings + HG_COUNT(settings); each++) {
        if (!(each->sections >> draft->section & 1) || strcmp(each->name, name) != 0) continue;
        const hg_status status = apply(draft, each, err);
        return status == HG_OK ? HG_OK : hg_context(err, status, "%s", name);
    }
    return refuse_name(draft, name, err);
}

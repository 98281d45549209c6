/* What each section of the config file may set. For config.c only. */
#pragma once

#include "base/wire/text.h"
#include "server/tenants/config.h"
#include "server/tenants/lines.h"

/* The first are those of the roles. */
typedef enum { HG_SECTION_SERVER = HG_ROLE_COUNT, HG_SECTION_MODEL, HG_SECTION_NONE } hg_section;

/* A config while it is read. */
typedef struct {
    hg_config *config;
    hg_text parties, keys, gateways, model_budgets; /* its arrays, as they grow */
    int section;                                    /* an hg_role or hg_section */
    bool has_server_section;
    hg_party *party;   /* in a role's section */
    const char *model; /* in a model's */
    uint32_t given;    /* a bit for each setting that the section has had */
    const hg_ini_line *line;
} hg_config_draft;

/* Takes `draft->line`. */
HG_MUST_CHECK hg_status hg_config_set(hg_config_draft *draft, hg_error *err);

/* Reads the fields of one JSON object, and remembers which, so that none is ever ignored by mistake. Null is absent.
 * A field that is wrong goes into the fault and reads as absent; hg_fields_finish gives the outcome. */
#pragma once

#include <jansson.h>

#include "server/api/openai/fault.h"

enum { HG_FIELDS_MAX_NAMES = 64 };

typedef struct {
    const json_t *object; /* or NULL, which has no fields */
    hg_openai_fault *fault;
    char path[96]; /* of the object; empty for the body */
    const char *known[HG_FIELDS_MAX_NAMES];
    size_t known_count;
} hg_fields;

/* "messages[2].role". `name` may be NULL, for the object itself. */
typedef struct {
    char text[128];
} hg_field_path;
hg_field_path hg_field_path_of(const hg_fields *fields, const char *name);

/* Any value, or NULL. Names are kept, not copied. */
json_t *hg_field(hg_fields *fields, const char *name);
json_t *hg_field_typed(hg_fields *fields, const char *name, json_type type); /* an object, an array or a string */
void hg_field_require(hg_fields *fields, const char *name);

bool hg_field_bool(hg_fields *fields, const char *name, bool absent);
double hg_field_number(hg_fields *fields, const char *name, double least, double most, double absent);
int64_t hg_field_integer(hg_fields *fields, const char *name, int64_t least, int64_t most, int64_t absent);
/* NULL if absent. It holds no NUL, and lives as long as the object. */
const char *hg_field_string(hg_fields *fields, const char *name);
/* The index of its value among `words`, which end with NULL. */
int hg_field_choice(hg_fields *fields, const char *name, const char *const *words, int absent);

hg_fields hg_field_object(hg_fields *fields, const char *name);
/* An item of the array `name`, which must be an object. */
hg_fields hg_field_item(hg_fields *fields, const char *name, size_t index);

/* Fields that cannot change the answer. The list ends with NULL. */
void hg_fields_allow(hg_fields *fields, const char *const *names);
/* A feature that we lack: refuses the field, unless it has the JSON value `neutral`, which may be NULL. */
void hg_field_forbid(hg_fields *fields, const char *name, const char *neutral, const char *reason);
/* "PATH is VALUE: expected ...". Gives the fault's status. */
hg_status hg_field_expected(hg_fields *fields, const char *name, const char *format, ...) HG_PRINTF(3, 4);

/* Refuses any field that was not asked for, and gives the fault's status. */
hg_status hg_fields_finish(hg_fields *fields);

/* For messages: `1.5`, `"abc"`, `an array`. Long text is cut. */
typedef struct {
    char text[56];
} hg_value_description;
hg_value_description hg_value_describe(const json_t *value);

/* What the operator has fixed about plans: --device, --precision and --place. */
#pragma once

#include "models/model.h"
#include "models/plan.h"

/* A device's name, or those of several that share a layer's rows: "cpu+remote:0". */
typedef struct {
    char text[HG_MAX_DEVICES * sizeof(hg_device){0}.name];
} hg_team_text;

/* The CPU and its helpers. */
hg_team_text hg_team_format(const hg_device_list *devices, uint32_t helpers);
/* The CPU is one of any team, named or not, and is then the `device`. HG_NOT_FOUND lists the devices. */
HG_MUST_CHECK hg_status hg_team_parse(const hg_device_list *devices, const char *text, size_t *device,
                                      uint32_t *helpers, hg_error *err);

/* One --place. */
typedef struct {
    char pattern[256]; /* a layer's name, or a shell pattern in which `*` also matches `/` */
    char device[sizeof(hg_team_text)];
    bool has_precision;
    hg_precision precision;
} hg_pin;

/* Zeroed, it pins nothing: f32, on a card if there is one. */
typedef struct {
    const char *device; /* of the layers that no pin names, or NULL */
    hg_precision precision;
    const hg_pin *pins; /* the last one that matches a layer wins */
    size_t pin_count;
} hg_pins;

/* Like hg_precision_parse, with an error that lists the names. */
HG_MUST_CHECK hg_status hg_pins_parse_precision(const char *name, hg_precision *out, hg_error *err);
/* Reads "PATTERN=DEVICE[+DEVICE...][:PRECISION]". */
HG_MUST_CHECK hg_status hg_pin_parse(const char *text, hg_pin *out, hg_error *err);

bool hg_pin_matches(const hg_pin *pin, const char *layer_name);
bool hg_pin_matches_any(const hg_pin *pin, const hg_layer *layers, size_t layer_count);

/* Whether anything could be placed off the CPU. */
bool hg_pins_allow_cards(const hg_pins *pins);

/* Checks that every device named is open, and has the precision asked of it. */
HG_MUST_CHECK hg_status hg_pins_check(const hg_pins *pins, const hg_device_list *devices, hg_error *err);

/* The index of the device so named, or the list's count. */
size_t hg_device_index(const hg_device_list *devices, const char *name);

typedef struct {
    char text[HG_PRECISION_COUNT * 6];
} hg_precisions_text;

/* "f32 bf16 int8", from a bit for each precision. */
hg_precisions_text hg_precisions_format(unsigned precisions);

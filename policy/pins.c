#include "policy/pins.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

hg_precisions_text hg_precisions_format(unsigned precisions) {
    hg_precisions_text out = {""};
    size_t used = 0;
    for (hg_precision each = 0; each < HG_PRECISION_COUNT; each++)
        if (precisions >> each & 1)
            used += snprintf(out.text + used, sizeof out.text - used, "%s%s", used ? " " : "", hg_precision_name(each));
    return out;
}

hg_status hg_pins_parse_precision(const char *name, hg_precision *out, hg_error *err) {
    if (hg_precision_parse(name, out)) return HG_OK;
    return hg_fail(err, HG_INVALID, "'%.64s' is not a precision; they are: %s", name, hg_precisions_format(~0u).text);
}

hg_status hg_pin_parse(const char *text, hg_pin *out, hg_error *err) {
    *out = (hg_pin){0};
    const char *equals = strrchr(text, '=');
    if (!equals || equals == text || !equals[1] || equals[1] == ':')
        return hg_fail(err, HG_INVALID, "expected PATTERN=DEVICE[:PRECISION], as in '*attention*=cuda:0:bf16'");
    if ((size_t)(equals - text) >= sizeof out->pattern)
        return hg_fail(err, HG_INVALID, "the pattern is longer than %zu bytes", sizeof out->pattern - 1);
    memcpy(out->pattern, text, equals - text);

    /* A device's name may hold a colon too, but only before a number. */
    const char *device = equals + 1, *colon = strrchr(device, ':');
    out->has_precision = colon && !isdigit((unsigned char)colon[1]);
    size_t device_length = out->has_precision ? (size_t)(colon - device) : strlen(device);
    const size_t room = strchr(device, '+') ? sizeof out->device : sizeof(hg_device){0}.name;
    if (device_length >= room) return hg_fail(err, HG_INVALID, "no device has so long a name");
    memcpy(out->device, device, device_length);
    return out->has_precision ? hg_pins_parse_precision(colon + 1, &out->precision, err) : HG_OK;
}

bool hg_pin_matches(const hg_pin *pin, const char *layer_name) {
    return strcmp(pin->pattern, layer_name) == 0 || fnmatch(pin->pattern, layer_name, 0) == 0;
}

bool hg_pin_matches_any(const hg_pin *pin, const hg_layer *layers, size_t layer_count) {
    for (size_t i = 0; i < layer_count; i++)
        if (hg_pin_matches(pin, layers[i].name)) return true;
    return false;
}

bool hg_pins_allow_cards(const hg_pins *pins) {
    for (size_t i = 0; i < pins->pin_count; i++)
        if (strcmp(pins->pins[i].device, "cpu") != 0) return true;
    return !pins->device || strcmp(pins->device, "cpu") != 0;
}

size_t hg_device_index(const hg_device_list *devices, const char *name) {
    size_t index = 0;
    while (index < devices->count && strcmp(devices->devices[index]->name, name) != 0) index++;
    return index;
}

static hg_status find_device(const hg_device_list *devices, const char *name, size_t *out, hg_error *err) {
    *out = hg_device_index(devices, name);
    if (*out < devices->count) return HG_OK;
    char names[HG_MAX_DEVICES * (sizeof devices->devices[0]->name + 1)] = "";
    for (size_t i = 0, used = 0; i < devices->count; i++)
        used += snprintf(names + used, sizeof names - used, " %s", devices->devices[i]->name);
    return hg_fail(err, HG_NOT_FOUND, "there is no device '%.64s'; this machine has:%s", name, names);
}

hg_team_text hg_team_format(const hg_device_list *devices, uint32_t helpers) {
    hg_team_text out;
    char *end = stpcpy(out.text, devices->devices[0]->name);
    for (size_t i = 1; i < devices->count; i++)
        if (helpers >> i & 1) end = stpcpy(stpcpy(end, "+"), devices->devices[i]->name);
    return out;
}

hg_status hg_team_parse(const hg_device_list *devices, const char *text, size_t *device, uint32_t *helpers,
                        hg_error *err) {
    *helpers = 0;
    if (!strchr(text, '+')) return find_device(devices, text, device, err);
    for (const char *end = text; *end; text = end + 1) {
        end = strchrnul(text, '+');
        char name[64];
        snprintf(name, sizeof name, "%.*s", (int)hg_min(end - text, sizeof name), text);
        HG_TRY(find_device(devices, name, device, err));
        *helpers |= *device ? 1u << *device : 0;
    }
    *device = 0;
    return HG_OK;
}

static hg_status check_device(const hg_device_list *devices, const char *name, hg_precision precision, hg_error *err) {
    size_t index;
    uint32_t helpers;
    HG_TRY(hg_team_parse(devices, name, &index, &helpers, err));
    for (size_t i = 0; i < devices->count; i++) {
        const hg_device *device = devices->devices[i];
        if ((i == index || helpers >> i & 1) && !hg_device_has(device, precision))
            return hg_fail(err, HG_UNSUPPORTED, "%s has no %s; it has: %s", device->name, hg_precision_name(precision),
                           hg_precisions_format(device->precisions).text);
    }
    return HG_OK;
}

static hg_status check_unpinned(const hg_pins *pins, const hg_device_list *devices, hg_error *err) {
    if (pins->device && strchr(pins->device, '+'))
        return hg_fail(err, HG_INVALID, "--device takes one; to split layers, say --place '*=%.100s'", pins->device);
    if (pins->device) return check_device(devices, pins->device, pins->precision, err);
    unsigned precisions = 0;
    for (size_t i = 0; i < devices->count; i++) precisions |= devices->devices[i]->precisions;
    if (precisions >> pins->precision & 1) return HG_OK;
    return hg_fail(err, HG_UNSUPPORTED, "no device here has %s; there are: %s", hg_precision_name(pins->precision),
                   hg_precisions_format(precisions).text);
}

hg_status hg_pins_check(const hg_pins *pins, const hg_device_list *devices, hg_error *err) {
    HG_TRY(check_unpinned(pins, devices, err));
    for (size_t i = 0; i < pins->pin_count; i++) {
        const hg_pin *pin = &pins->pins[i];
        hg_status status =
            check_device(devices, pin->device, pin->has_precision ? pin->precision : pins->precision, err);
        if (status != HG_OK) return hg_context(err, status, "--place '%s'", pin->pattern);
    }
    return HG_OK;
}

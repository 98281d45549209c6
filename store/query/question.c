#include "store/query/question.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_COUNT = 100000, MAX_CURRENCY_BYTES = 8, DEFAULT_LAST = 50, DEFAULT_POINTS = 60, SHOWN_BYTES = 60 };

static const char *const report_names[] = {"totals", "bill",   "meters",   "power",
                                           "events", "layers", "requests", "request"};

static const struct {
    const char *name;
    hg_key key;
    int64_t unit_us;
} groups[] = {
    {"tenant", HG_KEY_TENANT, 0},          {"model", HG_KEY_MODEL, 0},
    {"device", HG_KEY_DEVICE, 0},          {"plan", HG_KEY_PLAN, 0},
    {"minute", HG_KEY_TIME, HG_MINUTE_US}, {"hour", HG_KEY_TIME, HG_HOUR_US},
    {"day", HG_KEY_TIME, HG_DAY_US},
};

const char *hg_report_kind_name(hg_report_kind kind) { return report_names[kind]; }

const char *hg_question_key_name(const hg_question *question, hg_key key) {
    size_t index = key;
    while (key == HG_KEY_TIME && groups[index].unit_us < question->unit_us) index++;
    return groups[index].name;
}

bool hg_question_groups_by(const hg_question *question, hg_key key) {
    for (size_t i = 0; i < question->by_count; i++)
        if (question->by[i] == key) return true;
    return false;
}

bool hg_name_filter_passes(const hg_name_filter *filter, const char *name) {
    for (size_t i = 0; name && i < filter->count; i++)
        if (strcmp(filter->names[i], name) == 0) return true;
    return !filter->count;
}

/* Commas do not part names, since a name may have them. */
static hg_status add_name(void *field, const char *text, hg_error *err) {
    hg_name_filter *filter = field;
    if (filter->count && hg_name_filter_passes(filter, text)) return HG_OK;
    if (filter->count == HG_NAME_FILTER_MAX_NAMES)
        return hg_fail(err, HG_INVALID, "a filter takes at most %d names", HG_NAME_FILTER_MAX_NAMES);
    filter->names[filter->count++] = text;
    return HG_OK;
}

static hg_status set_text(void *field, const char *text, hg_error *err) {
    (void)err;
    *(const char **)field = text;
    return HG_OK;
}

static hg_status set_count(void *field, const char *text, hg_error *err) {
    int count;
    if (!hg_take_digits(&text, 1, 9, &count) || *text || count < 1 || count > MAX_COUNT)
        return hg_fail(err, HG_INVALID, "expected a whole number from 1 to %d", MAX_COUNT);
    *(int64_t *)field = count;
    return HG_OK;
}

static hg_status set_switch(void *field, const char *text, hg_error *err) {
    const bool is_on = *(bool *)field = !*text || strcmp(text, "true") == 0 || strcmp(text, "1") == 0;
    if (is_on || strcmp(text, "false") == 0 || strcmp(text, "0") == 0) return HG_OK;
    return hg_fail(err, HG_INVALID, "expected true or false");
}

static hg_status set_format(void *field, const char *text, hg_error *err) {
    static const char *const names[] = {"table", "json", "csv"};
    for (size_t i = 0; i < HG_COUNT(names); i++) {
        *(hg_format *)field = (hg_format)i;
        if (strcmp(text, names[i]) == 0) return HG_OK;
    }
    return hg_fail(err, HG_INVALID, "expected table, json or csv");
}

static hg_status parse_factor(const char *text, const char *example, double *out, hg_error *err) {
    char *end;
    *out = strtod(text, &end);
    if ((isdigit((unsigned char)*text) || *text == '.') && !*end && *out <= 1e9) return HG_OK;
    return hg_fail(err, HG_INVALID, "expected a number from 0 to a billion, such as %s", example);
}

static hg_status set_price(void *field, const char *text, hg_error *err) {
    hg_energy_factors *factors = field;
    factors->has_price = true;
    return parse_factor(text, "0.25", &factors->price_per_kwh, err);
}

static hg_status set_co2(void *field, const char *text, hg_error *err) {
    hg_energy_factors *factors = field;
    factors->has_co2 = true;
    return parse_factor(text, "380", &factors->co2_g_per_kwh, err);
}

static hg_status set_currency(void *field, const char *text, hg_error *err) {
    if (strlen(text) <= MAX_CURRENCY_BYTES) return set_text(field, text, err);
    return hg_fail(err, HG_INVALID, "expected a code or sign of at most %d bytes, such as EUR", MAX_CURRENCY_BYTES);
}

static hg_status add_groups(void *field, const char *text, hg_error *err) {
    hg_question *question = field;
    do {
        text += strspn(text, " ");
        const size_t length = strcspn(text, ", ");
        size_t i = 0;
        while (i < HG_COUNT(groups) && (strlen(groups[i].name) != length || memcmp(groups[i].name, text, length) != 0))
            i++;
        text += length + strspn(text + length, " ");
        if (i == HG_COUNT(groups) || hg_question_groups_by(question, groups[i].key) || (*text && *text != ','))
            return hg_fail(err, HG_INVALID,
                           "expected any of tenant, model, device and plan, and at most one of minute, hour and day, "
                           "each once and joined by commas");
        question->by[question->by_count++] = groups[i].key;
        question->unit_us += groups[i].unit_us;
    } while (hg_take_character(&text, ','));
    return HG_OK;
}

enum {
    TOTALS = 1 << HG_REPORT_TOTALS,
    BILL = 1 << HG_REPORT_BILL,
    METERS = 1 << HG_REPORT_METERS,
    POWER = 1 << HG_REPORT_POWER,
    EVENTS = 1 << HG_REPORT_EVENTS,
    LAYERS = 1 << HG_REPORT_LAYERS,
    REQUESTS = 1 << HG_REPORT_REQUESTS,
    RANGED = TOTALS | BILL | METERS | POWER | EVENTS | LAYERS | REQUESTS,
    ALL = RANGED | 1 << HG_REPORT_REQUEST,
};

#define FIELD(member) offsetof(hg_question, member)

static const struct {
    const char *name;
    unsigned reports;
    hg_status (*set)(void *field, const char *text, hg_error *err);
    size_t offset;
} options[] = {
    {"since", RANGED, set_text, FIELD(since)},
    {"until", RANGED, set_text, FIELD(until)},
    {"month", RANGED, set_text, FIELD(month)},
    {"tz", ALL, set_text, FIELD(zone_name)},
    {"by", TOTALS | BILL, add_groups, 0},
    {"tenant", TOTALS | BILL | EVENTS | REQUESTS, add_name, FIELD(filters[HG_KEY_TENANT])},
    {"model", TOTALS | EVENTS | LAYERS | REQUESTS, add_name, FIELD(filters[HG_KEY_MODEL])},
    {"device", RANGED, add_name, FIELD(filters[HG_KEY_DEVICE])},
    {"plan", TOTALS | LAYERS | REQUESTS, add_name, FIELD(filters[HG_KEY_PLAN])},
    {"top", TOTALS | BILL | LAYERS | REQUESTS, set_count, FIELD(top)},
    {"last", EVENTS | REQUESTS, set_count, FIELD(last)},
    {"points", POWER, set_count, FIELD(points)},
    {"percentiles", TOTALS, set_switch, FIELD(wants_percentiles)},
    {"price-per-kwh", ALL, set_price, FIELD(factors)},
    {"currency", ALL, set_currency, FIELD(factors.currency)},
    {"co2-per-kwh", ALL, set_co2, FIELD(factors)},
    {"format", ALL, set_format, FIELD(format)},
};

typedef struct {
    char text[256];
} name_list;

static name_list list_options(unsigned reports) {
    name_list list = {""};
    for (size_t i = 0, used = 0; i < HG_COUNT(options); i++)
        if (options[i].reports & reports)
            used += snprintf(list.text + used, sizeof list.text - used, "%s%s", used ? ", " : "", options[i].name);
    return list;
}

hg_status hg_question_set(hg_question *question, const char *name, const char *value, hg_error *err) {
    for (size_t i = 0; i < HG_COUNT(options); i++) {
        if (strcmp(name, options[i].name) != 0) continue;
        if (question->given >> i & 1 && options[i].set != add_groups && options[i].set != add_name)
            return hg_fail(err, HG_INVALID, "it is given twice, and takes one value");
        if (!*value && options[i].set != set_switch) return hg_fail(err, HG_INVALID, "it needs a value");
        question->given |= 1u << i;
        return options[i].set((char *)question + options[i].offset, value, err);
    }
    return hg_fail(err, HG_INVALID, "there is no such option; there are: %s", list_options(ALL).text);
}

static bool decode_in_place(char *text) {
    for (const char *from = text; (*text = *from == '+' ? ' ' : *from); text++) {
        if (*from++ != '%') continue;
        if (!isxdigit((unsigned char)from[0]) || !isxdigit((unsigned char)from[1])) return false;
        *text = (char)strtol((char[]){from[0], from[1], 0}, NULL, 16);
        if (!*text) return false;
        from += 2;
    }
    return true;
}

hg_status hg_question_set_from_url(hg_question *question, const char *query, hg_arena *arena, hg_error *err) {
    char *rest = hg_arena_text(arena, query, strcspn(query, "#"), err);
    if (!rest) return HG_NO_MEMORY;
    for (char *value; (value = strsep(&rest, "&"));) {
        if (!*value) continue;
        char *name = strsep(&value, "=");
        if (!decode_in_place(name) || (value && !decode_in_place(value)))
            return hg_fail(err, HG_INVALID, "the query has a %% that is not followed by two hex digits other than 00");
        for (char *at = name; (at = strchr(at, '_'));) *at = '-';
        if (hg_question_set(question, name, value ? value : "", err) != HG_OK)
            return hg_context(err, HG_INVALID, "%.*s '%.*s'", SHOWN_BYTES, name, SHOWN_BYTES, value ? value : "");
    }
    return HG_OK;
}

/* The index of the first option that was given and that the report does not take, or past the last. */
static size_t find_unsuited(const hg_question *question, hg_report_kind kind) {
    size_t i = 0;
    while (i < HG_COUNT(options) && (!(question->given >> i & 1) || options[i].reports >> kind & 1)) i++;
    return i;
}

static hg_status choose_report(hg_question *question, const char *report, const char *id, hg_error *err) {
    const bool is_by_tenant = question->by_count == 1 && question->by[0] == HG_KEY_TENANT;
    const bool suits_bill = find_unsuited(question, HG_REPORT_BILL) == HG_COUNT(options);
    size_t kind = !report && question->month && is_by_tenant && suits_bill ? HG_REPORT_BILL : HG_REPORT_TOTALS;
    while (report && kind < HG_COUNT(report_names) && strcmp(report, report_names[kind]) != 0) kind++;
    if (kind == HG_COUNT(report_names))
        return hg_fail(err, HG_NOT_FOUND,
                       "'%.*s' is not a report; there are: totals, bill, meters, power, events, layers, requests, "
                       "and request with an id",
                       SHOWN_BYTES, report);
    if (kind >= HG_REPORT_REQUESTS) kind = id ? HG_REPORT_REQUEST : HG_REPORT_REQUESTS;
    if (id && kind != HG_REPORT_REQUEST)
        return hg_fail(err, HG_INVALID, "'%.*s' is one word too many", SHOWN_BYTES, id);
    question->kind = (hg_report_kind)kind;
    question->id = id;
    const size_t unsuited = find_unsuited(question, question->kind);
    if (unsuited < HG_COUNT(options))
        return hg_fail(err, HG_INVALID, "the %s report has no option '%s'; it has: %s", report_names[kind],
                       options[unsuited].name, list_options(1u << kind).text);
    if (kind == HG_REPORT_BILL && question->by_count && !is_by_tenant)
        return hg_fail(err, HG_INVALID, "a bill is by tenant; the totals report takes other groups");
    return HG_OK;
}

static hg_status parse_end(const hg_question *question, const char *name, const char *text, int64_t *out_us,
                           hg_error *err) {
    if (!text || hg_time_parse(text, &question->zone, question->now_us, out_us, err) == HG_OK) return HG_OK;
    return hg_context(err, HG_INVALID, "%s '%.*s'", name, SHOWN_BYTES, text);
}

static hg_status settle_range(hg_question *question, hg_error *err) {
    hg_range *range = &question->range;
    *range = HG_ALL_TIME;
    if (question->month && (question->since || question->until))
        return hg_fail(err, HG_INVALID, "give a month, or since and until, but not both");
    if (question->month && hg_month_parse(question->month, &question->zone, question->now_us, range, err) != HG_OK)
        return hg_context(err, HG_INVALID, "month '%.*s'", SHOWN_BYTES, question->month);
    HG_TRY(parse_end(question, "since", question->since, &range->since_us, err));
    HG_TRY(parse_end(question, "until", question->until, &range->until_us, err));
    if (question->kind == HG_REPORT_POWER && !question->month) {
        if (!question->until) range->until_us = question->now_us;
        if (!question->since) range->since_us = hg_max(range->until_us - HG_HOUR_US, 0);
    }
    if (range->since_us < range->until_us) return HG_OK;
    return hg_fail(err, HG_INVALID,
                   "the range is empty: since (%s) must be before until (%s), which is not in it. An age counts back "
                   "from now, as in since 2h until 1h",
                   hg_time_write(&question->zone, range->since_us).text,
                   hg_time_write(&question->zone, range->until_us).text);
}

hg_status hg_question_finish(hg_question *question, const char *report, const char *id, int64_t now_us, hg_error *err) {
    question->now_us = now_us;
    HG_TRY(choose_report(question, report, id, err));
    if (hg_zone_find(question->zone_name ? question->zone_name : "UTC", &question->zone, err) != HG_OK)
        return hg_context(err, HG_INVALID, "tz '%.*s'", SHOWN_BYTES, question->zone_name);
    if (question->top && question->last) return hg_fail(err, HG_INVALID, "give top or last, but not both");
    if (!question->top && !question->last) question->last = DEFAULT_LAST;
    if (!question->points) question->points = DEFAULT_POINTS;
    if (!question->by_count && question->kind <= HG_REPORT_BILL)
        question->by[question->by_count++] = question->kind == HG_REPORT_BILL ? HG_KEY_TENANT : HG_KEY_MODEL;
    return settle_range(question, err);
}

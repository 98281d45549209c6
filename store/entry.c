#include "store/entry.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"

enum { MAX_LONG_TEXT_BYTES = 2048 }; /* of a layer's name, or an event's detail */

/* An entry is filled twice: first with no `base`, to learn its size. */
typedef struct {
    char *base;
    size_t used_bytes;
} block;

typedef void filler(block *space, hg_entry *entry, const void *source);

static void *reserve(block *space, size_t bytes, size_t alignment) {
    size_t start = (space->used_bytes + alignment - 1) & -alignment;
    space->used_bytes = start + bytes;
    return space->base ? space->base + start : NULL;
}

/* A reader may refuse a whole query for one value that is not UTF-8, and callers can send any bytes. */
static const char *keep_cut(block *space, const char *text, size_t max_bytes) {
    if (!text) return NULL;
    char *copy = reserve(space, strnlen(text, max_bytes) + 1, 1);
    return copy ? hg_utf8_copy(copy, text, max_bytes) : NULL;
}

static const char *keep(block *space, const char *text) { return keep_cut(space, text, HG_ROW_MAX_TEXT_BYTES); }

static const char *keep_or(block *space, const char *text, const char *absent) {
    return text ? keep(space, text) : absent;
}

static const char *keep_tenant(block *space, const char *name) { return keep_or(space, name, HG_DEFAULT_TENANT); }

static void fill_row(block *space, hg_entry *entry, const void *source) {
    const hg_ledger_row *row = source;
    if (space->base) memcpy(&entry->row, row, offsetof(hg_ledger_row, shares) + row->share_count * sizeof(hg_share));
    entry->row.tenant = keep_tenant(space, row->tenant);
    entry->row.model = keep(space, row->model);
    entry->row.route = keep(space, row->route);
    entry->row.caller_id = keep(space, row->caller_id);
}

static hg_settlement keep_settlement(block *space, hg_settlement kept) {
    size_t bytes = kept.share_count * sizeof *kept.shares;
    hg_share *shares = reserve(space, bytes, alignof(hg_share));
    if (shares && bytes) memcpy(shares, kept.shares, bytes);
    kept.shares = shares;
    kept.id = keep(space, kept.id);
    kept.tenant = keep_tenant(space, kept.tenant);
    kept.model = keep_or(space, kept.model, "");
    kept.route = keep(space, kept.route);
    kept.plan = keep_or(space, kept.plan, "none");
    return kept;
}

static hg_layer_share keep_layer(block *space, hg_layer_share kept) {
    kept.model = keep_or(space, kept.model, "");
    kept.plan = keep_or(space, kept.plan, "none");
    kept.layer = keep_cut(space, kept.layer ? kept.layer : "", MAX_LONG_TEXT_BYTES);
    kept.precision = keep_or(space, kept.precision, "");
    return kept;
}

static void fill_closing(block *space, hg_entry *entry, const void *source) {
    const hg_closing *closing = source;
    hg_settlement *settlements =
        reserve(space, closing->settlement_count * sizeof *settlements, alignof(hg_settlement));
    hg_layer_share *layers = reserve(space, closing->layer_count * sizeof *layers, alignof(hg_layer_share));
    for (size_t i = 0; i < closing->settlement_count; i++) {
        hg_settlement kept = keep_settlement(space, closing->settlements[i]);
        if (settlements) settlements[i] = kept;
    }
    for (size_t i = 0; i < closing->layer_count; i++) {
        hg_layer_share kept = keep_layer(space, closing->layers[i]);
        if (layers) layers[i] = kept;
    }
    entry->closing = *closing;
    entry->closing.settlements = settlements;
    entry->closing.layers = layers;
}

static void fill_event(block *space, hg_entry *entry, const void *source) {
    const hg_event *event = source;
    entry->event.at_us = event->at_us;
    entry->event.kind = keep_or(space, event->kind, "");
    entry->event.tenant = keep(space, event->tenant);
    entry->event.model = keep(space, event->model);
    entry->event.device = keep(space, event->device);
    entry->event.detail = keep_cut(space, event->detail, MAX_LONG_TEXT_BYTES);
}

static hg_entry *create(hg_entry_kind kind, filler *fill, const void *source) {
    hg_entry trial;
    block space = {NULL, sizeof trial};
    fill(&space, &trial, source);
    hg_entry *entry = malloc(space.used_bytes);
    if (!entry) return NULL;
    *entry = (hg_entry){.kind = kind};
    fill(&(block){(char *)entry, sizeof *entry}, entry, source);
    return entry;
}

hg_entry *hg_entry_of_row(const hg_ledger_row *row) { return create(HG_ENTRY_ROW, fill_row, row); }
hg_entry *hg_entry_of_closing(const hg_closing *closing) { return create(HG_ENTRY_CLOSING, fill_closing, closing); }
hg_entry *hg_entry_of_event(const hg_event *event) { return create(HG_ENTRY_EVENT, fill_event, event); }

void hg_entries_add(hg_entry_list *list, hg_entry *entry) {
    entry->next = NULL;
    hg_entries_take(list, &(hg_entry_list){entry, entry, 1});
}

void hg_entries_take(hg_entry_list *list, hg_entry_list *more) {
    if (!more->count) return;
    *(list->count ? &list->last->next : &list->first) = more->first;
    list->last = more->last;
    list->count += more->count;
    *more = (hg_entry_list){0};
}

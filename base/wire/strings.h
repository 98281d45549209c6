/* The elements of a BYTES tensor, as the protocol lays them out: each is its length in four bytes, and then itself. */
#pragma once

#include "base/wire/text.h"

typedef struct {
    const char *data;
    size_t bytes;
} hg_wire_strings;

/* Takes the first element off `rest`. False if there is no whole one. */
static inline bool hg_wire_strings_next(hg_wire_strings *rest, const char **element, size_t *bytes) {
    uint32_t length;
    if (rest->bytes < sizeof length) return false;
    memcpy(&length, rest->data, sizeof length);
    if (length > rest->bytes - sizeof length) return false;
    *element = rest->data + sizeof length;
    *bytes = length;
    *rest = (hg_wire_strings){*element + length, rest->bytes - sizeof length - length};
    return true;
}

/* Starts an element, whose bytes the caller then adds. The result is for hg_wire_strings_close. */
static inline size_t hg_wire_strings_open(hg_text *strings) {
    hg_text_add(strings, &(uint32_t){0}, sizeof(uint32_t));
    return strings->bytes;
}

static inline void hg_wire_strings_close(hg_text *strings, size_t start) {
    uint32_t length = (uint32_t)(strings->bytes - start);
    if (!strings->has_failed) memcpy(strings->data + start - sizeof length, &length, sizeof length);
}

#include "tests/support/scanner.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/half.h"

void test_scan_fail(const test_scanner *scan, const char *wanted) {
    fprintf(stderr, "a test's text: expected %s at \"%.60s\"\n", wanted, scan->at);
    abort();
}

void *test_scan_allocate(test_scanner *scan, size_t count, size_t item_bytes) {
    hg_error err;
    void *items = hg_arena_array(scan->arena, count, item_bytes, &err);
    if (!items) test_scan_fail(scan, "less data");
    return items;
}

char test_scan_peek(test_scanner *scan) {
    while (*scan->at == ' ') scan->at++;
    return *scan->at;
}

bool test_scan_accept(test_scanner *scan, char symbol) {
    if (test_scan_peek(scan) != symbol) return false;
    scan->at++;
    return true;
}

void test_scan_expect(test_scanner *scan, char symbol) {
    if (!test_scan_accept(scan, symbol)) test_scan_fail(scan, (char[]){symbol, 0});
}

static size_t name_length(test_scanner *scan) {
    test_scan_peek(scan);
    return strcspn(scan->at, " \n;:,=()<>[]{}~'");
}

char *test_scan_name(test_scanner *scan) {
    size_t length = name_length(scan);
    if (length == 0) test_scan_fail(scan, "a name");
    scan->at += length;
    return memcpy(test_scan_allocate(scan, length + 1, 1), scan->at - length, length);
}

bool test_scan_type(test_scanner *scan, hg_type *out) {
    size_t length = name_length(scan);
    char word[16];
    snprintf(word, sizeof word, "%.*s", (int)length, scan->at);
    if (!hg_type_parse(word, out)) return false;
    scan->at += length;
    return true;
}

/* A long double holds every 64-bit integer. */
static long double scan_number(test_scanner *scan) {
    char *end;
    long double number = strtold(scan->at, &end);
    if (end == scan->at) test_scan_fail(scan, "a number");
    scan->at = end;
    return number;
}

int64_t test_scan_integer(test_scanner *scan) { return (int64_t)scan_number(scan); }

static void store(hg_tensor *tensor, int64_t index, long double value) {
    size_t bytes = hg_type_bytes(tensor->type);
    switch (tensor->type) {
    case HG_F32: ((float *)tensor->data)[index] = (float)value; break;
    case HG_F64: ((double *)tensor->data)[index] = (double)value; break;
    case HG_F16: ((uint16_t *)tensor->data)[index] = hg_f16_narrow((float)value); break;
    case HG_BF16: ((uint16_t *)tensor->data)[index] = hg_bf16_narrow((float)value); break;
    default: {
        uint64_t bits = value < 0 ? (uint64_t)(int64_t)floorl(value) : (uint64_t)value;
        memcpy((char *)tensor->data + index * bytes, &bits, bytes);
    }
    }
}

static void allocate_data(test_scanner *scan, hg_tensor *tensor) {
    if (hg_shape_elements(&tensor->shape) < 0) test_scan_fail(scan, "a valid shape");
    tensor->data = test_scan_allocate(scan, hg_tensor_bytes(tensor), 1);
}

static void scan_values(test_scanner *scan, hg_tensor *tensor, char closing) {
    int64_t count = hg_shape_elements(&tensor->shape);
    long double value = 0;
    for (int64_t i = 0; i < count; i++) {
        bool is_fill = i > 0 && test_scan_peek(scan) == closing;
        if (i > 0 && !is_fill) test_scan_expect(scan, ',');
        if (!is_fill) value = scan_number(scan);
        store(tensor, i, value);
    }
    if (closing) test_scan_expect(scan, closing);
}

/* SplitMix64, scaled to [0, 1). */
static double next_uniform(test_scanner *scan) {
    uint64_t bits = scan->random_state += 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

static void scan_random(test_scanner *scan, hg_tensor *tensor) {
    bool has_both_ends = test_scan_accept(scan, '(');
    double high = (double)scan_number(scan), low = -high;
    if (has_both_ends) {
        low = high;
        test_scan_expect(scan, ',');
        high = (double)scan_number(scan);
        test_scan_expect(scan, ')');
    }
    for (int64_t i = 0, count = hg_shape_elements(&tensor->shape); i < count; i++)
        store(tensor, i, low + (high - low) * next_uniform(scan));
}

static hg_tensor scan_typed(test_scanner *scan, hg_type type) {
    hg_tensor tensor = {.type = type};
    test_scan_expect(scan, '[');
    while (!test_scan_accept(scan, ']')) {
        if (tensor.shape.rank == HG_MAX_RANK) test_scan_fail(scan, "a lower rank");
        if (tensor.shape.rank > 0) test_scan_expect(scan, ',');
        tensor.shape.dims[tensor.shape.rank++] = test_scan_integer(scan);
    }
    allocate_data(scan, &tensor);
    if (test_scan_accept(scan, '~')) {
        scan_random(scan, &tensor);
    } else {
        test_scan_expect(scan, '{');
        scan_values(scan, &tensor, '}');
    }
    return tensor;
}

bool test_scan_has_tensor(test_scanner *scan) {
    char next = test_scan_peek(scan);
    hg_type type;
    test_scanner ahead = *scan;
    return next == '[' || next == '-' || isdigit(next) || test_scan_type(&ahead, &type);
}

hg_tensor test_scan_tensor(test_scanner *scan) {
    hg_type type;
    if (test_scan_type(scan, &type)) return scan_typed(scan, type);
    bool is_vector = test_scan_accept(scan, '[');
    size_t length = is_vector ? strcspn(scan->at, "]") : name_length(scan);
    hg_tensor tensor = {.type = strcspn(scan->at, ".en") < length ? HG_F32 : HG_I64, .shape.rank = is_vector};
    if (is_vector && length > 0) {
        tensor.shape.dims[0] = 1;
        for (size_t i = 0; i < length; i++) tensor.shape.dims[0] += scan->at[i] == ',';
    }
    allocate_data(scan, &tensor);
    scan_values(scan, &tensor, is_vector ? ']' : 0);
    return tensor;
}

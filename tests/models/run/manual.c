/* Checks that the tables at the end of docs/operators.md are the operator table's. With --write it makes them so. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "models/ops/op.h"
#include "tests/support/files.h"

enum { MOST_OPERATORS = 1024 };

static const char marker[] = "<!-- From here on this page is generated: see testing.md. -->\n";

typedef struct {
    const hg_op *ops[MOST_OPERATORS];
    size_t count;
} listing;

static int by_name(const void *a, const void *b) {
    return strcmp((*(const hg_op *const *)a)->name, (*(const hg_op *const *)b)->name);
}

/* Those that a file may name, under one title or with NULL under all. */
static listing list_operators(const char *title) {
    listing list = {0};
    for (const hg_op_family *const *family = hg_op_families; *family; family++) {
        if (title && strcmp((*family)->title, title) != 0) continue;
        for (const hg_op *op = (*family)->ops; op < (*family)->ops + (*family)->count; op++)
            if (!(op->flags & HG_OP_INTERNAL) && list.count < MOST_OPERATORS) list.ops[list.count++] = op;
    }
    qsort((void *)list.ops, list.count, sizeof *list.ops, by_name);
    return list;
}

static void print_families(FILE *page) {
    fputs("\n## What runs\n\n| family | operators |\n|---|---|\n", page);
    for (const hg_op_family *const *family = hg_op_families; *family; family++) {
        const hg_op_family *const *first = hg_op_families;
        while (strcmp((*first)->title, (*family)->title) != 0) first++;
        const listing list = list_operators((*family)->title);
        if (first != family || list.count == 0) continue;
        fprintf(page, "| %s |", (*family)->title);
        for (size_t i = 0; i < list.count; i++) fprintf(page, " `%s`", list.ops[i]->name);
        fputs(" |\n", page);
    }
}

static bool have_same_limits(const hg_op *a, const hg_op *b) {
    return a->limits && b->limits && strcmp(a->limits, b->limits) == 0;
}

static void print_limits(FILE *page) {
    fputs("\n## What they refuse\n\n| operators | not supported |\n|---|---|\n", page);
    const listing list = list_operators(NULL);
    for (size_t i = 0; i < list.count; i++) {
        size_t first = 0;
        while (first < i && !have_same_limits(list.ops[first], list.ops[i])) first++;
        if (first < i || !list.ops[i]->limits) continue;
        fputs("|", page);
        for (size_t j = i; j < list.count; j++)
            if (have_same_limits(list.ops[i], list.ops[j])) fprintf(page, " `%s`", list.ops[j]->name);
        fprintf(page, " | %s |\n", list.ops[i]->limits);
    }
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    char *old = test_file_read(argv[1], NULL), *text = NULL;
    const char *start = strstr(old, marker);
    size_t bytes;
    FILE *page = open_memstream(&text, &bytes);
    fprintf(page, "%.*s%s", (int)(start ? (size_t)(start - old) : strlen(old)), old, marker);
    print_families(page);
    print_limits(page);
    fclose(page);
    const bool writes = argc > 2 && strcmp(argv[2], "--write") == 0, is_stale = !writes && strcmp(old, text) != 0;
    if (writes) test_file_write(argv[1], text, bytes);
    if (is_stale) fprintf(stderr, "The page is out of date. Run: %s %s --write\n", argv[0], argv[1]);
    free(old);
    free(text);
    return is_stale;
}

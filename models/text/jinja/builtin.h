/* Filters, tests, methods and functions. */
#pragma once

#include "models/text/jinja/value.h"

enum { HG_MOST_ARGUMENTS = 48 };

/* Arguments by position come first. */
typedef struct {
    hg_py self; /* what is filtered or tested, or owns the method */
    const hg_py *values;
    const hg_span *names; /* empty for one by position */
    size_t count;
    int variant;
} hg_call;

typedef hg_py hg_builtin_function(hg_render *render, const hg_call *call);

/* A table of them ends with a zeroed one. */
typedef struct hg_builtin {
    const char *name;
    hg_builtin_function *run; /* NULL for a method that the sandbox hides */
    /* Names with spaces between them, four at most: `run` gets one value for each, in order, HG_PY_ABSENT if it was not
     * given. If this is NULL, `run` gets the arguments as they came. */
    const char *parameters;
    int variant;
} hg_builtin;

typedef enum { HG_EQUAL, HG_UNEQUAL, HG_BELOW, HG_AT_MOST, HG_ABOVE, HG_AT_LEAST, HG_IN, HG_NOT_IN } hg_relation;
bool hg_py_relate(hg_render *render, hg_relation relation, hg_py a, hg_py b);

extern const hg_builtin hg_value_filters[], hg_text_filters[], hg_sequence_filters[], hg_tests[], hg_functions[];
extern const hg_builtin hg_string_methods[], hg_list_methods[], hg_dict_methods[], hg_loop_methods[];

/* Each is NULL if there is none. */
const hg_builtin *hg_builtin_find(const hg_builtin *table, hg_span name);
const hg_builtin *hg_filter_find(hg_span name);
const hg_builtin *hg_method_find(hg_py_kind owner, hg_span name);

hg_py hg_builtin_call(hg_render *render, const hg_builtin *builtin, hg_call call);
/* The argument of that name, or HG_PY_ABSENT. */
hg_py hg_call_keyword(const hg_call *call, hg_span name);
/* Calls a string's own method with one argument, or with HG_PY_ABSENT for none. */
hg_py hg_py_send(hg_render *render, hg_py string, const char *method, hg_py argument);

hg_builtin_function hg_filter_tojson;
/* A list sorted by `keys`, which has one for each item. Equal items keep their order. */
hg_py hg_py_sort(hg_render *render, hg_py list, const hg_py *keys, bool is_reversed);

/* Rules for JSON's strings and numbers. */
#pragma once

#include "base/wire/real.h"
#include "models/text/grammar/automaton.h"

/* A string of so many characters, with its quotes. An automaton without states takes any. */
hg_rule hg_rule_string(hg_rules *rules, const hg_automaton *automaton, uint32_t shortest, uint32_t longest);

/* Numbers are written with at most this many digits before the point, and as many after it. */
enum { HG_NUMBER_DIGITS = 20 };

typedef struct {
    bool is_negative;
    char digits[2 * HG_NUMBER_DIGITS]; /* from 0 to 9, with the point in the middle */
} hg_fixed;

/* Numbers from `low` to `high` that are multiples of `step` * 10^`step_power`. */
typedef struct {
    bool is_narrowed, is_empty;
    hg_fixed low, high;
    uint64_t step;
    int step_power;
} hg_number_range;

hg_number_range hg_number_range_all(void);
void hg_number_range_bound(hg_number_range *range, const json_t *bound, bool is_upper, bool is_exclusive);
/* False unless the step is positive, and has few digits. */
bool hg_number_range_step(hg_number_range *range, const json_t *step);
bool hg_number_range_has(const hg_number_range *range, const json_t *number);
hg_rule hg_rule_number(hg_rules *rules, const hg_number_range *range, bool is_integer);

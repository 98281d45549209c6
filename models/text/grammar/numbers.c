/* JSON numbers. One that has bounds or a step is written without an exponent, and compared digit by digit. */
#include <math.h>
#include <stdio.h>

#include "models/text/grammar/scalars.h"

enum { POINT = HG_NUMBER_DIGITS, PLACES = 2 * HG_NUMBER_DIGITS, MOST_STEP = 1000, MOST_EXPONENT_DIGITS = 2 };

typedef struct {
    bool is_negative;
    char digits[HG_REAL_BYTES];
    int power; /* of the first digit */
} decimal;

static decimal decimal_of_real(double value) {
    decimal number = {.is_negative = value < 0};
    number.power = hg_real_digits(number.digits, value);
    return number;
}

static decimal decimal_of(const json_t *value) {
    if (json_is_real(value)) return decimal_of_real(json_real_value(value));
    const json_int_t whole = json_integer_value(value);
    decimal number = {.is_negative = whole < 0};
    int count = sprintf(number.digits, "%llu", whole < 0 ? -(unsigned long long)whole : (unsigned long long)whole);
    number.power = count - 1;
    while (count > 1 && number.digits[count - 1] == '0') number.digits[--count] = '\0';
    return number;
}

static bool is_zero_from(const char *digits, int place) {
    while (place < PLACES && !digits[place]) place++;
    return place == PLACES;
}

static int compare(const hg_fixed *a, const hg_fixed *b) {
    if (a->is_negative != b->is_negative) return b->is_negative - a->is_negative;
    return a->is_negative ? memcmp(b->digits, a->digits, PLACES) : memcmp(a->digits, b->digits, PLACES);
}

/* Adds `change`, 1 or -1, to the magnitude at `place`. */
static void nudge(hg_fixed *number, int place, int change) {
    for (; place >= 0; place--) {
        const int digit = number->digits[place] + change;
        number->digits[place] = (char)((digit + 10) % 10);
        if (digit >= 0 && digit <= 9) return;
    }
}

/* One that is too large becomes the largest. */
static hg_fixed fixed_of(const decimal *number, bool rounds_up) {
    hg_fixed fixed = {0};
    const int first = POINT - 1 - number->power, count = (int)strlen(number->digits);
    for (int i = 0; first >= 0 && i < count && first + i < PLACES; i++)
        fixed.digits[first + i] = number->digits[i] - '0';
    if (first < 0) memset(fixed.digits, 9, PLACES);
    if (first + count > PLACES && rounds_up != number->is_negative) nudge(&fixed, PLACES - 1, 1);
    fixed.is_negative = number->is_negative && !is_zero_from(fixed.digits, 0);
    return fixed;
}

hg_number_range hg_number_range_all(void) {
    hg_number_range range = {.low.is_negative = true, .step = 1, .step_power = -HG_NUMBER_DIGITS};
    memset(range.low.digits, 9, PLACES);
    memset(range.high.digits, 9, PLACES);
    return range;
}

void hg_number_range_bound(hg_number_range *range, const json_t *bound, bool is_upper, bool is_exclusive) {
    double value = json_number_value(bound);
    const bool is_large = fabs(value) >= 1e20;
    range->is_empty |= is_large && is_upper == (value < 0);
    range->is_narrowed = true;
    if (is_large) return;
    /* A reader rounds to a double, which must not land on an exclusive bound. */
    if (is_exclusive) value = nextafter(value, is_upper ? -INFINITY : INFINITY);
    const decimal number = is_exclusive ? decimal_of_real(value) : decimal_of(bound);
    const hg_fixed fixed = fixed_of(&number, !is_upper);
    if (is_upper && compare(&fixed, &range->high) < 0) range->high = fixed;
    if (!is_upper && compare(&fixed, &range->low) > 0) range->low = fixed;
}

/* The least common multiple with `step` * 10^`power`, where the power is the range's own or higher. */
static void join_step(hg_number_range *range, uint64_t step, int power) {
    for (; range->step_power < power; range->step_power++) {
        if (range->step % 2 == 0) range->step /= 2;
        if (range->step % 5 == 0) range->step /= 5;
    }
    const uint64_t own = range->step;
    while (range->step % step) range->step += own;
}

bool hg_number_range_step(hg_number_range *range, const json_t *step) {
    const decimal number = decimal_of(step);
    uint64_t digits = 0;
    for (const char *at = number.digits; *at; at++) digits = digits * 10 + (*at - '0');
    if (!digits || number.is_negative || digits > MOST_STEP || number.power >= POINT) return false;
    hg_number_range other = {.step = digits, .step_power = number.power + 1 - (int)strlen(number.digits)};
    join_step(&other, 1, range->step_power);
    join_step(range, other.step, other.step_power);
    range->is_narrowed = true;
    return range->step <= MOST_STEP;
}

bool hg_number_range_has(const hg_number_range *range, const json_t *value) {
    if (!range->is_narrowed) return true;
    const decimal number = decimal_of(value);
    const hg_fixed below = fixed_of(&number, false), above = fixed_of(&number, true);
    const int end = POINT - range->step_power;
    uint64_t remainder = 0;
    for (int place = 0; place < end; place++) remainder = (remainder * 10 + below.digits[place]) % range->step;
    return !range->is_empty && number.power < POINT && compare(&below, &range->low) >= 0 &&
           compare(&above, &range->high) <= 0 && !remainder && is_zero_from(below.digits, end);
}

/* Magnitudes of one sign. */
typedef struct {
    hg_rules *rules;
    const char *low, *high;
    uint32_t step;
    int step_end, end; /* digits from the first place on are zeros, and from the second there are none */
    hg_interner positions;
} magnitudes;

/* The digits so far may equal those of a bound. */
typedef struct {
    uint32_t place, remainder, is_at_low, is_at_high;
} position;

static hg_rule rule_at(magnitudes *all, position at) {
    const uint32_t key[] = {at.place, at.remainder, at.is_at_low, at.is_at_high};
    return hg_rule_of_key(all->rules, &all->positions, (hg_words){key, HG_COUNT(key)});
}

static hg_rule next_digit(magnitudes *all, position at, int lowest) {
    const bool counts = (int)at.place < all->step_end;
    const int low = at.is_at_low ? all->low[at.place] : -1, high = at.is_at_high ? all->high[at.place] : 10;
    hg_rule choices = HG_RULE_NEVER;
    for (int digit = hg_max(low, lowest); digit <= hg_min(high, counts ? 9 : 0); digit++) {
        const position next = {at.place + 1, counts ? (at.remainder * 10 + digit) % all->step : at.remainder,
                               digit == low, digit == high};
        const int first = digit;
        if (counts && all->step == 1 && digit != low && digit != high) digit = high - 1;
        const hg_rule choice = hg_rule_symbols(all->rules, '0' + first, '0' + digit, rule_at(all, next));
        choices = hg_rule_choice(all->rules, choices, choice);
    }
    return choices;
}

static hg_rule rest_from(magnitudes *all, position at) {
    const hg_rule digit = (int)at.place < all->end ? next_digit(all, at, 0) : HG_RULE_NEVER;
    if (at.place < POINT) return digit;
    uint32_t remainder = at.remainder;
    for (int place = at.place; place < all->step_end; place++) remainder = remainder * 10 % all->step;
    const bool may_end = !remainder && (!at.is_at_low || is_zero_from(all->low, at.place));
    return hg_rule_choice(all->rules, may_end ? HG_RULE_EMPTY : HG_RULE_NEVER,
                          hg_rule_text(all->rules, at.place == POINT ? "." : "", digit));
}

static hg_rule magnitude_rule(hg_rules *rules, const hg_number_range *range, const char *low, const char *high,
                              int end) {
    magnitudes all = {rules, low, high, range->step, POINT - range->step_power, end, hg_rules_interner(rules)};
    hg_rule choices = HG_RULE_NEVER;
    position first = {.is_at_low = true, .is_at_high = true};
    for (; first.place < POINT; first.place++) {
        choices = hg_rule_choice(rules, choices, next_digit(&all, first, first.place < POINT - 1));
        if (low[first.place]) break;
        first.is_at_high &= !high[first.place];
    }
    for (uint32_t i = 0; i < all.positions.count && rules->status == HG_OK; i++) {
        const uint32_t *key = all.positions.entries[i].key.data;
        const hg_rule rest = rest_from(&all, (position){key[0], key[1], key[2], key[3]});
        hg_rule_define(rules, all.positions.entries[i].value, rest);
    }
    return choices;
}

static void make_plain_numbers(hg_rules *rules) {
    const hg_rule digit = hg_rule_symbols(rules, '0', '9', HG_RULE_EMPTY);
    const hg_rule positive = hg_rule_symbols(rules, '1', '9', hg_rule_repeat(rules, digit, 0, POINT - 1));
    const hg_rule whole = hg_rule_choice(rules, hg_rule_text(rules, "0", HG_RULE_EMPTY), positive);
    rules->integer = hg_rule_choice(rules, whole, hg_rule_text(rules, "-", whole));
    const hg_rule power = hg_rule_repeat(rules, digit, 1, MOST_EXPONENT_DIGITS);
    hg_rule signed_power = hg_rule_choice(rules, power, hg_rule_text(rules, "+", power));
    signed_power = hg_rule_choice(rules, signed_power, hg_rule_text(rules, "-", power));
    hg_rule end = hg_rule_choice(rules, HG_RULE_EMPTY, hg_rule_text(rules, "e", signed_power));
    end = hg_rule_choice(rules, end, hg_rule_text(rules, "E", signed_power));
    const hg_rule fraction = hg_rule_sequence(rules, hg_rule_repeat(rules, digit, 1, HG_NUMBER_DIGITS), end);
    end = hg_rule_choice(rules, end, hg_rule_text(rules, ".", fraction));
    rules->number = hg_rule_sequence(rules, rules->integer, end);
}

hg_rule hg_rule_number(hg_rules *rules, const hg_number_range *range, bool is_integer) {
    if (!range->is_narrowed) {
        if (!rules->number) make_plain_numbers(rules);
        return is_integer ? rules->integer : rules->number;
    }
    if (range->is_empty || compare(&range->low, &range->high) > 0) return HG_RULE_NEVER;
    static const char zero[PLACES] = {0}, least[PLACES] = {[PLACES - 1] = 1};
    const hg_fixed *low = &range->low, *high = &range->high;
    const int end = is_integer ? POINT : PLACES;
    hg_rule positive = HG_RULE_NEVER, negative = HG_RULE_NEVER;
    if (!high->is_negative)
        positive = magnitude_rule(rules, range, low->is_negative ? zero : low->digits, high->digits, end);
    if (low->is_negative)
        negative = magnitude_rule(rules, range, high->is_negative ? high->digits : least, low->digits, end);
    return hg_rule_choice(rules, positive, hg_rule_text(rules, "-", negative));
}

#include "base/wire/real.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int hg_real_digits(char digits[HG_REAL_BYTES], double value) {
    char text[HG_REAL_BYTES];
    for (int decimals = isnormal(value) ? DBL_DIG - 1 : 0; decimals < DBL_DECIMAL_DIG; decimals++) {
        snprintf(text, sizeof text, "%.*e", decimals, fabs(value));
        if (strtod(text, NULL) == fabs(value)) break;
    }
    const char *at = text;
    int count = 0;
    for (; *at != 'e'; at++)
        if (*at != '.') digits[count++] = *at;
    while (count > 1 && digits[count - 1] == '0') count--;
    digits[count] = '\0';
    return (int)strtol(at + 1, NULL, 10);
}

void hg_real_write(char text[HG_REAL_BYTES], double value) {
    if (signbit(value) && !isnan(value)) *text++ = '-';
    if (!isfinite(value)) {
        memcpy(text, isnan(value) ? "nan" : "inf", sizeof "inf");
        return;
    }
    char digits[HG_REAL_BYTES] = "";
    const int power = hg_real_digits(digits, value), count = (int)strlen(digits);
    if (power < -4 || power > DBL_DIG) {
        snprintf(text, HG_REAL_BYTES - 1, "%c%s%.16se%+03d", *digits, count > 1 ? "." : "", digits + 1, (short)power);
        return;
    }
    for (int place = power > 0 ? power : 0; place >= -1 || power - place < count; place--) {
        *text++ = place <= power && power - place < count ? digits[power - place] : '0';
        if (place == 0) *text++ = '.';
    }
    *text = '\0';
}

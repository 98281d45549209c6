/* The shortest text that gives a double back. */
#pragma once

enum { HG_REAL_BYTES = 32 };

/* The digits of a finite value's magnitude, terminated. Returns the power of ten of the first. */
int hg_real_digits(char digits[HG_REAL_BYTES], double value);
/* As Python's repr() writes it: 1.0, 0.0001, 1e-05, 1e+16, inf. Terminated. */
void hg_real_write(char text[HG_REAL_BYTES], double value);

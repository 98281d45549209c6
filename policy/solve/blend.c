/* The simplex method. The start is degenerate, so it takes the first column and row that will do, which cannot cycle.
 */
#include "policy/solve/blend.h"

#include <math.h>

enum { MOST_PIVOTS = 200 };
static const double tiny = 1e-11;

/* The rows are the limits, the sum of the shares, and the gain. The columns are the plans, the slacks, and the value.
 */
typedef struct {
    size_t rows, columns; /* without the last of each */
    double cells[HG_USE_COUNT + 2][HG_BLEND_PLANS + HG_USE_COUNT + 2];
    size_t basis[HG_USE_COUNT + 1];
} tableau;

static void fill(tableau *t, const hg_blend *blend) {
    const size_t sum_row = blend->limit_count;
    t->rows = sum_row + 1;
    t->columns = blend->plan_count + t->rows;
    for (size_t row = 0; row <= t->rows; row++) {
        double *cells = t->cells[row];
        for (size_t i = 0; i < blend->plan_count; i++)
            cells[i] = row < sum_row ? blend->excesses[i][row] : row == sum_row ? 1 : -blend->gains[i];
        for (size_t i = 0; i < t->rows; i++) cells[blend->plan_count + i] = i == row;
        cells[t->columns] = row == sum_row;
        if (row < t->rows) t->basis[row] = blend->plan_count + row;
    }
}

/* The row that stops the column first, or `rows` if none does. */
static size_t tightest_row(const tableau *t, size_t column) {
    size_t best = t->rows;
    double least = INFINITY;
    for (size_t row = 0; row < t->rows; row++) {
        if (t->cells[row][column] <= tiny) continue;
        const double room = fmax(t->cells[row][t->columns], 0) / t->cells[row][column];
        if (room > least || (room == least && best < t->rows && t->basis[row] > t->basis[best])) continue;
        least = room;
        best = row;
    }
    return best;
}

static void pivot(tableau *t, size_t pivot_row, size_t column) {
    double *source = t->cells[pivot_row];
    const double scale = 1 / source[column];
    for (size_t i = 0; i <= t->columns; i++) source[i] *= scale;
    for (size_t row = 0; row <= t->rows; row++) {
        const double times = t->cells[row][column];
        for (size_t i = 0; i <= t->columns && row != pivot_row; i++) t->cells[row][i] -= times * source[i];
    }
    t->basis[pivot_row] = column;
}

void hg_blend_solve(hg_blend *blend) {
    tableau t;
    fill(&t, blend);
    const double *gains = t.cells[t.rows];
    for (int i = 0; i < MOST_PIVOTS; i++) {
        size_t column = 0;
        while (column < t.columns && gains[column] >= -tiny) column++;
        const size_t row = column < t.columns ? tightest_row(&t, column) : t.rows;
        if (row == t.rows) break;
        pivot(&t, row, column);
    }
    blend->gain = gains[t.columns];
    for (size_t i = 0; i < blend->limit_count; i++) blend->prices[i] = fmax(gains[blend->plan_count + i], 0);
    for (size_t i = 0; i < blend->plan_count; i++) blend->shares[i] = 0;
    for (size_t row = 0; row < t.rows; row++)
        if (t.basis[row] < blend->plan_count) blend->shares[t.basis[row]] = t.cells[row][t.columns];
}

/* The answer to a question: rows of typed cells, with notes. A table, JSON and CSV are all made from it. */
#pragma once

#include "base/wire/text.h"
#include "store/query/question.h"

enum { HG_SHEET_MAX_COLUMNS = 40, HG_REPORT_MAX_FACTS = 4, HG_REPORT_UNCOUNTED = -1 };

typedef enum {
    HG_CELL_TEXT,
    HG_CELL_COUNT,
    HG_CELL_MILLIONTHS, /* an exact decimal */
    HG_CELL_REAL,
    HG_CELL_PERCENT,
    HG_CELL_TIME,
    HG_CELL_FLAG,
} hg_cell_type;

typedef struct {
    hg_cell_type type;
    bool is_known;
    union {
        const char *text;
        int64_t integer;
        double real;
    };
} hg_cell;

typedef struct {
    const char *name;    /* in JSON and CSV; NULL if it is only for the table */
    const char *heading; /* in the table; NULL if it is not shown there */
} hg_column;

typedef enum {
    HG_LINE_HEAD, /* its cells only name the columns */
    HG_LINE_ROW,
    HG_LINE_REST, /* the sum of the rows that `top` left out */
    HG_LINE_TOTAL,
} hg_line_role;

typedef struct hg_line {
    struct hg_line *next;
    hg_line_role role;
    hg_cell cells[];
} hg_line;

typedef struct {
    size_t column_count, row_count;
    hg_column columns[HG_SHEET_MAX_COLUMNS];
    hg_line *first, *last;
} hg_sheet;

/* Ready once the first three are set and the rest is zero. A failure to grow is remembered in `notes`. */
typedef struct {
    const hg_question *question;
    hg_arena *arena;
    hg_error *err;

    hg_range range;       /* the one that the figures are of, which may have been rounded */
    int64_t time_unit_us; /* how finely a table shows times */
    hg_sheet rows;
    hg_sheet devices;  /* of one request */
    bool is_blank;     /* its rows have no figures */
    int64_t more_rows; /* that were left out; HG_REPORT_UNCOUNTED if a list stopped short of its end */
    size_t fact_count;
    struct {
        const char *name;
        double value;
    } facts[HG_REPORT_MAX_FACTS];
    hg_text notes; /* each is terminated */

    hg_sheet *open_sheet;
    hg_cell *next_cell;
} hg_report;

/* A sheet's first line is its head. Every line then adds the same cells in the same order. */
void hg_report_begin(hg_report *report, hg_sheet *sheet, hg_line_role role);
/* Copies text. */
void hg_report_add(hg_report *report, const char *name, const char *heading, hg_cell cell);

static inline hg_cell hg_cell_text(const char *text) { return (hg_cell){HG_CELL_TEXT, text != NULL, .text = text}; }
static inline hg_cell hg_cell_count(int64_t count) { return (hg_cell){HG_CELL_COUNT, true, .integer = count}; }
static inline hg_cell hg_cell_millionths(int64_t count) {
    return (hg_cell){HG_CELL_MILLIONTHS, true, .integer = count};
}
static inline hg_cell hg_cell_real(double real) { return (hg_cell){HG_CELL_REAL, true, .real = real}; }
static inline hg_cell hg_cell_time(int64_t at_us) { return (hg_cell){HG_CELL_TIME, true, .integer = at_us}; }
static inline hg_cell hg_cell_flag(bool flag) { return (hg_cell){HG_CELL_FLAG, true, .integer = flag}; }

static inline hg_cell hg_cell_if(bool is_known, hg_cell cell) {
    cell.is_known &= is_known;
    return cell;
}

/* Both are unknown unless there is something to divide by. */
static inline hg_cell hg_cell_ratio(double part, double whole) {
    return hg_cell_if(whole > 0, hg_cell_real(whole > 0 ? part / whole : 0));
}

static inline hg_cell hg_cell_percent(double part, double whole) {
    return (hg_cell){HG_CELL_PERCENT, whole > 0, .real = whole > 0 ? 100 * part / whole : 0};
}

/* An amount of energy, and the two parts of it that no counter stands behind. */
typedef struct {
    int64_t uj, modelled_uj, simulated_uj;
} hg_energy;

static inline void hg_energy_add(hg_energy *sum, hg_energy more) {
    sum->uj += more.uj;
    sum->modelled_uj += more.modelled_uj;
    sum->simulated_uj += more.simulated_uj;
}

/* energy_uj and joules */
void hg_report_add_energy(hg_report *report, hg_energy energy);
/* kwh, cost and co2_g, which leave out what is simulated */
void hg_report_add_footprint(hg_report *report, hg_energy energy);
/* modelled_uj and simulated_uj */
void hg_report_add_sources(hg_report *report, hg_energy energy);

void hg_report_add_fact(hg_report *report, const char *name, double value);
/* A sentence for the reader. */
void hg_report_note(hg_report *report, const char *format, ...) HG_PRINTF(2, 3);
/* The first after NULL, and NULL after the last. */
const char *hg_report_next_note(const hg_report *report, const char *note);
/* Says how much of a total is modelled or simulated, if any is. */
void hg_report_note_sources(hg_report *report, hg_energy total);

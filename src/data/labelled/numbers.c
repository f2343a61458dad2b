/* A table's numbers, with a decimal point or comma, as spreadsheets write them. */
#include "data/labelled/labelled.h"

#include <ctype.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONGEST_NUMBER = 64
};

/* As strtod reads it in the C locale. */
typedef struct plain_number {
    char text[LONGEST_NUMBER + 4];
    bool is_percentage;
} plain_number;

/* Passes over one of the words, which end with null. */
static bool take_any(const char **at, const char *const *words) {
    for (; *words; words++) {
        if (**at == **words && !strncmp(*at, *words, strlen(*words))) {
            *at += strlen(*words);
            return true;
        }
    }
    return false;
}

#define SPACES " ", "\xC2\xA0", "\xE2\x80\xAF"

static void skip_currency(const char **at) {
    static const char *const signs[] = {"$", "\xE2\x82\xAC", "\xC2\xA3", "\xC2\xA5", SPACES, NULL};
    while (take_any(at, signs))
        continue;
}

static int copy_digits(const char **at, char **out) {
    int count = 0;
    for (; isdigit((unsigned char)**at); count++)
        *(*out)++ = *(*at)++;
    return count;
}

/* Thousands can be set apart by the other mark, a space or an apostrophe. Returns the digits. */
static int copy_whole_part(const char **at, char **out, char mark) {
    const char *const separators[] = {mark == '.' ? "," : ".", "'", "\xE2\x80\x99", SPACES, NULL};
    bool starts_with_zero = **at == '0';
    int digits = copy_digits(at, out);
    if (digits < 1 || digits > 3 || starts_with_zero)
        return digits;
    for (const char *next = *at; take_any(&next, separators) && strspn(next, "0123456789") == 3;) {
        digits += copy_digits(&next, out);
        *at = next;
    }
    return digits;
}

/* Whether the cell is a number with this decimal mark. Brackets, or a minus after it, negate it. */
static bool simplify(const char *at, char mark, plain_number *number) {
    static const char *const minuses[] = {"-", "\xE2\x88\x92", NULL};
    if (strlen(at) > LONGEST_NUMBER)
        return false;
    bool has_brackets = *at == '(';
    at += has_brackets || *at == '+';
    bool is_negative = take_any(&at, minuses);
    skip_currency(&at);
    is_negative = is_negative || take_any(&at, minuses);
    char *out = number->text + 1;
    int digits = copy_whole_part(&at, &out, mark);
    if (*at == mark) {
        at++;
        *out++ = '.';
        digits += copy_digits(&at, &out);
    }
    if ((*at == 'e' || *at == 'E') &&
        isdigit((unsigned char)at[1 + (at[1] == '-' || at[1] == '+')])) {
        *out++ = *at++;
        *out++ = *at++;
        copy_digits(&at, &out);
    }
    *out = '\0';
    is_negative = is_negative || take_any(&at, minuses);
    skip_currency(&at);
    number->is_percentage = *at == '%';
    number->text[0] = is_negative || has_brackets ? '-' : '+';
    return digits > 0 && !strcmp(at + number->is_percentage, has_brackets ? ")" : "");
}

bool lf_is_number(const char *cell) {
    plain_number number;
    return simplify(cell, '.', &number) || simplify(cell, ',', &number);
}

/* For each kind of number in a column, one more than the first row that has one; or 0. */
typedef struct evidence {
    int64_t point, comma; /* it can only have that decimal mark */
    int64_t either;       /* as "1,234" */
    int64_t whole;        /* it has no mark */
} evidence;

static void weigh_cell(evidence *e, const char *cell, int64_t row) {
    plain_number number;
    bool has_point = simplify(cell, '.', &number), has_comma = simplify(cell, ',', &number);
    if (!has_point && !has_comma)
        return;
    int64_t *kind = has_point ? &e->point : &e->comma;
    if (has_point && has_comma)
        kind = strpbrk(cell, ".,") ? &e->either : &e->whole;
    *kind = *kind ? *kind : row + 1;
}

static const char *cell_at(const loft_labelled *t, int64_t row, int64_t column) {
    return t->cells[row * t->shape.at[0] + column];
}

/* A column's own numbers decide, and else the table's. If those say nothing, a mark that all of a
 * column's numbers have is decimal, and so is a point except between semicolons. 0 on failure. */
static char decimal_mark(lf_source source, const loft_labelled *t, int64_t column, evidence own,
                         evidence table, char separator) {
    if (own.point && own.comma) {
        LF_REFUSE(source, FORMAT,
                  "the column \"%.60s\" has \"%s\" on line %d and \"%s\" on line %d: use one "
                  "decimal mark",
                  t->headings[column], cell_at(t, own.point - 1, column), t->lines[own.point - 1],
                  cell_at(t, own.comma - 1, column), t->lines[own.comma - 1]);
        return 0;
    }
    if (own.point || own.comma || !own.either)
        return own.comma ? ',' : '.';
    if (!table.point != !table.comma)
        return table.comma ? ',' : '.';
    const char *cell = cell_at(t, own.either - 1, column);
    char mark = *strpbrk(cell, ".,");
    if (!own.whole || (mark == '.' && separator != ';'))
        return mark;
    LF_REFUSE(
        source, FORMAT,
        "line %d has \"%s\" in the column \"%.60s\", whose mark may be decimal or for thousands: "
        "save the table without thousands separators, and with decimal points",
        t->lines[own.either - 1], cell, t->headings[column]);
    return 0;
}

static float value_of(const char *cell, char mark, locale_t plain) {
    plain_number number;
    if (!simplify(cell, mark, &number))
        return NAN;
    float value = (float)(strtod_l(number.text, NULL, plain) / (number.is_percentage ? 100 : 1));
    return isfinite(value) ? value : NAN;
}

/* `columns` and `marks` are room for one of each for every column. */
static bool find_marks(lf_source source, const loft_labelled *t, char separator, evidence *columns,
                       char *marks) {
    int64_t D = t->shape.at[0];
    for (int64_t i = 0; i < t->count * D; i++)
        weigh_cell(&columns[i % D], t->cells[i], i / D);
    evidence table = {0};
    for (int64_t column = 0; column < D; column++) {
        table.point += columns[column].point > 0;
        table.comma += columns[column].comma > 0;
    }
    for (int64_t column = 0; column < D; column++) {
        marks[column] = decimal_mark(source, t, column, columns[column], table, separator);
        if (!marks[column])
            return false;
    }
    return true;
}

bool lf_read_numbers(lf_source source, lf_labelled *set, char separator) {
    loft_labelled *t = &set->view;
    int64_t D = t->shape.at[0];
    float *numbers = lf_allocate_in(source, set, t->count * D, sizeof *numbers);
    evidence *columns = lf_data_allocate(source, (size_t)D, sizeof *columns);
    char *marks = lf_data_allocate(source, (size_t)D, 1);
    locale_t plain = newlocale(LC_NUMERIC_MASK, "C", (locale_t)0);
    bool fine = numbers && columns && marks &&
                (plain || LF_REFUSE(source, MEMORY, "out of memory")) &&
                find_marks(source, t, separator, columns, marks);
    for (int64_t i = 0; fine && i < t->count * D; i++)
        numbers[i] = value_of(t->cells[i], marks[i % D], plain);
    t->numbers = numbers;
    if (plain)
        freelocale(plain);
    free(marks);
    free(columns);
    return fine;
}

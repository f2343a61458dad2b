#include "data/io/rows.h"

#include <stdlib.h>
#include <string.h>

bool lf_scanner_open(lf_source source, lf_scanner *s, const char *bytes, size_t size,
                     lf_text_origin origin, int most_cells) {
    *s = (lf_scanner){.most_cells = most_cells};
    if (size >= 4 && (!memcmp(bytes, "PK\3\4", 4) || !memcmp(bytes, "\xD0\xCF\x11\xE0", 4)))
        return LF_REFUSE(source, FORMAT, "it is a spreadsheet or an archive: save it as CSV");
    s->text = lf_to_utf8(source, bytes, size, origin);
    s->next = s->text;
    s->room = s->text ? lf_data_allocate(source, strlen(s->text) + 1, 1) : NULL;
    s->cells = s->room ? lf_data_allocate(source, (size_t)most_cells, sizeof *s->cells) : NULL;
    return s->cells != NULL;
}

void lf_scanner_close(const lf_scanner *s) {
    free(s->text);
    free(s->room);
    free(s->cells);
}

/* The length of the blank at the start of a text: a space, a tab, a no-break space or a BOM. */
static size_t blank_at(const char *text, char separator) {
    if (*text == ' ' || (*text == '\t' && separator != '\t'))
        return 1;
    if (!strncmp(text, "\xC2\xA0", 2))
        return 2;
    return !strncmp(text, "\xEF\xBB\xBF", 3) ? 3 : 0;
}

/* The length of all the blanks at the start of a text. */
static size_t leading_blanks(const char *text, char separator) {
    size_t length = 0;
    while (blank_at(text + length, separator))
        length += blank_at(text + length, separator);
    return length;
}

static const char *trim(char *cell) {
    cell += leading_blanks(cell, 0);
    char *end = cell; /* of the last character that is no blank */
    for (char *at = cell; *at; at += leading_blanks(at, 0)) {
        at++;
        end = at;
    }
    *end = '\0';
    return cell;
}

static bool ends_line(const char *at) {
    return *at == '\n' || (*at == '\r' && at[1] != '\n');
}

/* Copies what stands between quotes to `out`, and returns its end. Two quotes stand for one. */
static char *scan_quoted(lf_scanner *s, lf_row *r, char *out) {
    const char *at = s->next + 1;
    int first_line = s->line;
    while (*at && (*at != '"' || at[1] == '"')) {
        if (ends_line(at))
            s->line++;
        *out++ = *at;
        at += *at == '"' ? 2 : 1;
    }
    if (*at == '"')
        at++;
    else
        r->has_open_quote = true;
    char after = at[leading_blanks(at, s->separator)];
    if (s->line > first_line && after != s->separator && !strchr("\r\n", after))
        r->has_stray_quote = true;
    s->next = at;
    return out;
}

/* Copies a cell to `out`, and returns the place after its NUL. A quote counts only at its start. */
static char *scan_cell(lf_scanner *s, lf_row *r, char *out) {
    s->next += leading_blanks(s->next, s->separator);
    if (*s->next == '"' && !r->is_comment)
        out = scan_quoted(s, r, out);
    size_t length = strcspn(s->next, (char[]){s->separator, '\r', '\n', '\0'});
    memcpy(out, s->next, length);
    out[length] = '\0';
    s->next += length;
    return out + length + 1;
}

bool lf_scan_row(lf_scanner *s, lf_row *r) {
    if (!*s->next)
        return false;
    s->line++;
    const char *start = s->next + leading_blanks(s->next, s->separator);
    *r = (lf_row){.line = s->line,
                  .is_comment = *start == '#' && blank_at(start + 1, s->separator),
                  .cells = s->cells};
    char *out = s->room;
    for (bool has_more = true; has_more; r->count++) {
        char *cell = out;
        out = scan_cell(s, r, cell);
        if (r->count < s->most_cells) {
            s->cells[r->count] = trim(cell);
            if (*s->cells[r->count])
                r->width = r->count + 1;
        }
        has_more = *s->next == s->separator;
        s->next += has_more;
    }
    r->bytes = (size_t)(out - s->room);
    if (*s->next == '\r')
        s->next++;
    if (*s->next == '\n')
        s->next++;
    return true;
}

bool lf_check_quotes(lf_source source, const lf_row *r) {
    if (r->has_open_quote)
        return LF_REFUSE(source, FORMAT, "line %d has a quote that is never closed", r->line);
    if (r->has_stray_quote)
        return LF_REFUSE(source, FORMAT, "line %d has a stray quote, which takes in later lines",
                         r->line);
    return true;
}

bool lf_is_heading(const char *cell, const char *word) {
    for (;; cell++, word++) {
        cell += strspn(cell, " _-#");
        word += strspn(word, " _-#");
        if (!*cell || !*word || strncasecmp(cell, word, 1) != 0)
            return !*cell && !*word;
    }
}

int lf_find_heading(const lf_row *r, const char *const *words) {
    for (; *words; words++)
        for (int column = 0; column < r->width; column++)
            if (lf_is_heading(r->cells[column], *words))
                return column;
    return -1;
}

bool lf_is_missing(const char *cell) {
    static const char *const words[] = {
        "",  "na", "n/a", "n.a.",    "#n/a",    "<na>",         "nan",         "null",
        "?", "-",  "\\n", "#value!", "#div/0!", "\xE2\x80\x93", "\xE2\x80\x94"};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (!strcasecmp(cell, words[i]))
            return true;
    return false;
}

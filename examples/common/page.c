#include "common/page.h"

#include <inttypes.h>
#include <png.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum {
    LARGEST_PICTURE = 128,
    SHOWN_COLUMNS = 30,
    LONGEST_SHOWN_CELL = 80
};

static const char style[] =
    "body{font:15px/1.5 system-ui,sans-serif;color:#1c2430;background:#fff;max-width:1100px;"
    "margin:2em auto;padding:0 1em;overflow-wrap:anywhere}\n"
    "h1{font-size:1.7em;line-height:1.2}h2{font-size:1.25em;margin:1.8em 0 .4em}\n"
    "p{max-width:50em}svg{max-width:100%;height:auto}.faint{color:#5b6675}\n"
    ".wide{overflow:auto;max-height:42em}\n"
    "table{border-collapse:collapse;font-variant-numeric:tabular-nums}\n"
    "th,td{padding:.25em .7em;text-align:left;white-space:nowrap;border-bottom:1px solid #e1e5ea}\n"
    "th{position:sticky;top:0;background:#f1f3f6}.number{text-align:right}\n"
    ".cards{display:grid;grid-template-columns:repeat(auto-fill,minmax(140px,1fr));gap:12px}\n"
    "figure{margin:0;padding:8px;border:1px solid #e1e5ea;border-radius:6px;font-size:13px}\n"
    "img{display:block;width:100%;aspect-ratio:1;object-fit:contain;margin-bottom:6px}\n"
    ".strip{display:grid;grid-template-columns:repeat(auto-fill,minmax(88px,1fr));gap:6px}\n"
    ".strip figure{padding:5px;font-size:12px;line-height:1.3}\n"
    ".good{color:#0072b2}.bad{color:#b34700}\n"
    ".warning{padding:.6em 1em;background:#fff3e6;border-left:4px solid #d55e00}\n"
    ".bar{display:inline-block;width:60px;height:8px;background:#e1e5ea;margin-left:6px}\n"
    ".bar span{display:block;height:100%;background:#d55e00}\n";

void start_page(FILE *file, const char *title) {
    fputs("<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
          "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
          "<link rel=\"icon\" href=\"data:,\">\n",
          file);
    write_element(file, "title", title);
    fprintf(file, "\n<style>\n%s</style>\n</head>\n<body>\n", style);
    write_element(file, "h1", title);
}

void end_page(FILE *file) {
    fputs("</body>\n</html>\n", file);
}

/* Returns how many bytes it has written of, which is up to `most` and a character. */
static size_t write_escaped(FILE *file, const char *text, size_t most) {
    size_t size = strlen(text), at = 0;
    while (at < size && at < most) {
        utf8proc_int32_t code;
        utf8proc_ssize_t length =
            utf8proc_iterate((const uint8_t *)text + at, (utf8proc_ssize_t)(size - at), &code);
        if (length < 0 || (code < ' ' && !strchr("\t\r\n", code)))
            fputs("&#xFFFD;", file);
        else if (code < 0x80 && strchr("<>&\"'", code))
            fprintf(file, "&#%d;", code);
        else
            fwrite(text + at, 1, (size_t)length, file);
        at += length < 0 ? 1 : (size_t)length;
    }
    return at;
}

void write_html_text(FILE *file, const char *text) {
    write_escaped(file, text, SIZE_MAX);
}

void write_element(FILE *file, const char *tag, const char *text) {
    fprintf(file, "<%s>", tag);
    write_html_text(file, text);
    fprintf(file, "</%s>", tag);
}

void write_bar(FILE *file, double share) {
    fprintf(file, "<span class=\"bar\"><span style=\"width:%.0f%%\"></span></span>", 100 * share);
}

void write_example_title(FILE *file, const example_set *set, int64_t example) {
    if (set->source->paths)
        write_html_text(file, set->source->paths[set->members[example]]);
    else
        fprintf(file, "row %" PRId64, set->source->rows[set->members[example]]);
}

void write_example_cell(FILE *file, const example_set *set, int64_t example) {
    fputs("<td>", file);
    write_example_title(file, set, example);
    if (set->source->lines)
        fprintf(file, " <span class=\"faint\">line %d</span>",
                set->source->lines[set->members[example]]);
    fputs("</td>", file);
}

static void write_base64(FILE *file, const uint8_t *bytes, size_t size) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t at = 0; at < size; at += 3) {
        uint32_t group = 0;
        for (size_t i = 0; i < 3; i++)
            group = group << 8 | (at + i < size ? bytes[at + i] : 0);
        for (size_t i = 0; i < 4; i++)
            fputc(at + i <= size ? digits[group >> (18 - 6 * i) & 63] : '=', file);
    }
}

/* `pixels` is [H, W, C], from 0 to 255. */
static void write_png(FILE *file, const int64_t *pixels, loft_dims shape) {
    png_image png = {.version = PNG_IMAGE_VERSION,
                     .width = (png_uint_32)shape.at[2],
                     .height = (png_uint_32)shape.at[1],
                     .format = shape.at[0] == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB};
    int64_t count = shape.at[0] * shape.at[1] * shape.at[2];
    png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
    uint8_t *bytes = allocate(count + (int64_t)size, 1);
    if (!bytes)
        return;
    for (int64_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)pixels[i];
    if (png_image_write_to_memory(&png, bytes + count, &size, 0, bytes, 0, NULL))
        write_base64(file, bytes + count, size);
    else
        loft_fail(LOFT_ERROR_IO, "cannot write", "a picture: %s", png.message);
    free(bytes);
}

void write_picture(FILE *file, const example_set *set, int64_t example, pixel_range range) {
    LOFT_SCOPE(drawing);
    loft_dims shape = set->source->shape;
    int64_t longest = shape.at[1] > shape.at[2] ? shape.at[1] : shape.at[2];
    for (int axis = 1; axis < 3 && longest > LARGEST_PICTURE; axis++)
        shape.at[axis] = (shape.at[axis] * LARGEST_PICTURE + longest - 1) / longest;
    loft_tensor x = loft_permute(take_pixels(set, example, 1, range, shape), LOFT_DIMS(0, 2, 3, 1));
    x = loft_cast(loft_add_scalar(loft_mul_scalar(loft_clamp(x, 0, 1), 255), 0.5), LOFT_I64);
    int64_t count = shape.at[0] * shape.at[1] * shape.at[2],
            *pixels = allocate(count, sizeof *pixels);
    if (pixels && loft_read(x, LOFT_I64, pixels, count) == LOFT_OK) {
        fputs("<img alt=\"", file);
        write_example_title(file, set, example);
        fputs("\" src=\"data:image/png;base64,", file);
        write_png(file, pixels, shape);
        fputs("\">", file);
    }
    free(pixels);
}

static int64_t shown_columns(const example_set *set) {
    return example_size(set) < SHOWN_COLUMNS ? example_size(set) : SHOWN_COLUMNS;
}

void write_feature_headings(FILE *file, const example_set *set) {
    for (int64_t column = 0; column < shown_columns(set); column++) {
        if (set->source->headings)
            write_element(file, "th", set->source->headings[column]);
        else
            fprintf(file, "<th>x[%" PRId64 "]</th>", column);
    }
    if (shown_columns(set) < example_size(set))
        fprintf(file, "<th class=\"faint\">and %" PRId64 " more</th>",
                example_size(set) - SHOWN_COLUMNS);
}

void write_feature_cells(FILE *file, const example_set *set, int64_t example) {
    int64_t start = set->members[example] * example_size(set);
    for (int64_t place = start; place < start + shown_columns(set); place++) {
        const char *const *cells = set->source->cells;
        fputs("<td>", file);
        if (!cells)
            fprintf(file, "%.5g", element_of(set, place));
        else if (cells[place][write_escaped(file, cells[place], LONGEST_SHOWN_CELL)])
            fputs("&hellip;", file);
        fputs("</td>", file);
    }
}

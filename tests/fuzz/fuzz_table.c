/* CSV tables of features. */
#include "data/io/text.h"
#include "fuzz/fuzz.h"
#include "loft/labelled.h"

#include <math.h>
#include <string.h>

void write_seeds(void) {
    static const char plain[] = "id,f,kind,label\n1,1.5e3,\"a, \"\"b\"\"\",x\n2,NA,c,1.0\n",
                      local[] = "\xEF\xBB\xBFTitle\r\n;;\r\nLabel;f;split\r\n# note\r\n"
                                "a;(1.234,5 \xE2\x82\xAC);train\r\nb;-12%;test\r\n",
                      bare[] = "1 2 0\n3 4 1\n";
    write_seed("corpus/plain", plain, sizeof plain - 1);
    write_seed("corpus/local", local, sizeof local - 1);
    write_seed("corpus/bare", bare, sizeof bare - 1);
}

void read_input(const char *path, const uint8_t *bytes, size_t size) {
    (void)path;
    write_seed("table.csv", bytes, size);
    loft_labelled *t =
        loft_labelled_load("table.csv", LOFT_OPTIONS(loft_image_options, .unlabelled = size % 2,
                                                     .skip_bad = size % 3));
    require(!t == (loft_error_status() != LOFT_OK));
    for (int64_t i = 0; t && t->cells && i < t->count * t->shape.at[0]; i++) {
        const char *label = t->labels[i / t->shape.at[0]], *cell = t->cells[i];
        require(lf_is_utf8(label, strlen(label)) && lf_is_utf8(cell, strlen(cell)));
        require(!isinf(t->numbers[i]) && *t->headings[i % t->shape.at[0]]);
    }
    loft_labelled_free(t);
}

/* CSV lists, and what is then done with the names in them. */
#include "data/dataset/csv.h"
#include "data/dataset/names.h"
#include "fuzz/fuzz.h"

#include <string.h>

void write_seeds(void) {
    static const char
        plain[] = "filename,label\n1.jpg,a\n../train/caf\xC3\xA9.png,\"b, \"\"c\"\"\"\n",
        titled[] = "\xEF\xBB\xBFTitle\r\n;;\r\nLabel;File;\r\n# note\r\na\xC2\xA0; 1.jpg;\r\n";
    static const uint16_t wide[] = u"\uFEFF1.jpg\tcaf\u00E9\n";
    write_seed("corpus/plain", plain, sizeof plain - 1);
    write_seed("corpus/titled", titled, sizeof titled - 1);
    write_seed("corpus/spaced", "a/1.jpg 0\nb/2 c.jpg 1\n", 22);
    write_seed("corpus/split", "id,label,split\n1,a,meta-train\n", 30);
    write_seed("corpus/wide", wide, sizeof wide - 2);
}

static bool check_row(void *last_line, const lf_list_row *row) {
    const char *file = row->file, *label = row->label ? row->label : "none";
    require(row->line > *(int *)last_line && *file && *label && *file != ' ' && *label != ' ');
    require(lf_is_utf8(file, strlen(file)) && lf_is_utf8(label, strlen(label)));
    *(int *)last_line = row->line;
    char *name = lf_plain_name((lf_source){0}, file, LF_UTF8_TEXT);
    if (!lf_is_litter(name) && !lf_may_be_list_name(name))
        lf_split_in(name, lf_folder_length(name), NULL);
    free(name);
    return true;
}

void read_input(const char *path, const uint8_t *bytes, size_t size) {
    bool is_read = lf_read_list((lf_source){__func__, path}, (const char *)bytes, size, check_row,
                                &(int){0}, &(lf_names){0});
    require(is_read == (loft_error_status() == LOFT_OK));
}

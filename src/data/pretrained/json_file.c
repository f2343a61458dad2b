#include "data/pretrained/json_file.h"

#include "data/io/file.h"

#include <fnmatch.h>
#include <string.h>

enum {
    LONGEST_FILE = 100 * 1000 * 1000
};

/* Windows editors put a byte order mark first. */
static void skip_byte_order_mark(FILE *file) {
    char start[3];
    if (fread(start, 1, 3, file) != 3 || memcmp(start, "\xEF\xBB\xBF", 3) != 0)
        fseek(file, 0, SEEK_SET);
}

json_t *lf_read_json_object(lf_source source) {
    int64_t size;
    FILE *file = lf_open_file(source, &size);
    if (!file)
        return NULL;
    skip_byte_order_mark(file);
    json_error_t error;
    json_t *json = size <= LONGEST_FILE ? json_loadf(file, JSON_REJECT_DUPLICATES, &error) : NULL;
    fclose(file);
    if (json_is_object(json))
        return json;
    if (size > LONGEST_FILE)
        LF_REFUSE(source, FORMAT, "it is over the limit of 100 MB");
    else if (!json)
        LF_REFUSE(source, FORMAT, "it is not JSON: line %d: %s", error.line, error.text);
    else
        LF_REFUSE(source, FORMAT, "it is not a JSON object");
    json_decref(json);
    return NULL;
}

bool lf_is_listed(const char *name, const char *list) {
    while (list && *list) {
        char glob[256];
        size_t length = strcspn(list, "|");
        snprintf(glob, sizeof glob, "%.*s", (int)length, list);
        if (fnmatch(glob, name, 0) == 0)
            return true;
        list += length + (list[length] == '|');
    }
    return false;
}

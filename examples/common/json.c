#include "common/json.h"

#include "loft/error.h"

#include <float.h>
#include <stdlib.h>

json_t *with_decimals(double number, int decimals) {
    char text[DBL_MAX_10_EXP + 32];
    snprintf(text, sizeof text, "%.*f", decimals, number);
    return json_real(strtod(text, NULL));
}

json_t *with_digits(double number, int digits) {
    char text[32];
    snprintf(text, sizeof text, "%.*g", digits, number);
    return json_real(strtod(text, NULL));
}

/* With DBL_DIG digits, a number that has been rounded is printed as it was rounded. */
void write_json(FILE *file, const void *contents) {
    char *text = contents ? json_dumps(contents, JSON_REAL_PRECISION(DBL_DIG)) : NULL;
    if (text)
        fprintf(file, "%s\n", text);
    else
        loft_fail(LOFT_ERROR_MEMORY, "cannot write", "the result cannot be made into JSON");
    free(text);
}

#include "oracle/oracle.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

double read_number(const char *text) {
    char *end;
    double number = strtod(text, &end);
    if (*end || !isfinite(number))
        REFUSE_CASE("\"%s\" is not a number", text);
    return isfinite(number) ? number : 0;
}

spec read_spec(char *text) {
    char *rest;
    spec s = {.kind = strtok_r(text, " ", &rest)};
    for (char *pair; s.kind && (pair = strtok_r(NULL, " ", &rest)); s.count++) {
        char *equals = strchr(pair, '=');
        if (!equals || s.count == MOST_KEYS) {
            REFUSE_CASE("\"%s\" is not one of up to %d pairs key=value", pair, MOST_KEYS);
            break;
        }
        *equals = '\0';
        s.keys[s.count] = pair;
        s.values[s.count] = read_number(equals + 1);
    }
    s.kind = s.kind ? s.kind : "";
    return s;
}

double spec_number(const spec *s, const char *key) {
    for (int i = 0; i < s->count; i++)
        if (!strcmp(s->keys[i], key))
            return s->values[i];
    REFUSE_CASE("%s has no %s", s->kind, key);
    return 0;
}

int spec_whole(const spec *s, const char *key) {
    double number = spec_number(s, key);
    if (fabs(number) <= INT32_MAX)
        return (int)number;
    REFUSE_CASE("the %s of %s is too large", key, s->kind);
    return 0;
}

#include "sources/texts.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    KINDS = 3,
    SOURCE_BYTES = 1 << 16,
    CLEAN_BYTES = 1 << 9,
    TEST_BYTES = 1 << 13,
    LONGEST_FILE = 1 << 26
};

/* A sentence takes one choice from each pair of braces. */
static const char *const grammars[KINDS] = {
    "{The|A|One} {old|young|brave|tired|clever} {fox|queen|sailor|miller|giant|child} "
    "{found|lost|carried|painted|wanted} {a|the} {golden|broken|little|heavy} "
    "{key|boat|lantern|crown|basket}. ",
    "{Monday|Tuesday|Friday|Sunday|Tonight|Tomorrow} {will be|may turn|should stay} "
    "{cloudy|sunny|foggy|windy|mild|frosty}, with {rain|snow|showers|thunder|hail} in the "
    "{north|south|east|west|hills}. ",
    "{Chop|Stir|Roast|Peel|Slice|Boil} {two|three|four|six|some} "
    "{onions|carrots|apples|potatoes|peppers|leeks} and {add|fold in|serve with} "
    "{salt|butter|cream|honey|garlic|lemon}. "};

typedef struct writer {
    loft_key key;
    uint64_t draws;
    int64_t *bytes, size, room;
} writer;

static int64_t draw(writer *w, int64_t bound) {
    return loft_key_below(loft_key_fold(w->key, w->draws++), bound);
}

static void put(writer *w, const char *text, size_t length) {
    for (size_t i = 0; i < length && w->size < w->room; i++)
        w->bytes[w->size++] = (unsigned char)text[i];
}

/* `choices` follows an opening brace. */
static void put_choice(writer *w, const char *choices) {
    int64_t count = 1;
    for (const char *at = choices; *at != '}'; at++)
        count += *at == '|';
    for (int64_t skipped = draw(w, count); skipped > 0; skipped--)
        choices += strcspn(choices, "|") + 1;
    put(w, choices, strcspn(choices, "|}"));
}

static void put_sentence(writer *w, const char *grammar) {
    for (; *grammar; grammar++) {
        if (*grammar == '{') {
            put_choice(w, grammar + 1);
            grammar += strcspn(grammar, "}");
        } else {
            put(w, grammar, 1);
        }
    }
}

/* Of one kind, or of all in turn if `kind` is KINDS. */
static loft_tensor write_text(loft_key key, int kind, int64_t size) {
    writer w = {key, .bytes = allocate(size, sizeof(int64_t)), .room = size};
    for (int sentence = 0; w.bytes && w.size < size; sentence++)
        put_sentence(&w, grammars[kind < KINDS ? kind : sentence % KINDS]);
    loft_tensor text = loft_from_data(LOFT_I64, LOFT_DIMS(size), w.bytes);
    free(w.bytes);
    return text;
}

/* As from a bad scan: three bytes in ten become a random letter. */
static loft_tensor corrupt(loft_key key, loft_tensor text) {
    loft_tensor draws = loft_uniform(loft_key_fold(key, 0), LOFT_F64, loft_shape(text), 0, 1);
    loft_tensor letters =
        loft_uniform(loft_key_fold(key, 1), LOFT_F64, loft_shape(text), 'a', 'z' + 1);
    return loft_where(loft_less(draws, loft_scalar(LOFT_F64, 0.3)), loft_cast(letters, LOFT_I64),
                      text);
}

texts make_texts(loft_key key) {
    texts t = {KINDS + 1, {"tales", "forecasts", "recipes", "corrupted"}, .corrupted = KINDS};
    memcpy(t.labels, t.names, sizeof t.labels);
    for (int kind = 0; kind <= KINDS; kind++)
        t.sources[kind] = write_text(loft_key_fold(key, (uint64_t)kind), kind, SOURCE_BYTES);
    t.sources[KINDS] = corrupt(loft_key_fold(key, KINDS + 1), t.sources[KINDS]);
    t.clean = write_text(loft_key_fold(key, KINDS + 2), KINDS, CLEAN_BYTES);
    t.test = write_text(loft_key_fold(key, KINDS + 3), KINDS, TEST_BYTES);
    return t;
}

static loft_tensor read_text(const char *name, int64_t least) {
    int64_t *bytes = allocate(LONGEST_FILE + 1, sizeof *bytes), size = 0;
    FILE *file = bytes ? fopen(name, "rbe") : NULL;
    for (int byte; file && size <= LONGEST_FILE && (byte = fgetc(file)) != EOF;)
        bytes[size++] = byte;
    if (!file || ferror(file))
        loft_fail(LOFT_ERROR_IO, "reading", "%s: %s", name, strerror(errno));
    else if (size < least || size > LONGEST_FILE)
        loft_fail(LOFT_ERROR_FORMAT, "reading", "%s: it must have from %" PRId64 " bytes to 64 MiB",
                  name, least);
    if (file)
        fclose(file);
    loft_tensor text = loft_from_data(LOFT_I64, LOFT_DIMS(size), bytes);
    free(bytes);
    return text;
}

texts read_texts(char *const *paths, int count, int64_t least) {
    texts t = {count - 1, .labels = {"first", "second", "third", "fourth", "fifth"},
               .corrupted = -1};
    loft_tensor both = read_text(paths[0], 2 * least);
    int64_t half = loft_numel(both) / 2;
    t.clean = loft_slice(both, 0, 0, half, 1);
    t.test = loft_slice(both, 0, half, half + TEST_BYTES, 1);
    for (int i = 0; i < t.count; i++) {
        t.names[i] = paths[i + 1];
        t.sources[i] = read_text(paths[i + 1], least);
    }
    return t;
}

#include "programs/inputs.h"

#include "support/files.h"
#include "support/pictures.h"

/* Each class is a random pattern of blocks, with a little noise in each image. */
void write_classes(void) {
    for (uint64_t image = 0; image < 48; image++) {
        uint8_t pixels[16];
        for (uint64_t i = 0; i < 16; i++)
            pixels[i] =
                (uint8_t)(loft_key_below(loft_key_fold(loft_key_from(image / 2), i), 2) * 200 +
                          loft_key_below(loft_key_fold(loft_key_from(100 + image), i), 20));
        char path[32];
        snprintf(path, sizeof path, "set/%d/%d.png", (int)image / 2, (int)image % 2);
        write_png(path, PNG_FORMAT_GRAY, 4, 4, pixels);
    }
}

void write_idx(const char *part, int count) {
    enum {
        HEADER = 16,
        SIZE = 28 * 28
    };
    unsigned char *images = calloc(HEADER + (size_t)count * SIZE, 1),
                  *labels = calloc(8 + (size_t)count, 1);
    const unsigned char high = (unsigned char)(count / 256), low = (unsigned char)count;
    memcpy(images, (unsigned char[]){0, 0, 8, 3, 0, 0, high, low, 0, 0, 0, 28, 0, 0, 0, 28},
           HEADER);
    memcpy(labels, (unsigned char[]){0, 0, 8, 1, 0, 0, high, low}, 8);
    for (size_t i = 0; i < (size_t)count; i++) {
        labels[8 + i] = i % 7 ? 9 : 7;
        memset(images + HEADER + i * SIZE + (i % 7 ? 0 : SIZE / 2), 255, SIZE / 2);
    }
    char path[64];
    snprintf(path, sizeof path, "data/%s-images-idx3-ubyte", part);
    write_bytes(path, images, HEADER + (size_t)count * SIZE);
    snprintf(path, sizeof path, "data/%s-labels-idx1-ubyte", part);
    write_bytes(path, labels, 8 + (size_t)count);
    free(images);
    free(labels);
}

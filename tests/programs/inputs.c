#include "programs/inputs.h"

#include "programs/run.h"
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

static double draw(int row, int use) {
    return loft_key_uniform(loft_key_fold(loft_key_from((uint64_t)row), (uint64_t)use));
}

void write_table(const char *path, int first, int count, bool spoils) {
    FILE *file = fopen(path, "we");
    fputs("id,u,v,sign of v,label\n", file);
    for (int row = first; row < first + count; row++) {
        double u = (0.3 + draw(row, 0)) * (draw(row, 1) < 0.5 ? -1 : 1);
        bool is_up = draw(row, 2) < 0.5, is_wrong = spoils && row % 5 == 0;
        fprintf(file, "r%d,%.4f,%.4f,%s,%s\n", row, u, draw(row, 3), is_up ? "up" : "down",
                ((u > 0) == is_up) != is_wrong ? "=same" : "<b>apart");
    }
    fclose(file);
}

void write_images(const char *folder, int first, int count) {
    for (int i = first; i < first + 2 * count; i++) {
        uint8_t pixels[64];
        for (int p = 0; p < 64; p++)
            pixels[p] = (uint8_t)(150 * ((p < 32) == (i % 2 == 0)) + 100 * draw(i, p));
        write_png(formatted("%s/%c/%d.png", folder, (i % 2 == 0) != (i < 2) ? 'a' : 'b', i / 2),
                  PNG_FORMAT_GRAY, 8, 8, pixels);
    }
}

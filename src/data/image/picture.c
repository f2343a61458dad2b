#include "data/image/image.h"

#include <inttypes.h>

bool lf_room_for_picture(lf_source source, lf_picture *picture, int64_t height, int64_t width,
                         int channels) {
    if (!lf_is_image_size(height, width))
        return LF_REFUSE(source, FORMAT,
                         "%" PRId64 " x %" PRId64 " is over the limit of " LF_IMAGE_LIMITS, width,
                         height);
    *picture = (lf_picture){(int)height, (int)width, channels,
                            lf_data_allocate(source, (size_t)(height * width), (size_t)channels)};
    return picture->pixels;
}

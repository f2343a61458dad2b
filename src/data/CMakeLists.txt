# libloft-data: files and data sets. It uses libloft's public API alone.
if(PKG_CONFIG_FOUND)
  pkg_check_modules(FORMATS IMPORTED_TARGET libpng libjpeg libarchive jansson zlib libutf8proc)
endif()
if(NOT FORMATS_FOUND)
  message(FATAL_ERROR "libloft-data needs pkg-config, libpng, libjpeg, libarchive, Jansson, zlib "
                      "and utf8proc. Run scripts/setup, or configure with -DLOFT_DATA=OFF for "
                      "libloft alone.")
endif()

file(GLOB data_sources CONFIGURE_DEPENDS *.c)
add_library(loft-data ${data_sources})
add_library(loft::data ALIAS loft-data)
target_include_directories(loft-data PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(loft-data PUBLIC loft PRIVATE PkgConfig::FORMATS)

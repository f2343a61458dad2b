# libloft-data: files and data sets. It uses libloft's public API alone. Each subfolder includes
# only those before it: io, tensors, checkpoint, image, dataset, labelled, pretrained.
set(modules libpng libjpeg libarchive jansson zlib libutf8proc)
string(JOIN " " loft_data_modules ${modules})
set(loft_data_modules ${loft_data_modules} PARENT_SCOPE)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(LOFT_FORMATS IMPORTED_TARGET ${modules})
endif()
if(NOT LOFT_FORMATS_FOUND)
  message(FATAL_ERROR "libloft-data needs pkg-config, libpng, libjpeg, libarchive, Jansson, zlib "
                      "and utf8proc. Run scripts/setup, or configure with -DLOFT_DATA=OFF for "
                      "libloft alone.")
endif()

file(GLOB_RECURSE data_sources CONFIGURE_DEPENDS *.c)
add_library(loft-data ${data_sources})
add_library(loft::data ALIAS loft-data)
target_include_directories(loft-data PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(loft-data PUBLIC loft PRIVATE PkgConfig::LOFT_FORMATS)
set_target_properties(loft-data PROPERTIES EXPORT_NAME data ${loft_version_properties})

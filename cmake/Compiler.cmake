# Language, warnings, sanitizers and output folders for every target.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(loft_is_top)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

# A parent project that has chosen no optimisation would get kernels that are many times slower.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES AND NOT CMAKE_C_FLAGS MATCHES "-O")
  string(APPEND CMAKE_C_FLAGS " ${CMAKE_C_FLAGS_RELEASE}")
endif()

add_compile_definitions(_GNU_SOURCE)
set(loft_warnings -Wall -Wextra -Wshadow -Wvla -Wno-missing-field-initializers)
if(LOFT_WERROR)
  list(APPEND loft_warnings -Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${loft_warnings}>"
                    "$<$<COMPILE_LANGUAGE:C>:-Wpedantic;-Wstrict-prototypes;-Wmissing-prototypes>")
if(LOFT_SANITIZE)
  add_compile_options(-fsanitize=${LOFT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${LOFT_SANITIZE})
endif()

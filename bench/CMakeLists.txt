add_executable(loft-bench main.c workloads.c language.c peak.c)
target_link_libraries(loft-bench PRIVATE example_common)

add_executable(loft-bench-ops ops.c)
target_link_libraries(loft-bench-ops PRIVATE loft)

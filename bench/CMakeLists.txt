add_executable(loft-bench main.c workloads.c peak.c)
target_link_libraries(loft-bench PRIVATE example_common)

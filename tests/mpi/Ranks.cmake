# The tests that need mpirun.
loft_test_folder(mpi programs_helpers)
add_executable(loft-thread-level mpi/programs/thread_level.c)
target_link_libraries(loft-thread-level PRIVATE loft MPI::MPI_C)
add_dependencies(mpi_programs loft-mpi loft-maml loft-reweight loft-attribute loft-clean loft-thread-level)
add_dependencies(meta_ranks loft-mpi)
target_compile_definitions(mpi_programs PRIVATE MPIRUN="${MPIEXEC_EXECUTABLE}")
add_test(NAME mpi_ranks
         COMMAND ${MPIEXEC_EXECUTABLE} -n 4 env CK_FORK=no LOFT_TEST_RANKS=4 $<TARGET_FILE:meta_ranks>)

# Open MPI must be told to run as root and with more ranks than cores, and it leaks by design. Naming
# its transport saves a search for network cards.
set(mpi_environment
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
    OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1
    OMPI_MCA_odls_base_sigkill_timeout=0 ASAN_OPTIONS=detect_leaks=0)
set_tests_properties(mpi_ranks mpi_programs PROPERTIES ENVIRONMENT "${mpi_environment}" TIMEOUT 600)

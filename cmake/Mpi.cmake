# libloft-mpi.so, the plug-in that loft loads under mpirun. It is left out if MPI is missing.
find_package(MPI QUIET COMPONENTS C)
if(NOT MPI_C_FOUND)
  message(STATUS "MPI was not found, so the MPI plug-in is left out")
  return()
endif()

add_library(loft-mpi MODULE src/mpi/plugin.c)
target_include_directories(loft-mpi PRIVATE include src)
target_link_libraries(loft-mpi PRIVATE MPI::MPI_C)
# An MPI that a cluster's module provides is not on the loader's path.
set_target_properties(loft-mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

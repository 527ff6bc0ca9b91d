# For scripts/test: a user's project that finds the installed library.
cmake_minimum_required(VERSION 3.13)
project(user C CXX)
find_package(MPI REQUIRED)
add_executable(point point.c)
target_link_libraries(point MPI::MPI_C)

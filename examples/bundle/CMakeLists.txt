# stencilgen compile heat.py --out heat
# cmake -B build -DCMAKE_PREFIX_PATH="$PWD/heat" && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(heat_example C Fortran)

find_package(heat REQUIRED)

add_executable(from_c main.c)
target_link_libraries(from_c heat::heat)

add_executable(from_fortran main.f90)
target_link_libraries(from_fortran heat::fortran)

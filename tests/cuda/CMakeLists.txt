# The whole module under the address sanitizer, with csrc/cuda built against the emulator.
cmake_minimum_required(VERSION 3.24)
project(emulated LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
set(METATGN_CUDA OFF)
cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)

add_compile_options(-O1 -g1 -fsanitize=address -D_GLIBCXX_ASSERTIONS -Wno-maybe-uninitialized)
add_link_options(-fsanitize=address)
add_subdirectory(${root} core)

file(GLOB kernels CONFIGURE_DEPENDS ${root}/csrc/cuda/*.cu)
add_library(emulated OBJECT ${kernels} emulator/scheduler.cpp)
target_include_directories(emulated PRIVATE emulator ${root}/csrc)
target_compile_options(emulated PRIVATE -Wall -Wno-unknown-pragmas -fcf-protection=none)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS --param=asan-stack=0)
set_source_files_properties(emulator/scheduler.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=address)

target_link_libraries(_core PRIVATE emulated)
target_compile_definitions(_core PRIVATE METATGN_CUDA)

# pybind11 is slow to optimise, and no time is spent in it.
file(GLOB bindings ${root}/csrc/binding/*.cpp)
set_source_files_properties(${bindings} TARGET_DIRECTORY _core PROPERTIES COMPILE_OPTIONS -O0)

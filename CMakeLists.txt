cmake_minimum_required(VERSION 3.24)
project(metatgn LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP)

include_directories(csrc)
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wall>)

pybind11_add_module(_core
  csrc/binding/module.cpp csrc/binding/planner.cpp csrc/binding/kernels.cpp
  csrc/plan/planner.cpp csrc/plan/draft.cpp)

# One build of the CPU kernels for an instruction set; the module picks among them at run time.
function(add_cpu_kernels isa)
  add_library(${isa} OBJECT
    csrc/cpu/backend.cpp csrc/cpu/encoding.cpp csrc/cpu/tower.cpp csrc/cpu/attention.cpp)
  target_compile_definitions(${isa} PRIVATE METATGN_ISA=${isa})
  target_compile_options(${isa} PRIVATE -ffp-contract=fast ${ARGN})
  if(OpenMP_CXX_FOUND)
    target_link_libraries(${isa} PUBLIC OpenMP::OpenMP_CXX)
  endif()
  target_link_libraries(_core PRIVATE ${isa})
endfunction()

# The portable build comes first: the linker keeps the first copy of a standard-library template.
add_cpu_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_cpu_kernels(avx2 -mavx2 -mfma -mtune=haswell)
  add_cpu_kernels(avx512 -mavx512f -mfma -mtune=haswell)
  target_compile_definitions(_core PRIVATE METATGN_X86)
endif()

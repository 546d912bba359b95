cmake_minimum_required(VERSION 3.24)
project(metatgn LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

option(METATGN_CUDA "Build the CUDA kernels if nvcc 12 or later is found" ON)
if(METATGN_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(METATGN_CUDA AND CMAKE_CUDA_COMPILER)
  # Machine code for Ampere and Hopper, and PTX for whatever comes later.
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  endif()
  enable_language(CUDA)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP)

include_directories(csrc)
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wall>)

pybind11_add_module(_core
  csrc/binding/module.cpp csrc/binding/planner.cpp csrc/binding/kernels.cpp
  csrc/plan/planner.cpp csrc/plan/draft.cpp csrc/plan/history.cpp csrc/cpu/team.cpp)
if(OpenMP_CXX_FOUND)
  target_link_libraries(_core PRIVATE OpenMP::OpenMP_CXX)
endif()

# One build of the CPU kernels for an instruction set; the module picks among them at run time.
function(add_cpu_kernels isa)
  add_library(${isa} OBJECT
    csrc/cpu/backend.cpp csrc/cpu/encoding.cpp csrc/cpu/tower.cpp csrc/cpu/attention.cpp
    csrc/cpu/gradients.cpp csrc/cpu/layer.cpp csrc/cpu/decoder.cpp csrc/cpu/summary.cpp
    csrc/cpu/moving.cpp)
  target_compile_definitions(${isa} PRIVATE METATGN_ISA=${isa})
  target_compile_options(${isa} PRIVATE -ffp-contract=fast -fopenmp-simd ${ARGN})
  target_link_libraries(_core PRIVATE ${isa})
endfunction()

# The portable build comes first: the linker keeps the first copy of a standard-library template.
add_cpu_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_cpu_kernels(avx2 -mavx2 -mfma -mprfchw -mtune=haswell)
  add_cpu_kernels(avx512 -mavx512f -mfma -mprfchw -mtune=haswell)
  target_compile_definitions(_core PRIVATE METATGN_X86)
endif()

# The CUDA runtime is static and private, so the module imports with no driver and beside any torch.
if(METATGN_CUDA AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12)
  target_sources(_core PRIVATE
    csrc/cuda/backend.cu csrc/cuda/encoding.cu csrc/cuda/tower.cu csrc/cuda/attention.cu)
  set_target_properties(_core PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Static)
  target_compile_definitions(_core PRIVATE METATGN_CUDA)
  target_compile_options(_core PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
  target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
endif()

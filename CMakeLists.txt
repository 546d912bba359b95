cmake_minimum_required(VERSION 3.24)
project(metatgn LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

if(MSVC)
  message(FATAL_ERROR "metatgn needs GCC or Clang: its kernels use their vector extensions.")
endif()

# Sets `result` to why the CUDA kernels cannot be built, or to nothing if they can. This comes
# before enable_language, which ends the whole build if the compiler cannot do what is asked.
function(find_cuda_obstacle result)
  set(${result} "" PARENT_SCOPE)
  if(CMAKE_VERSION VERSION_LESS 3.25.2)
    set(${result} "CUDA C++20 needs CMake 3.25.2, and this is ${CMAKE_VERSION}." PARENT_SCOPE)
    return()
  endif()
  include(CheckLanguage)
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER AND DEFINED ENV{CUDAARCHS})
    set(${result} "No nvcc was found that builds for CUDAARCHS=$ENV{CUDAARCHS}. \
GPUs before 75 need nvcc 12, as later ones have dropped them." PARENT_SCOPE)
  elseif(NOT CMAKE_CUDA_COMPILER)
    set(${result} "No working nvcc was found." PARENT_SCOPE)
  else()
    execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --version OUTPUT_VARIABLE banner)
    string(REGEX MATCH "Cuda compilation tools, release ([0-9]+)" release "${banner}")
    if(NOT release OR CMAKE_MATCH_1 LESS 12)
      set(${result} "${CMAKE_CUDA_COMPILER} is not nvcc 12 or later." PARENT_SCOPE)
    endif()
  endif()
endfunction()

option(METATGN_CUDA "Build the CUDA kernels if nvcc 12 or later is found" ON)
if(METATGN_CUDA)
  find_cuda_obstacle(obstacle)
  if(obstacle)
    message(WARNING "Building without the CUDA kernels. ${obstacle}")
    set(METATGN_CUDA OFF)
  endif()
endif()
if(METATGN_CUDA)
  # Machine code for Turing, Ampere and Hopper, and PTX for whatever comes later.
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
  endif()
  enable_language(CUDA)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
# On macOS, torch brings its own OpenMP runtime, and a process that starts a second one, such as
# Homebrew's libomp, aborts. So the kernels run on one thread there.
if(NOT APPLE)
  find_package(OpenMP)
endif()

include_directories(csrc)
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wall>)

pybind11_add_module(_core
  csrc/binding/module.cpp csrc/binding/planner.cpp csrc/binding/kernels.cpp
  csrc/binding/counts.cpp csrc/counts/counts.cpp csrc/counts/paths.cpp csrc/counts/baselines.cpp
  csrc/binding/profiles.cpp csrc/counts/profiles.cpp
  csrc/plan/planner.cpp csrc/plan/draft.cpp csrc/plan/history.cpp csrc/cpu/team.cpp)
if(OpenMP_CXX_FOUND)
  target_link_libraries(_core PRIVATE OpenMP::OpenMP_CXX)
endif()

# One build of the CPU kernels for an instruction set; the module picks among them at run time.
function(add_cpu_kernels isa)
  add_library(${isa} OBJECT
    csrc/cpu/backend.cpp csrc/cpu/encoding.cpp csrc/cpu/tower.cpp csrc/cpu/attention.cpp
    csrc/cpu/gradients.cpp csrc/cpu/layer.cpp csrc/cpu/decoder.cpp csrc/cpu/dyrep.cpp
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
if(METATGN_CUDA)
  target_sources(_core PRIVATE
    csrc/cuda/backend.cu csrc/cuda/encoding.cu csrc/cuda/tower.cu csrc/cuda/attention.cu
    csrc/cuda/readers.cu)
  set_target_properties(_core PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Static)
  target_compile_definitions(_core PRIVATE METATGN_CUDA)
  target_compile_options(_core PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
  target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
endif()

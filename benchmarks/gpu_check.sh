#!/usr/bin/env bash
# Everything that needs a real GPU, with no network and in under 9 minutes: builds for the torch
# that is installed, runs the tests and compute-sanitizer, trains and ranks with the default model,
# on one worker and on two, and times epochs beside PyG's TGN.
#
#   benchmarks/gpu_check.sh [FOLDER_FOR_LOGS]
#
# Needs nvcc, cmake, ninja, pybind11, pytest, torch_geometric and metatgn's own dependencies.
# Each stage has a time limit. If one fails the others still run, and the status is 1.
set -uo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
logs=$(realpath -m "${1:-$root/build/gpu_check}")
python=${PYTHON:-python3}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$logs"
: >"$logs/summary.log"

# stage NAME LOG SECONDS COMMAND...
stage() {
  local name=$1 log=$logs/$2.log limit=$3 started=$SECONDS
  shift 3
  printf '\n== %s\n' "$name" | tee -a "$log"
  timeout --kill-after=2 "$limit" "$@" 2>&1 | tee -a "$log" | tail -n 25
  local status=$? verdict=FAILED
  ((status == 0)) && verdict=ok
  ((status == 124 || status == 137)) && verdict="FAILED (out of time)"
  echo "$name: $verdict, $((SECONDS - started)) s" >>"$logs/summary.log"
  return "$status"
}

finish() {
  echo
  cat "$logs/summary.log"
  ! grep -q FAILED "$logs/summary.log"
  exit
}

# A copy is built and tested, so that the checkout is neither changed nor imported.
cp -r "$root"/{CMakeLists.txt,pyproject.toml,csrc,metatgn,tests} "$work"
cp -r "$root/cli" "$work/metatgn"
cd "$work" || exit
rm -f metatgn/*.so "$logs"/{build,tests,sanitizer,epochs}.log
export PYTHONPATH=$work${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
export METATGN_HOME=$work/home OMP_NUM_THREADS=2

stage configure build 20 cmake -GNinja -S . -B build -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_CUDA_FLAGS=-lineinfo -DCMAKE_LIBRARY_OUTPUT_DIRECTORY="$work/metatgn" \
  -DPython_EXECUTABLE="$(command -v "$python")" \
  -Dpybind11_DIR="$("$python" -m pybind11 --cmakedir)" || finish
stage build build 70 cmake --build build || finish
stage doctor build 30 "$python" -c '
import pprint, sys, metatgn
pprint.pp(found := metatgn.doctor())
sys.exit("cuda" not in found.backends)'

pytest=("$python" -m pytest -q --tb=short)
stage "kernel tests" tests 45 "${pytest[@]}" tests/memory/test_{kernels,capture,network}.py -k "cuda or host"
stage "library tests" tests 45 "${pytest[@]}" tests/test_{training,inference}.py

# Without torch's cache, each tensor is an allocation whose bounds the tool knows. Only the kernels
# of this project are instrumented. Racecheck looks at shared memory.
for tool in memcheck racecheck synccheck; do
  stage "$tool" sanitizer 30 env PYTORCH_NO_CUDA_MEMORY_CACHING=1 \
    compute-sanitizer --tool "$tool" --kernel-name kns=metatgn --error-exitcode 1 \
    --report-api-errors no \
    "${pytest[@]}" tests/memory/test_kernels.py -k "cuda and 100"
done

stage "default model" epochs 50 "$python" \
  "$root/benchmarks/devices.py" --streams wikipedia-shaped --devices cuda --epochs 2

# On one GPU the two share it through gloo. With a GPU each, they use NCCL.
stage "two workers" epochs 40 "$python" -m metatgn train demo --workers 2 --epochs 2 --device cuda

# PyG takes most of this time, and the more the smaller the batch.
for run in 200:80 2000:40; do
  stage "batch ${run%:*}" epochs "${run#*:}" "$python" \
    "$root/benchmarks/versus_pyg.py" --streams wikipedia-shaped,reddit-shaped --device cuda \
    --batch-size "${run%:*}" --repeats 1
done
finish

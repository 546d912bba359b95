"""Builds the native core through CMake and ninja. Everything else is in pyproject.toml."""

import os
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        output = Path(self.get_ext_fullpath(ext.name)).resolve().parent
        options = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": output,
            "METATGN_CUDA": os.environ.get("METATGN_CUDA", "ON"),
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
        }
        defines = [f"-D{name}={value}" for name, value in options.items()]
        source = str(Path(__file__).resolve().parent)
        self.spawn(["cmake", "--fresh", "-GNinja", "-S", source, "-B", self.build_temp, *defines])
        self.spawn(["cmake", "--build", self.build_temp])


setup(
    packages=[*find_packages(include=["metatgn", "metatgn.*"]), "metatgn.cli"],
    package_dir={"metatgn": "metatgn", "metatgn.cli": "cli"},
    package_data={"": ["py.typed", "*.pyi", "*.html"]},
    ext_modules=[Extension("metatgn._core", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
)

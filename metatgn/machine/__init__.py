"""This machine: its devices and threads, and whether the kernels are right on them."""

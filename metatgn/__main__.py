"""`python -m metatgn` is the command line. It is what `torchrun -m metatgn` runs."""

import sys

from metatgn.cli.app import program

sys.exit(program())

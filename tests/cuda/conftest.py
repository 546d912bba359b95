import sys

# These tests are run by `make test-cuda`.
collect_ignore_glob = [] if "emulation" in sys.modules else ["*.py"]

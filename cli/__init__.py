"""The command line: thin Typer commands over the library.

Commands import the library inside their bodies, so that `metatgn --help` starts at once.
"""

"""From tables to datasets and back. Nothing here imports torch."""

from metatgn.data.catalog import Listing, datasets, last_prepared, load, prepare
from metatgn.data.dataset import Dataset
from metatgn.data.encoder import FeatureEncoder
from metatgn.data.layouts import TableOptions
from metatgn.data.limits import LIMITS
from metatgn.data.new_rows import read_rows
from metatgn.data.nodes import Nodes
from metatgn.data.ordering import quantile_cuts
from metatgn.data.rows import Rows
from metatgn.data.schema import Column, Schema
from metatgn.data.sources import Source, read_ids
from metatgn.data.summary import Summary, summarize
from metatgn.data.writing import check_output, write_table

__all__ = [
    "LIMITS",
    "Column",
    "Dataset",
    "FeatureEncoder",
    "Listing",
    "Nodes",
    "Rows",
    "Schema",
    "Source",
    "Summary",
    "TableOptions",
    "check_output",
    "datasets",
    "last_prepared",
    "load",
    "prepare",
    "quantile_cuts",
    "read_ids",
    "read_rows",
    "summarize",
    "write_table",
]

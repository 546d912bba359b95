"""Arrays and Arrow tables as files of a stored folder."""

import io

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from metatgn.storage import Contents


def write_array(contents: Contents, name: str, array: np.ndarray) -> None:
    # np.save would write through C's buffers, and miss a failure of the last one.
    array, header = np.ascontiguousarray(array), io.BytesIO()
    npy.write_array_header_1_0(header, npy.header_data_from_array_1_0(array))
    contents.write(name, header.getvalue(), array.reshape(-1).view(np.uint8).data)


def read_array(contents: Contents, name: str) -> np.ndarray:
    """Mapped, not loaded. It is copy-on-write, because torch takes only writable arrays."""
    return np.asarray(np.load(contents.path(name), "c", allow_pickle=False))


def write_arrow(contents: Contents, name: str, table: pa.Table) -> None:
    buffer = pa.BufferOutputStream()
    with pa.ipc.new_file(buffer, table.schema) as writer:
        writer.write_table(table)
    contents.write(name, memoryview(buffer.getvalue()))


def read_arrow(contents: Contents, name: str) -> pa.Table:
    table = pa.ipc.open_file(pa.memory_map(str(contents.path(name)))).read_all()
    table.validate(full=True)
    return table

import numpy as np
import pytest


@pytest.fixture
def write(tmp_path):
    """Saves text or bytes, exactly as given, and returns the path."""

    def write(content, name="events.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def events():
    """A dataset's events as (source id, destination id, time)."""

    def events(dataset):
        ends = (dataset.nodes.ids(end).to_pylist() for end in (dataset.src, dataset.dst))
        return list(zip(*ends, dataset.time.tolist(), strict=True))

    return events


@pytest.fixture
def assert_same():
    def assert_same(one, other):
        for name in ("src", "dst", "time", "features", "labels", "node_features"):
            np.testing.assert_array_equal(getattr(one, name), getattr(other, name), strict=True)
        assert one.nodes.to_table() == other.nodes.to_table()

    return assert_same

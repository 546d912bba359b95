import numpy as np
import pytest

from metatgn.data import Nodes
from metatgn.errors import InputError


@pytest.mark.parametrize("bipartite", [False, True])
def test_numbers_follow_first_appearance_and_never_change(bipartite):
    rng = np.random.default_rng(0)
    nodes, expected = Nodes(bipartite), {}
    for side in rng.choice(["src", "dst"], 200):
        ids = rng.integers(300, size=rng.integers(6)).tolist()
        numbers, nodes = nodes.number(ids, side)
        keys = [(str(name), bipartite and side == "dst") for name in ids]
        assert numbers.tolist() == [expected.setdefault(key, len(expected)) for key in keys]
    ids = nodes.ids(np.arange(len(nodes))).to_pylist()
    assert list(zip(ids, nodes.is_destination, strict=True)) == list(expected)


def test_two_extensions_of_one_table_do_not_meet():
    nodes = Nodes.numbered(10)
    (_, one), (_, other) = nodes.number(["x"], "src"), nodes.number(["y"], "src")
    assert one.number(["y", "x"], "src")[0].tolist() == [11, 10]
    assert (len(nodes), other.ids([10]).to_pylist()) == (10, ["y"])


def test_a_blank_id_is_refused():
    with pytest.raises(InputError, match="Id number 2: the cell is blank"):
        Nodes().number(["a", " "], "src")

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from metatgn import data
from metatgn.errors import InputError

SHARED = Path(__file__).parents[3] / "shared" / "data"
DYGLIB = ",u,i,ts,label,idx\n0,1,2,5.0,0,1\n1,2,3,0.0,1,2\n"


@pytest.mark.parametrize(
    "text",
    [
        "src,dst,time\n1,2,10\n2,1,12\n",
        "Timestamp,Target ID,Source ID\n10,2,1\n12,1,2\n",
        "src,dst,time,user_id\n1,2,10,9\n2,1,12,9\n",
        "1 2 10\n2 1 12\n",
        "# Directed graph\n# FromNodeId ToNodeId time\n1 2 10\n2 1 12\n",
        "# src\tdst\ttime\n1\t2\t10\n2\t1\t12\n",
        "  1   2  10\n  2   1  12 \n",
        "% asym positive\n% 2 2 2\n1 2  1\t10\n2 1  1\t12\n",
        "1,2,5,10\n2,1,-3,12\n",
        "10,1,2,5\n12,2,1,-3\n",
        "10,1,2\n12,2,1\n",
    ],
)
def test_usual_names_and_positions_need_no_flags(text, write, events):
    dataset = data.prepare(write(text))
    assert events(dataset) == [("1", "2", 10), ("2", "1", 12)]
    assert len(dataset.nodes) == 2


@pytest.mark.parametrize(
    "text", ["1,7,5,30\n2,8,4,10\n4,7,5,20\n", "% sym positive\n1 2 1\n2 3 4\n"]
)
def test_a_time_column_is_not_guessed_without_evidence(text, write):
    with pytest.raises(InputError, match="--time"):
        data.prepare(write(text))


def test_a_headerless_first_row_is_never_dropped(write, events):
    dataset = data.prepare(write("#ann,user12,2021-03-04\nbob,10.0.0.1,2021-03-05\n"))
    assert [event[:2] for event in events(dataset)] == [("#ann", "user12"), ("bob", "10.0.0.1")]


def test_columns_can_be_given_by_position(write, events):
    dataset = data.prepare(write("9,a,b,1\n8,b,c,2\n"), src=2, dst="1", time=0, features="3")
    assert events(dataset) == [("c", "b", 8), ("b", "a", 9)]
    assert dataset.features.tolist() == [[2], [1]]


def test_jodie_rows_are_wider_than_their_header(write, events):
    header = "user_id,item_id,timestamp,state_label,comma_separated_list_of_features\n"
    dataset = data.prepare(write(header + "0,0,0.0,0,0.5,1,2\n1,0,36.0,1,3,4,5\n"))
    assert events(dataset) == [("0", "0", 0), ("1", "0", 36)]
    assert (len(dataset.nodes), dataset.time.dtype) == (3, np.int64)
    assert dataset.features.tolist() == [[0.5, 1, 2], [3, 4, 5]]
    assert dataset.labels.tolist() == [0, 1]


def test_dyglib_arrays_join_by_index_in_a_folder_and_in_an_archive(write, tmp_path, assert_same):
    write(DYGLIB, "ml_x.csv")
    np.save(tmp_path / "ml_x.npy", [[0.0], [11], [22]])
    np.save(tmp_path / "ml_x_node.npy", [[0.0], [1], [2], [3]])
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr("x/x.csv", "the raw table")
        for path in tmp_path.glob("ml_*"):
            archive.write(path, f"x/{path.name}")
    dataset = data.prepare(tmp_path / "ml_x.csv")
    assert dataset.features.tolist() == [[22], [11]]
    assert dataset.node_features.tolist() == [[2], [3], [1]]
    assert_same(data.prepare(tmp_path / "x.zip"), dataset)


def test_dyglib_zeros_are_no_features_and_a_short_array_is_refused(write, tmp_path):
    np.save(tmp_path / "ml_x.npy", np.zeros((3, 172)))
    assert data.prepare(write(DYGLIB, "ml_x.csv")).features.shape == (2, 0)
    np.save(tmp_path / "ml_x.npy", np.ones((2, 1)))
    with pytest.raises(InputError, match=r"\.npy file beside it"):
        data.prepare(tmp_path / "ml_x.csv", force=True)


def test_konect_says_whether_it_is_bipartite(write):
    dataset = data.prepare(write("% bip positive\n1 1 3 10\n2 1 4 20\n", "out.x"))
    assert (len(dataset.nodes), dataset.features.tolist()) == (3, [[3], [4]])


def test_temporal_data_brings_its_messages_and_labels(events):
    torch = pytest.importorskip("torch")
    graphs = pytest.importorskip("torch_geometric.data")
    columns = {"src": [0, 1], "dst": [1, 2], "t": [9, 4], "msg": [[1.0, 2], [3, 4]], "y": [1, 0]}
    stream = graphs.TemporalData(**{key: torch.tensor(value) for key, value in columns.items()})
    dataset = data.prepare(stream, "pyg")
    assert events(dataset) == [("1", "2", 4), ("0", "1", 9)]
    assert (dataset.features.tolist(), dataset.labels.tolist()) == ([[3, 4], [1, 2]], [0, 1])


def test_a_wide_frame_keeps_its_columns_apart():
    values = np.arange(60.0).reshape(2, 30)
    frame = pd.DataFrame(values).add_prefix("f").astype({"f3": "float32", "f7": "int64"})
    names = list(frame.columns)
    dataset = data.prepare(frame.assign(src="a", dst="b", time=[1, 2]), "x", features=names)
    np.testing.assert_array_equal(dataset.features, values)


@pytest.mark.parametrize(
    ("file", "counts"),
    {
        "wikipedia-edges.csv.gz": (157_474, 9_227),
        "CollegeMsg.txt.gz": (59_835, 1_899),
        "ml_enron.csv.gz": (125_235, 184),
        "mooc-subset.csv.gz": (109_352, 2_634),
        "sx-mathoverflow.txt.gz": (506_550, 24_818),
        "soc-sign-bitcoinotc.csv.gz": (35_592, 5_881),
        "ml_bitcoinotc.csv.gz": (35_592, 5_881),
        "out.radoslaw_email.gz": (82_927, 167),
        "LegisEdgelist.txt.gz": (60_396, 225),
    }.items(),
)
def test_public_files_import_with_their_published_counts(file, counts):
    if not (SHARED / file).exists():
        pytest.skip("the public data is not beside the checkout")
    dataset = data.prepare(SHARED / file)
    assert (len(dataset), len(dataset.nodes)) == counts

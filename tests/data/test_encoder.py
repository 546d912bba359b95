import json

import numpy as np
import pytest

from metatgn.data import Column, FeatureEncoder
from metatgn.errors import InputError

NUMBER, KIND = Column("x"), Column("kind", ("app", "shop", "web"))


def column(*values):
    return np.array(values, np.float32).reshape(-1, 1)


def test_an_outlier_does_not_flatten_the_other_values():
    raw = column(1, 2, 3, 4, 1e9)
    encoded = FeatureEncoder.fit(raw, [NUMBER]).encode(raw)[:, 0]
    np.testing.assert_allclose(encoded, [*np.log([3 / 7, 3 / 5, 1, 5 / 3]), 10], atol=1e-6)


def test_any_input_gives_small_finite_numbers():
    raw = np.array([[1, 5, np.nan, 0], [np.nan, 5, np.nan, 2], [3e38, 5, np.nan, 2]], np.float32)
    encoder = FeatureEncoder.fit(raw, [NUMBER] * 3 + [KIND])
    encoded = encoder.encode(column(np.nan, np.inf, -np.inf, -3e38, 1e-45, 7).repeat(4, axis=1))
    assert (encoded.shape, encoded.dtype) == ((6, encoder.width), np.float32)
    assert np.abs(encoded).max() <= 10
    assert not encoded[:, 1:3].any()
    assert encoded[:, 3].tolist() == [1, 0, 0, 0, 0, 0]


def test_only_the_given_rows_are_fitted():
    raw = np.array([[1, 0], [2, 2], [1e6, 1], [np.nan, 1]], np.float32)
    encoder = FeatureEncoder.fit(raw, [NUMBER, KIND], slice(2))
    assert encoder == FeatureEncoder.fit(raw[:2], [NUMBER, KIND])
    assert encoder.encode(raw)[:, 1:].tolist() == [[1, 0], [0, 1], [0, 0], [0, 0]]


def test_a_rare_value_in_a_long_column_is_noticed():
    raw = np.eye(20, 200_000, dtype=np.float32).T
    assert FeatureEncoder.fit(raw, [NUMBER] * 20).encode(raw[:20]).diagonal().min() > 0.5


def test_a_saved_encoder_matches_another_datasets_categories_by_text():
    fitted = FeatureEncoder.fit(column(0, 2), [KIND])
    encoder = FeatureEncoder.from_json(json.loads(json.dumps(fitted.to_json())))
    other = encoder.for_columns([Column("kind", ("web", "zoo"))])
    assert (
        other.encode(column(0, 1)).tolist()
        == fitted.encode(column(2, 1)).tolist()
        == [[0, 1], [0, 0]]
    )
    with pytest.raises(InputError, match=r"trained on the features \[kind \(categories\)\]"):
        encoder.for_columns([NUMBER])


def test_no_columns_encode_to_no_columns():
    raw = np.empty((3, 0), np.float32)
    assert FeatureEncoder.fit(raw, []).encode(raw).shape == (3, 0)

import pytest
from streams import SMALL, communities

from metatgn.config import Config
from metatgn.studies.trials import Trial, fingerprint


@pytest.fixture
def dataset():
    return communities(600)


@pytest.fixture
def trial(dataset):
    """Makes a trial that takes a moment."""

    def make(data=dataset, **options):
        return Trial(data, fingerprint(data), Config.of(**SMALL | options))

    return make

"""The loss that training follows, and objectives of a researcher's own."""

import numpy as np
import pytest
import torch
from manual import register
from streams import SMALL, awkward
from torch.nn.functional import logsigmoid
from torch.testing import assert_close

from metatgn.config import Config
from metatgn.errors import InputError
from metatgn.memory import EventFeatures
from metatgn.models import build_model
from metatgn.task import Task
from metatgn.training import Examples, Objective, Trainer
from metatgn.training.sampling import NegativeSampler

DATA = awkward(150)


def new_trainer(**options):
    plain = {"model": "tgn", "augment": False, "dropout": 0, "batch_size": 32}
    config = Config.of(**SMALL | plain | options)
    task = Task.make(DATA, config)
    return Trainer(build_model(config, task), task)


@pytest.mark.parametrize("capture", [False, True], ids=["direct", "padded"])
@pytest.mark.parametrize("count", [1, 4])
def test_the_training_gradient_is_autograds_of_the_stated_loss(count, capture):
    """The loss is written out here as docs/method.md states it, over a replay of our own."""
    trainer, given = new_trainer(negatives_per_event=count), []
    trainer.capture, trainer.optimizer.step = capture, given.append
    logged = trainer.epoch(1)

    task, model, events = trainer.task, trainer.model, trainer.task.training
    sample = NegativeSampler(DATA, events, np.unique(DATA.dst[events]), model.config).draw(1)
    present = torch.from_numpy(sample.candidates[:, 1:] >= 0)
    odds = torch.from_numpy(sample.odds).float()
    assert odds.max() > 1 and not present.all()
    replay = model.replay(task.clock, len(DATA.nodes), EventFeatures(task.features))
    replay.feed(trainer.clean)
    nodes = np.column_stack([DATA.src[events], sample.candidates])
    logits = torch.cat([model(step) for step in replay.steps(nodes, DATA.time[events], 32)])

    corrected = logits - odds.log()
    losses = -logsigmoid(corrected[:, 0]) - (present * logsigmoid(-corrected[:, 1:])).mean(1)
    assert len(given) == 4
    for gradients, batch in zip(given, losses.split(32), strict=True):
        expected = torch.autograd.grad(batch.sum(), [*model.parameters()], retain_graph=True)
        assert_close(gradients, expected, rtol=1e-4, atol=1e-5)

    importance = present / odds[:, 1:]
    against_uniform = -(importance * logsigmoid(-logits[:, 1:])).sum() / importance.sum()
    assert logged == pytest.approx((against_uniform - logsigmoid(logits[:, 0]).mean()).item())


def test_another_loss_learns_other_weights_and_padding_does_not_reach_it():
    pairwise = {"objective": register("bpr"), "negatives_per_event": 3}
    direct, padded = new_trainer(**pairwise), new_trainer(**pairwise)
    default, padded.capture = new_trainer(negatives_per_event=3), True
    for trainer in direct, padded, default:
        trainer.epoch(1)
    weights = [trainer.model.decoder.source.weight for trainer in (direct, padded, default)]
    assert_close(weights[0], weights[1], rtol=1e-3, atol=1e-4)
    assert not torch.allclose(weights[0], weights[2], atol=1e-3)


def trainer_with(change):
    """Its objective is BPR, over the default examples as `change` returns them."""

    class Pairwise(Objective):
        def examples(self, events, epoch):
            return change(super().examples(events, epoch).candidates)

        def loss(self, logits, terms):
            return -logsigmoid(logits[:, :1] - logits[:, 1:]).sum()

    trainer = new_trainer()
    trainer.objective = Pairwise(trainer.config, trainer.task)
    return trainer


def test_an_objective_needs_no_terms_and_logs_its_own_loss():
    trainer = trainer_with(lambda candidates: Examples(candidates, {}))
    assert trainer.epoch(1) == pytest.approx(np.log(2), abs=0.05)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda candidates: Examples(candidates[:, ::-1], {}), "first candidate"),
        (lambda candidates: Examples(candidates * [1, 99], {}), "node numbers"),
        (lambda candidates: Examples(candidates, {"margin": candidates[:, :1]}), "'margin' has"),
    ],
)
def test_mistaken_examples_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        trainer_with(change).epoch(1)

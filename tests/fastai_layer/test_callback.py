import warnings
from copy import deepcopy
from functools import partial

import pytest
import torch

pytest.importorskip("fastai")

from fastai.callback.core import Callback, CancelEpochException, CancelFitException
from fastai.callback.tracker import EarlyStoppingCallback, SaveModelCallback
from fastai.callback.training import GradientAccumulation
from fastai.data.core import DataLoaders, TfmdDL
from fastai.learner import Learner
from fastai.optimizer import SGD, Adam
from torch import nn

from mvcn_fast import MVCNCallback, MVCNError, add_classes, evaluate, fit_head
from mvcn_fast.recipes import Paper

N_BASE = 7


def state(learn):
    return deepcopy(learn.model.state_dict())


def changed(before, learn):
    return {name for name, value in learn.model.state_dict().items() if not torch.equal(value, before[name])}


def assert_finished(learn, before):
    """Only the novel rows differ, and they are neither the placeholders nor the raw ones of a recentred head."""
    assert changed(before, learn) == {"fc.weight", "fc.bias"}
    assert torch.equal(learn.model.fc.weight[:N_BASE], before["fc.weight"][:N_BASE])
    assert torch.equal(learn.model.fc.bias[:N_BASE], before["fc.bias"][:N_BASE])
    assert learn.validate()[1] > 0.35  # among ten classes


class At(Callback):
    """Runs a function of the Learner at one event."""

    order = 100

    def __init__(self, event, function):
        setattr(self, event, lambda: function(self.learn))


@pytest.mark.parametrize(
    ("schedule", "opt_func"), [("fit", Adam), ("fit_one_cycle", partial(SGD, mom=0.9)), ("fine_tune", Adam)]
)
def test_every_schedule_changes_the_novel_rows_alone(new_learner, schedule, opt_func):
    learn = new_learner(opt_func=opt_func)
    before = state(learn)
    getattr(learn, schedule)(5, cbs=MVCNCallback(), wd=0.1)
    assert_finished(learn, before)
    assert all(p.requires_grad and (p.grad is None or "fc" in name) for name, p in learn.model.named_parameters())


def test_it_remembers_what_a_fit_without_it_forgets(new_learner, digit_folders):
    both = [digit_folders / "novel", digit_folders / "base"]
    guarded, plain = new_learner(), new_learner()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*forget")
        guarded.fit_one_cycle(30, 1e-2, cbs=MVCNCallback())
    with pytest.warns(UserWarning, match="will forget"):
        plain.fit_one_cycle(30, 1e-2)
    assert evaluate(guarded, both).base > 85 > evaluate(plain, both).base


@pytest.mark.parametrize("views", [2, None])
def test_novel_rows_are_centred_after_every_step_and_the_backbone_is_still(new_learner, views):
    learn = new_learner(views=views, bs=4)
    before, means = state(learn), []
    watch = At("after_step", lambda learn: means.append(learn.model.fc.weight[N_BASE:].mean(1).abs().max()))
    learn.fit(2, 1e-2, cbs=[MVCNCallback("paper"), watch])
    assert len(means) == 8 and max(means) < 1e-6
    assert changed(before, learn) == {"fc.weight", "fc.bias"}


def test_without_mean_centering_the_rows_drift(new_learner):
    learn = new_learner()
    learn.fit(10, 1e-2, cbs=MVCNCallback("paper", mean_centering=False, linear_optimization=False))
    assert learn.model.fc.weight[N_BASE:].mean() > 1e-2


@pytest.mark.parametrize("recipe", ["auto", "paper"])
def test_two_fits_equal_one_of_twice_the_length(new_learner, recipe):
    once, twice = new_learner(opt_func=SGD), new_learner(opt_func=SGD)
    once.fit(6, 1e-3, cbs=MVCNCallback(recipe))
    callback = MVCNCallback(recipe)
    twice.fit(3, 1e-3, cbs=callback)
    twice.fit(3, 1e-3, cbs=callback)
    torch.testing.assert_close(state(twice), state(once), atol=1e-4, rtol=1e-4)


def test_a_fit_after_another_recipe_starts_from_the_original_rows(new_learner):
    learn = new_learner()
    before = state(learn)
    learn.fit(3, cbs=MVCNCallback("paper"))
    learn.fit(3, cbs=MVCNCallback())
    assert_finished(learn, before)


def test_fastais_loop_and_the_solver_agree(new_learner, digit_model, digit_folders):
    recipe = Paper(steps=12, lr=3e-3)
    solved = add_classes(digit_model, digit_folders / "novel", recipe, views=3, device="cpu")
    learn = new_learner(views=3, opt_func=partial(SGD, mom=0.9, decouple_wd=False), wd_bn_bias=True)
    learn.fit(12, 3e-3, wd=5e-4, cbs=MVCNCallback(recipe))
    torch.testing.assert_close(state(learn), state(solved), atol=1e-4, rtol=1e-4)


def test_accumulated_batches_equal_one_large_batch(new_learner):
    whole, parts = new_learner(opt_func=SGD), new_learner(opt_func=SGD, bs=5)
    whole.fit(4, 1e-2, cbs=MVCNCallback("paper"))
    parts.fit(4, 1e-2, cbs=[MVCNCallback("paper"), GradientAccumulation(15)])
    torch.testing.assert_close(state(parts), state(whole), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("views", [1, None])
@pytest.mark.parametrize("precision", ["to_fp16", "to_bf16"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_mixed_precision(new_learner, device, precision, views):
    learn = getattr(new_learner(device=device, views=views), precision)()
    before = state(learn)
    learn.fit_one_cycle(8, cbs=MVCNCallback())
    assert_finished(learn, before)
    assert learn.model.fc.weight.dtype == torch.float32


@pytest.mark.parametrize("cbs", [None, MVCNCallback], ids=["alone", "with the callback"])
@pytest.mark.filterwarnings("error:.*forget")
def test_lr_find_leaves_no_trace(new_learner, cbs):
    searched, direct = new_learner(cbs=cbs), new_learner(cbs=cbs)
    before = state(searched)
    searched.lr_find(num_it=20, show_plot=False, suggest_funcs=None)
    assert not changed(before, searched) and searched.report is None
    for learn in (searched, direct):
        learn.fit(3, cbs=None if cbs else MVCNCallback(), reset_opt=True)
    assert not changed(state(direct), searched)


@pytest.mark.parametrize("recipe", ["auto", "paper"])
def test_the_last_metrics_describe_the_finished_model(new_learner, recipe):
    learn = new_learner()
    learn.fit_one_cycle(4, cbs=MVCNCallback(recipe))
    logged = list(learn.recorder.values[-1][1:])
    assert logged == pytest.approx(list(learn.validate()), abs=1e-4)


def test_early_stopping_and_the_best_checkpoint_give_a_finished_model(new_learner):
    learn = new_learner()
    before, epochs = state(learn), []
    # No epoch improves by so much, so the first is the best and the third the last.
    trackers = [SaveModelCallback(min_delta=100), EarlyStoppingCallback(min_delta=100, patience=2)]
    learn.fit(9, 1e-2, cbs=[MVCNCallback(), *trackers, At("after_train", lambda learn: epochs.append(state(learn)))])
    assert len(epochs) == 3 and not changed(epochs[0], learn)
    assert_finished(learn, before)


def raising(exception):
    def function(learn):
        if learn.epoch == 1:
            raise exception

    return function


@pytest.mark.parametrize("cancel", [CancelFitException, CancelEpochException])
@pytest.mark.parametrize("event", ["before_batch", "after_step"])
def test_a_cancelled_fit_is_finished(new_learner, cancel, event):
    learn = new_learner()
    before = state(learn)
    learn.fit(2, cbs=[MVCNCallback(), At(event, raising(cancel))])
    assert_finished(learn, before)


@pytest.mark.parametrize("event", ["before_batch", "after_step"])
def test_an_interrupted_fit_leaves_the_model_as_it_was(new_learner, event):
    learn = new_learner()
    before = state(learn)
    with pytest.raises(KeyboardInterrupt):
        learn.fit(3, cbs=[MVCNCallback(), At(event, raising(KeyboardInterrupt))])
    assert not changed(before, learn)
    learn.fit(3, cbs=MVCNCallback())
    assert_finished(learn, before)


def test_a_diverged_fit_is_undone(new_learner):
    learn = new_learner(opt_func=SGD)
    before = state(learn)
    with pytest.raises(MVCNError, match="lower the learning rate"):
        learn.fit(4, 1e38, cbs=MVCNCallback("paper"))
    assert not changed(before, learn)


@pytest.mark.parametrize(("views", "passes"), [(1, 1), (3, 3), (None, 1 + 2 * 6)])
def test_the_backbone_sees_each_view_once(new_learner, digit_folders, views, passes):
    learn = new_learner(data=digit_folders / "novel/train", views=views)
    sizes = []
    learn.model.conv1.register_forward_hook(lambda module, inputs, output: sizes.append(len(output)))
    learn.fit(6, cbs=MVCNCallback())
    assert sum(size for size in sizes if size > 1) == 15 * passes  # single images only find the head


def test_the_cache_follows_a_changed_backbone(new_learner):
    learn = new_learner()
    learn.fit(1, cbs=MVCNCallback())
    learn.model.bn1.bias.data += 0.5
    learn.fit(1, cbs=MVCNCallback())
    assert learn.recorder.values[-1][1] == pytest.approx(learn.validate()[0], abs=1e-4)


def own_learner(bias=True, drop_last=False):
    """A head that the user grew from 6 to 8 rows, behind a backbone with BatchNorm."""
    torch.manual_seed(0)
    centres = torch.randn(8, 32)
    model = nn.Sequential(nn.Linear(32, 32), nn.BatchNorm1d(32), nn.Dropout(), nn.Linear(32, 8, bias=bias)).eval()
    model[-1].weight.data[:6] = model[:-1](centres[:6]).detach()
    labels = torch.arange(6, 8).repeat(5)
    inputs = centres[labels] + 0.3 * torch.randn(10, 32)
    loaders = [
        TfmdDL(list(zip(inputs, labels, strict=True)), drop_last=drop, num_workers=0) for drop in (drop_last, False)
    ]
    return Learner(DataLoaders(*loaders, device="cpu"), model, nn.CrossEntropyLoss()), centres, inputs, labels


@pytest.mark.parametrize("bias", [True, False])
def test_on_a_head_that_the_user_grew(bias):
    learn, centres, inputs, labels = own_learner(bias)
    before, head = state(learn), deepcopy(learn.model[-1])
    learn.fine_tune(3, cbs=MVCNCallback(n_base=6))
    after = state(learn)
    assert {name for name in before if not torch.equal(before[name], after[name])} <= {"3.weight", "3.bias"}
    assert torch.equal(after["3.weight"][:6], before["3.weight"][:6])
    assert all(parameter.requires_grad for parameter in learn.model.parameters())

    backbone = learn.model.eval()[:-1]
    weight, offsets = fit_head(head.weight[:6], head.bias[:6] if bias else None, backbone(inputs), labels - 6)
    assert learn.model(centres).argmax(1).tolist() == (backbone(centres) @ weight.T + offsets).argmax(1).tolist()
    assert learn.model(centres).argmax(1).tolist() == list(range(8))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "n_base="),
        ({"n_base": 8}, "must hold old and new"),
        ({"n_base": 7}, "no old one"),
        ({"n_base": 5}, "every new"),
    ],
)
def test_a_wrong_n_base_is_named(options, message):
    with pytest.raises(MVCNError, match=message):
        own_learner()[0].fit(1, cbs=MVCNCallback(**options))


def test_a_loader_that_drops_its_only_batch_is_named():
    with pytest.raises(MVCNError, match="drop_last=False"):
        own_learner(drop_last=True)[0].fit(1, cbs=MVCNCallback(n_base=6))


@pytest.mark.parametrize(("recipe", "options"), [("best", {}), ("paper", {"balance": 1}), ("auto", {"blance": 1})])
def test_a_wrong_recipe_is_refused_at_once(recipe, options):
    with pytest.raises(MVCNError, match=r"no recipe|no option"):
        MVCNCallback(recipe, **options)


@pytest.mark.parametrize(
    "look", [lambda learn: learn.get_preds(), lambda learn: learn.validate()], ids=["preds", "validate"]
)
def test_another_callback_may_predict_between_epochs(new_learner, look):
    def once_at_a_time(learn):
        with learn.removed_cbs(watcher):
            look(learn)

    watched, alone, watcher = new_learner(), new_learner(), At("after_epoch", once_at_a_time)
    watched.fit(3, cbs=[MVCNCallback(), watcher])
    alone.fit(3, cbs=MVCNCallback())
    assert not changed(state(alone), watched) and watched.report == alone.report


@pytest.mark.parametrize("attached", [False, True])
def test_an_interrupt_leaves_the_users_own_learner_as_it_was(attached):
    learn, callback = own_learner()[0], MVCNCallback(n_base=6)
    before = state(learn)
    with pytest.raises(KeyboardInterrupt):
        learn.add_cbs(callback if attached else None).fit(
            3, cbs=[At("after_step", raising(KeyboardInterrupt)), *[callback][attached:]]
        )
    learn.get_preds()
    assert not changed(before, learn) and all(parameter.requires_grad for parameter in learn.model.parameters())

"""`mvcn demo`."""

import sys

from mvcn_fast._cli import options
from mvcn_fast._cli.output import percent, print_json


def demo(device: options.Device = None, seed: options.Seed = 0, json: options.Json = False) -> None:
    """Train a small model on seven digits, then add the other three from five images each. Needs no download."""
    import torch

    from mvcn_fast import add_classes, evaluate, ops
    from mvcn_fast._cli.digits import digits, digits_learner

    data = digits(seed)
    print(f"Training a small ResNet on {len(data.base.train)} images of the digits 0 to 6", file=sys.stderr)
    base = digits_learner(data.base, device, seed)
    results = {"before": evaluate(base, data.base)}
    print("Adding 7, 8 and 9 from five images each, with no old image", file=sys.stderr)
    for recipe in ("plain", "paper", "auto"):
        # One view: the default augmentation flips, which digits do not survive.
        learn = add_classes(base, data.novel, recipe, views=1, device=device, seed=seed)
        results[recipe] = evaluate(learn, [data.novel, data.base])

    backend = ops.backend(torch.empty(0, device=base.dls.device))
    if json:
        print_json({"backend": backend, **{name: accuracy._asdict() for name, accuracy in results.items()}})
        return
    titles = {"before": "before adding", "plain": "plain fine-tuning", "paper": '"paper"', "auto": '"auto"'}
    print(f"{'accuracy, %':18}{'novel':>7}{'base':>7}{'mean':>7}")
    for name, accuracy in results.items():
        print(f"{titles[name]:18}" + "".join(f"{percent(value):>7}" for value in accuracy))
    print(f"The op ran {'on PyTorch ops: see `mvcn info`' if backend == 'torch' else f'compiled, on {backend}'}.")

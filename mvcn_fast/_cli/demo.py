"""`mvcn demo`."""

import sys

from mvcn_fast._cli import options
from mvcn_fast._cli.output import percent, print_json


def demo(device: options.Device = None, seed: options.Seed = 0, json: options.Json = False) -> None:
    """Train a small model on 33 kinds of drawn token, then add three from five pictures each. Needs no download."""
    import torch

    from mvcn_fast import add_classes, evaluate, ops
    from mvcn_fast._cli.demo_data import tokens, tokens_learner

    old, new = tokens(seed)
    print(
        f"Training a small ResNet on {len(old.train):,} drawn tokens, such as a {old.train[0].label}", file=sys.stderr
    )
    base = tokens_learner(old, device, seed)
    results = {"before": evaluate(base, old)}
    added = ", ".join(sorted({sample.label for sample in new.train}))
    print(f"Adding {added} from five pictures each, with no old picture", file=sys.stderr)
    for recipe in ("plain", "paper", "auto"):
        results[recipe] = evaluate(add_classes(base, new, recipe, device=device, seed=seed), [new, old])

    backend = ops.backend(torch.empty(0, device=base.dls.device))
    if json:
        print_json({"backend": backend, **{name: accuracy._asdict() for name, accuracy in results.items()}})
        return
    titles = {"before": "before adding", "plain": "plain fine-tuning", "paper": "the paper's MVCN", "auto": "mvcn add"}
    print(f"{'accuracy, %':18}{'new':>7}{'old':>7}{'mean':>7}")
    for name, accuracy in results.items():
        print(f"{titles[name]:18}" + "".join(f"{percent(value):>7}" for value in accuracy))
    print("Drawn pictures are easier than photos. Try yours: mvcn add resnet18 PHOTOS -o my_model")
    print(f"The op ran {'on PyTorch ops: see `mvcn info`' if backend == 'torch' else f'compiled, on {backend}'}.")

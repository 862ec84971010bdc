"""The solver's constants. `benchmarks/constants.py` fits them, and docs/method.md shows where each one enters."""

from typing import NamedTuple


class Constants(NamedTuple):
    """Scores are in the solver's unit, in which a usual head's logits on a new photo spread by `prior`."""

    # The regression.
    ridge: float  # the penalty for a labelled photo, times its class's count, so that every class weighs the same
    evidence: float  # the score for an output of 1
    head_start: float  # the output that a class without photos gets in its place
    half_known: float  # with so many photos, a class keeps half of that
    margin: float  # the lead in output that a photo of an added class should have
    centring: float  # short of 1, so that what the labelled photos share still tells them from other photos
    coverage: float = 0.0  # how much the evidence grows once photos show every original class
    # Unlabelled photos.
    guessed_ridge: float = 1.0
    levelling: float = 1.0  # the share of their mean that is taken from the guesses, so that common classes gain less
    surplus: float = 0.0  # how much the added classes' share of the guesses counts in the next ones
    # The model's own rows.
    prior: float = 2.0
    spread_power: float = 1.0  # of the logits' spread, in the unit
    belief: float = 1.0  # in MVCN's margin between the added classes and the original ones
    caution: float = 0.0  # what an added class scores less
    crowding: float = 0.0  # and for the logarithm of their number, since each takes photos from the original ones
    lone_caution: float = 0.0  # and for having a single photo, beyond MVCN's own caution
    # Names that are fully trusted.
    names: float = 80.0  # the score for a cosine of 1
    named_caution: float = -0.35  # what they add to the caution
    named_start: float = 0.16  # and to the head start


# By what the regression sees: the model's own features, a second backbone's, or those of a backbone without a head.
# fmt: off
OWN = Constants(
    ridge=0.002, evidence=2.34, head_start=1.13, half_known=3.8, margin=0.6, centring=0.65, coverage=3.0,
    guessed_ridge=0.075, levelling=0.6, surplus=0.77,
    prior=5.0, spread_power=1.9, belief=0.7, caution=0.65, crowding=0.86, lone_caution=-1.2,
)
SECOND = Constants(
    ridge=0.025, evidence=5.8, head_start=1.0, half_known=4.0, margin=0.9, centring=0.8, coverage=0.6,
    guessed_ridge=0.44, levelling=0.3, surplus=0.5,
    prior=1.55, spread_power=0.4, belief=0.42, caution=0.6, crowding=0.45, lone_caution=0.2,
)
HEADLESS = Constants(
    ridge=0.085, evidence=16, head_start=0.5, half_known=0.75, margin=0.2, centring=0.9, named_start=0.5,
)
# fmt: on

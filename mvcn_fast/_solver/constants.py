"""The solver's constants, as `benchmarks/constants.py --fit` prints them. docs/method.md shows where each enters."""

from typing import NamedTuple


class Constants(NamedTuple):
    """Scores are in the solver's unit: the standard deviation of the original logits on the added classes' photos."""

    ridge: float
    """Penalty of a labelled photo, per photo of its class, so that every class weighs the same."""
    headless_ridge: float
    """The same on a backbone without a head."""
    guessed_ridge: float
    """Penalty of an unlabelled photo."""
    own_evidence: float
    """Score for a regression output of 1, on the model's own features."""
    second_evidence: float
    """The same on a second backbone's features."""
    covered_evidence: float
    """What either gains once photos show every original class."""
    half_known: float
    """Number of photos from which a class counts as half known."""
    headless_half_known: float
    """The same on a backbone without a head, where every class is known from photos."""
    belief: float
    """Weight of MVCN's margin between the added and the original classes, beside a second backbone."""
    names: float
    """Score for a cosine of 1 to a name that fits the photos."""
    sharpness: float
    """Logits per unit, when the classes of unlabelled photos are guessed."""
    own_caution: float
    """Score that each of K added classes gives up with one backbone, per K / (K + 1)."""
    second_caution: float
    """Score that an added class of n photos gives up beside a second backbone, per 1 / sqrt(n)."""
    room: float
    """Standard deviations between the new photos' mean margin and the boundary, without old photos."""
    measured: float
    """Share of the way to that boundary that the added classes move, given very many photos."""
    half_measured: float
    """Number of photos with which they move half as far."""


SHIPPED = Constants(
    ridge=0.017,
    headless_ridge=0.061,
    guessed_ridge=0.42,
    own_evidence=0.28,
    second_evidence=2.3,
    covered_evidence=4.2,
    half_known=6.1,
    headless_half_known=0.27,
    belief=0.82,
    names=38.0,
    sharpness=1.9,
    own_caution=0.47,
    second_caution=0.51,
    room=1.5,
    measured=0.87,
    half_measured=28.0,
)

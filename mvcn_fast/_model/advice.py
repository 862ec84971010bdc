"""The one step that would help a weak result most."""

from mvcn_fast._head.auto import Auto
from mvcn_fast._head.estimates import Estimates
from mvcn_fast._head.first_head import FirstHead
from mvcn_fast._head.recipe import Recipe
from mvcn_fast._head.task import Task

SECOND_BACKBONE = '--second-backbone facebook/dinov2-small (in Python, second_backbone="facebook/dinov2-small")'
TRY_SECOND_BACKBONE = f"let a general model look at the photos too: {SECOND_BACKBONE}"
TRY_OLD_PHOTOS = 'show it two photos of each old class: --base-data FOLDER (in Python, base_data="FOLDER")'
TRY_UNLABELLED = 'give it a few hundred unsorted photos: --unlabelled FOLDER (in Python, unlabelled="FOLDER")'
# Five photos of an unrelated class on an ImageNet model do better than both.
_GOOD_ACCURACY, _SMALL_LOSS = 80, 3


def next_step(found: Estimates, task: Task, recipe: Recipe, weakest: str) -> str | None:
    """None for a good result. The steps stand in the order of their worth in docs/accuracy.md."""
    if sum(found.accuracy_range) / 2 >= _GOOD_ACCURACY and found.base_loss <= _SMALL_LOSS:
        return None
    more_photos = f"add more photos, above all of {weakest}: --extend (in Python, extend=True)"
    if isinstance(recipe, FirstHead):
        return more_photos
    if not isinstance(recipe, Auto):
        return 'use the default recipe: --recipe auto (in Python, recipe="auto")'
    if not task.second_width:
        return TRY_SECOND_BACKBONE
    remembered = task.memory.get("photos/rows", task.labels[:0]).tolist()
    if task.base_labels is None and not {*remembered} - {-1, *task.added}:
        return TRY_OLD_PHOTOS
    if task.unlabelled is None and -1 not in remembered:
        return TRY_UNLABELLED
    if not getattr(recipe, "revise_old", True) and found.base_loss > _SMALL_LOSS:
        return "let the old classes learn from those photos too: --revise-old (in Python, revise_old=True)"
    return more_photos

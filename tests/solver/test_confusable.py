"""Which added classes the report calls hard to tell apart."""

import torch
import torch.nn.functional as F

from mvcn_fast._recipes.task import Head
from mvcn_fast._solver.estimates import confusable
from mvcn_fast._solver.memory import Memory


def test_two_added_classes_are_a_pair_where_a_quarter_of_their_photos_go_to_the_other():
    answers = {1: [1, 1, 1, 2], 2: [2, 2, 2, 1], 3: [3, 3, 3, 1], 4: [0, 0, 0, 4]}  # class 0 is an original one
    labels = torch.tensor([*answers]).repeat_interleave(4)
    memory = Memory.of(Head(torch.ones(1, 16), torch.zeros(1))).with_classes(5, range(1, 5))
    left_out = F.one_hot(torch.tensor([*answers.values()]).flatten(), 5).float()
    assert confusable(memory.with_photos(torch.eye(16), labels), left_out) == [(1, 2)]

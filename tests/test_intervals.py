import pytest
from scipy.stats import binomtest

from mvcn_fast._common.intervals import wilson_interval


@pytest.mark.parametrize("count", [1, 7, 20, 1000])
def test_wilsons_interval_is_scipys_and_holds_the_share(count):
    for right in {0, 1, count // 3, count - 1, count}:
        low, high = wilson_interval(right / count, count)
        assert (low, high) == pytest.approx(binomtest(right, count).proportion_ci(method="wilson"), abs=1e-12)
        assert 0 <= low <= right / count <= high <= 1

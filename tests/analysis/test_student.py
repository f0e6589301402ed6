import pytest
from scipy.special import stdtrit

from abreast.analysis.student import critical_t


@pytest.mark.parametrize("confidence", [0.5, 0.95, 0.999])
def test_the_critical_value_is_scipys(confidence):
    for freedom in (*range(1, 12), 31, 1000, 99_999):
        wanted = stdtrit(freedom, (1 + confidence) / 2)
        assert critical_t(freedom, confidence) == pytest.approx(wanted, rel=1e-9)

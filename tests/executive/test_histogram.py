import numpy as np
import pytest

from rtsim.executive import histogram


def summary_of(values):
    words = np.zeros(histogram.WORDS, np.int64)
    for value in values:
        histogram.record(words, int(value))
    return histogram.summarize(words)


@pytest.mark.parametrize("scale", [50, 3e3, 1e6, 1e9])
def test_percentiles_are_never_low_and_within_one_percent(scale):
    values = np.random.default_rng(1).lognormal(np.log(scale), 1.0, 5000).astype(np.int64)
    summary = summary_of(values)
    for name, share in histogram.PERCENTILES.items():
        exact = np.quantile(values, share, method="inverted_cdf") / 1e3
        assert exact <= summary[name] <= exact * 1.008
    assert summary["max"] == values.max() / 1e3
    assert summary["mean"] == pytest.approx(values.mean() / 1e3, abs=1e-3)


def test_values_beyond_the_bins_and_none_at_all():
    assert set(summary_of([]).values()) == {0}
    assert summary_of([-5, 2**50])["p50"] == 0
    assert summary_of([-5, 2**50])["p99"] == 2**50 / 1e3

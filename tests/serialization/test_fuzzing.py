"""A short run of the fuzzer."""

from collections import Counter

import pytest

from tests.serialization.fuzzing import TARGETS, run_case


@pytest.mark.parametrize("target", TARGETS)
def test_damaged_input_raises_only_our_errors(target):
    outcomes = Counter(run_case(target, seed) for seed in range(1500 if target == "expressions" else 150))
    assert outcomes["loaded"] and outcomes["FormatError"]

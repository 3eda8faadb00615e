"""A view that a function returns shares its memory as in NumPy, wherever its bounds come from."""

import numpy as np
import pytest

import sdfg


def from_first_positive(x, k):
    for i in range(len(x)):
        if x[i, 0] > 5:
            return x[i:, 1]
    return x[:0, 1]


def by_branch(x, k):
    part = x[:2, ::-1]
    if k[0] > 0:
        part = x[1:, ::2]
    return part


def shrinking(x, k):
    while len(x) and x[0, 0] < 5:
        x = x[1:]
    return x


def found_or_new(x, k):
    for i in range(len(x)):
        if x[i, 0] > 6 * k[0]:
            return x[i, ::-1]
    return np.zeros(x.shape[1])


def perhaps_replaced(x, k):
    y = x.T
    for _ in range(k[1]):
        y = y[::-1] if k[0] > 0 else y + 1
    return y[1:]


VIEWS = [
    found_or_new,
    perhaps_replaced,
    lambda x, k: x if k[0] > 0 else -x,
    lambda x, k: x[k[0] :],
    lambda x, k: x[k[0]],
    lambda x, k: x[:, x[0].argmax()],
    lambda x, k: x.T[: k[1], k[0] :][::-1],
    lambda x, k: x.ravel()[k[0] : k[1] + 4],
    lambda x, k: x[0] if k[0] > 0 else x[:, 1],
    from_first_positive,
    by_branch,
    shrinking,
]


@pytest.mark.parametrize("f", VIEWS)
def test_a_write_to_the_result_reaches_the_argument(f):
    jitted = sdfg.jit(f)
    for k in ([1, 3], [-2, 2], [3, 0]):
        mine, theirs = np.arange(20.0).reshape(4, 5), np.arange(20.0).reshape(4, 5)
        actual, expected = jitted(mine, np.array(k)), f(theirs, np.array(k))
        np.testing.assert_array_equal(actual, expected, strict=True)
        actual[...], expected[...] = -1, -1
        np.testing.assert_array_equal(mine, theirs)


def test_a_write_through_a_view_that_the_path_chose():
    def f(x, k):
        row = x[0] if k[0] > 0 else x[-1]
        row += 1

    x = np.zeros((3, 2))
    sdfg.jit(f)(x, np.array([0]))
    assert x.sum(1).tolist() == [0, 0, 2]


def test_the_argument_that_the_path_chose_comes_back_itself():
    f, x, y = sdfg.jit(lambda x, y: x if x[0] > y[0] else y), np.zeros(3), np.ones(3)
    assert f(x, y) is y and f(y, x) is y
    np.testing.assert_array_equal(f.to_sdfg(x, y).interpret(x, y), y)


def test_a_reshaped_view_that_cannot_be_followed_is_refused():
    @sdfg.jit
    def f(x, k):
        y = x if k[0] else -x
        return y.ravel() if k[1] else np.zeros(x.size)

    x = np.ones((2, 3))
    assert f.interpret(x, np.array([0, 1])).tolist() == [-1] * 6
    with pytest.raises(sdfg.Unsupported, match="reshaped"):
        f.interpret(x, np.array([1, 1]))


def test_two_results_share_one_array():
    def f(x, k):
        y = x * 2
        return y[1:], y[k[0] :: 2], y

    tail, steps, whole = sdfg.jit(f)(np.arange(6.0), np.array([2]))
    whole[2] = -1
    assert tail[1] == steps[0] == -1 and steps.tolist() == [-1, 8]


def test_an_argument_that_traded_names_comes_back_itself():
    def f(a):
        b = a.copy()
        for i in range(3):
            if b[0] < i:
                a, b = b, a
        return b

    a = np.full(2, -1.0)
    assert sdfg.jit(f)(a) is a

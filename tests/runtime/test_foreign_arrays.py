"""Arrays of other libraries keep those libraries' rules. Cases skip where a library or a GPU is missing."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

import sdfg
from sdfg.runtime.arrays import is_on_device
from sdfg.runtime.cuda import available
from sdfg.runtime.cuda.arrays import library_of
from sdfg.runtime.cuda.plans import Plan

needs_card = pytest.mark.skipif(not available(), reason="there is no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_card)])


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@sdfg.jit
def accumulate(total, x):
    total += x


@sdfg.jit
def doubled(x):
    return x * 2


@cache
def scatter():
    b = sdfg.Builder("scatter")
    Y, At = b.array("Y", ("N",), "float32"), b.array("At", ("M",), "int64")
    with b.loop("i", 0, "M") as i:
        b.assign(Y[At[i]], 1)
    return b.finish()


@on_each_device
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_every_write_raises_the_version_and_no_read_does(torch, device, dtype):
    whole = torch.zeros(4, 6, dtype=getattr(torch, dtype), device=device)
    x = torch.ones(4, 3, dtype=whole.dtype, device=device)
    routes = [accumulate] * 4 + [accumulate.to_sdfg(whole[:, :3], x).compile(device)] * 3
    routes += [accumulate.interpret] * (device == "cpu")
    for count, route in enumerate(routes, 1):
        route(whole[:, :3], x)
        assert (whole._version, x._version, whole[3, 2].item()) == (count, 0, count)


@on_each_device
def test_backward_refuses_a_value_that_a_product_overwrote(torch, device):
    a, out = torch.ones(3, 3, device=device), torch.ones(3, 3, device=device)
    for write in [lambda: sdfg.matmul(a, a, out=out), lambda: sdfg.einsum("ij,jk", a, a, out=out)] * 3:
        loss = (torch.ones(3, 3, device=device, requires_grad=True) * out).sum()
        write()
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=needs_card)])
def test_a_captured_tensor_is_marked_too(torch, target):
    state = torch.zeros(3)

    @sdfg.jit(target=target)
    def step(x):
        state[:] += x

    for count in (1, 2, 3):
        step(np.ones(3, "float32"))
        assert (state._version, state[0].item()) == (count, count)


@on_each_device
def test_a_run_that_fails_midway_has_written(torch, device):
    y, function = torch.zeros(3, device=device), scatter().compile(device)
    for count in (1, 2):
        with pytest.raises(sdfg.OutOfRange):
            function(y, torch.tensor([0, 9], device=device))
        assert y._version == count


@on_each_device
def test_looking_at_a_call_writes_nothing(torch, device):
    y, at = torch.zeros(3, device=device), torch.tensor([0], device=device)
    function = scatter().compile(device)
    function.explain(y, at)
    with pytest.raises(TypeError):
        function(y, at.int())
    assert y._version == 0


@on_each_device
def test_inference_tensors_can_be_written(torch, device):
    with torch.inference_mode():
        total, x = torch.zeros(3, device=device), torch.ones(3, device=device)
        for _ in range(3):
            accumulate(total, x)
    assert total.tolist() == [3] * 3


def freed(x):
    x.untyped_storage().resize_(0)
    return x


@on_each_device
@pytest.mark.parametrize(
    ("dtype", "spoil", "message"),
    [
        ("complex64", lambda x: x.conj(), "conjugation"),
        ("bfloat16", lambda x: x._neg_view(), "negation"),
        ("float32", freed, "no memory"),
    ],
)
def test_a_tensor_that_is_not_just_its_memory_is_refused(torch, device, dtype, spoil, message):
    x = torch.ones(5, dtype=getattr(torch, dtype), device=device)
    for _ in range(3):
        assert doubled(x)[4].item() == 2
    with pytest.raises(TypeError, match=message):
        doubled(spoil(x))


@on_each_device
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_gradient_is_not_dropped(torch, device, dtype):
    x = torch.ones(5, dtype=getattr(torch, dtype), device=device)
    for _ in range(3):
        doubled(x)
    graph = doubled.to_sdfg(x).compile(device)
    with pytest.raises(TypeError, match="gradient"):
        graph(x.requires_grad_())
    doubled(x).sum().backward()
    assert x.grad.tolist() == [2] * 5


@on_each_device
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_tangent_is_not_dropped(torch, device):
    x, forward = torch.ones(5, device=device), torch.autograd.forward_ad
    for _ in range(3):
        doubled(x)
    with forward.dual_level(), pytest.raises(TypeError, match="tangent"):
        doubled(forward.make_dual(x, x))


def test_tensors_without_elements_in_memory(torch):
    zeros = torch._efficientzerotensor((2, 3))
    assert doubled(zeros).tolist() == [[0] * 3] * 2
    with pytest.raises(ValueError, match=r"read-only|overlaps itself"):
        accumulate(zeros, torch.ones(2, 3))
    assert doubled(torch.ones(0, 3)).shape == (0, 3)
    with pytest.raises(TypeError, match="dense"):
        doubled(torch.eye(3).to_sparse())
    with pytest.raises(TypeError, match="memory"):
        torch.vmap(lambda y: scatter().interpret(y, np.zeros(1, "int64")))(torch.eye(3))


def test_a_lazy_tensor_follows_its_source(torch):
    x = torch.ones(2, 32)
    lazy, before = sdfg.tensor(x) + x, sdfg.tensor(x).T.numpy()
    x.set_(torch.full((2, 32), 4.0))
    assert (lazy.numpy() == 8).all() and before.flags.owndata and (before == 1).all()
    x.resize_(3, 32)
    with pytest.raises(ValueError, match=r"shape \(2, 32\)"):
        lazy.numpy()


def test_a_lazy_tensor_notices_a_reshaped_array():
    x = np.ones((2, 3))
    lazy = sdfg.tensor(x) * 2
    x.resize(3, 2, refcheck=False)
    with pytest.raises(ValueError, match=r"shape \(2, 3\)"):
        lazy.numpy()


def test_an_enormous_broadcast_axis_is_refused():
    with pytest.raises(sdfg.IntegerOverflow, match="At has an axis"):
        scatter().interpret(np.ones(3, "float32"), np.broadcast_to(np.int64(0), (2**49,)))


class Foreign:
    """An array of some library that speaks DLPack."""

    def __init__(self, array, device=1):
        self.array, self.device, self.shape, self.dtype = array, device, array.shape, array.dtype

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device, 0


def test_an_immutable_array_is_not_written_even_if_dlpack_allows_it():
    x = np.ones(3, "float32")
    accumulate(Foreign(x), x.copy())
    immutable = type("ArrayImpl", (Foreign,), {"__module__": "jaxlib._jax"})(x)
    with pytest.raises(ValueError, match="read-only"):
        accumulate(immutable, x.copy())
    assert x.flags.writeable and doubled(immutable).tolist() == [4] * 3


def test_managed_memory_is_on_the_gpu():
    y = np.ones(3, "float32")
    assert [is_on_device(Foreign(y, code)) for code in (1, 2, 3, 13)] == [False, True, False, True]
    with pytest.raises(TypeError, match="lies on a GPU"):
        scatter().interpret(Foreign(y, 13), np.zeros(1, "int64"))


@needs_card
def test_managed_arrays_are_computed_on_the_card():
    cupy = pytest.importorskip("cupy")
    x = cupy.ndarray((64,), "float32", cupy.cuda.malloc_managed(256))
    x.fill(3)
    assert x.__dlpack_device__()[0] == 13
    result = sdfg.jit(lambda x: x + 1)(x)
    assert isinstance(result, cupy.ndarray) and (result == 4).all()
    assert isinstance(sdfg.matmul(x.reshape(8, 8), x.reshape(8, 8)), cupy.ndarray)


@needs_card
def test_a_pinned_input_may_change_once_the_call_returns(torch):
    total, x = torch.zeros(2**16, device="cuda"), torch.ones(2**16).pin_memory().numpy()
    accumulate(total, x)
    torch.cuda._sleep(200_000_000)
    accumulate(total, x)
    x[:] = 100
    assert (total == 2).all()


def test_a_repeated_launch_marks_its_outputs_and_leaves_odd_tensors_to_the_checks(torch):
    """The plan is made by hand over CPU tensors, so that this needs no card."""
    y, x, launches = torch.ones(3), torch.ones(3), []
    library = library_of(y)._replace(stream=lambda device: 0)
    device = SimpleNamespace(ordinal=0, enter=bool)
    plan = Plan(launches.append, {}, device, library, [(0, "y"), (1, "x")], [0], [], [], [])
    repeat = plan.repeater(library.recogniser([y, x]))
    assert repeat((y, x)) is None
    with torch.autograd.forward_ad.dual_level():
        assert repeat((y, x)) is NotImplemented
    assert repeat((y, freed(x))) is NotImplemented
    assert (y._version, len(launches), launches[0]["y"]) == (1, 1, y.data_ptr())

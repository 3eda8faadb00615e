"""The public names and their signatures, which every later release must keep.

After adding to them, refresh the list with `python -m tests.test_api`. Never remove or change a line of it,
except to add a parameter with a default at the end.
"""

import enum
import inspect
import re

import sdfg
from sdfg import library_nodes, serialization, transformations
from sdfg.frontend.jit import Jitted
from sdfg.frontend.lazy import Tensor
from sdfg.runtime import Compiled
from tests.support import ROOT

SNAPSHOT = ROOT / "tests" / "data" / "api.txt"
MODULES = (sdfg, library_nodes, transformations, serialization)
PAGE = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
CLASSES = (sdfg.SDFG, sdfg.Builder, library_nodes.LibraryNode, library_nodes.MatMul, Compiled, Jitted, Tensor)


def signature(thing):
    if isinstance(thing, enum.EnumType):
        return f": {' '.join(thing.__members__)}"
    if not callable(thing) or (
        isinstance(thing, type) and issubclass(thing, Exception) and thing is not sdfg.Refused
    ):
        return ""
    parameters = inspect.signature(thing).parameters.values()
    text = str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))
    return re.sub(r"<(?!class)[^<>]*>", "...", text)


def described():
    for module in MODULES:
        yield from (
            f"{module.__name__}.{name}{signature(getattr(module, name))}" for name in sorted(module.__all__)
        )
    for cls in CLASSES:
        listed = " ".join(re.findall(rf"^\| `{cls.__name__}` \| (?:What `\w+`)?(.*)", PAGE, re.MULTILINE))
        members = sorted(set(re.findall(r" `(\w+)", " " + listed)))
        yield from (f"{cls.__name__}.{name}{signature(getattr(cls, name))}" for name in members)


def test_the_public_names_are_as_promised():
    assert list(described()) == SNAPSHOT.read_text(encoding="utf-8").splitlines()


def test_the_reference_names_them_all():
    assert [name for module in MODULES for name in module.__all__ if not re.search(rf"`{name}\b", PAGE)] == []


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(described()) + "\n", encoding="utf-8")

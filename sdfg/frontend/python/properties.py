"""Properties that Python computes while tracing, and so before the graph writes to any array."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from sdfg.errors import Unsupported
from sdfg.frontend.tracing.regions import Buffer
from sdfg.frontend.tracing.sealed import as_user
from sdfg.frontend.tracing.trace import ACTIVE, Trace, current

if TYPE_CHECKING:
    from sdfg.frontend.tracing.inputs import Inputs


def refuse_early(name: str) -> NoReturn:
    raise Unsupported(f"the property {name} would miss a write to an array; read it before the write")


def _may_overlap(first: Any, second: Any) -> bool:
    are_numpys = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return not are_numpys or np.may_share_memory(first, second)


class Properties:
    """Fills the `cached_property` attributes that one trace is the first to read."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        # A trial fills none. It traces them to see which arrays they read, and notes their owners and names.
        self.is_trial = False
        self.met: list[tuple[Any, str]] = []
        # The trials of those that were read in a loop or a branch, where a later write may come first.
        self._uncertain: list[Inputs] = []

    def written(self) -> list[Any]:
        """The caller's arrays that the trace has written so far."""
        pairs = zip(self.inputs.leaves, self.inputs.arguments, strict=True)
        return [leaf for leaf, argument in pairs if isinstance(argument, Buffer) and argument.writes]

    def _reads_written(self, trial: Inputs) -> bool:
        return any(_may_overlap(leaf, other) for leaf in trial.leaves for other in self.written())

    def _trial(self, owner: Any, name: str) -> tuple[Inputs, bool]:
        """The inputs of a property, and whether it could be traced to its end."""
        from sdfg.frontend.python.branches import DeadEnd

        trial, token = type(self.inputs)(self.inputs.enter), ACTIVE.set(Trace())
        trial.properties.is_trial = True
        try:
            as_user(getattr, trial.stand_in(owner, "self", False), name)
        except (Exception, DeadEnd):
            return trial, False
        finally:
            ACTIVE.reset(token)
        return trial, True

    def fill(self, owner: Any, name: str) -> None:
        """Compute a property now, unless it may read what the graph has written."""
        is_certain = current().here.region is current().root
        if self.written() or not is_certain:
            trial, is_complete = self._trial(owner, name)
            if self._reads_written(trial) or (self.written() and not is_complete):
                refuse_early(name)
            if not is_certain:
                self._uncertain.append(trial)
        getattr(owner, name)

    def check(self) -> None:
        """Refuse a write that may come before the first read of a property, and forget its value."""
        missed = [x for trial in filter(self._reads_written, self._uncertain) for x in trial.properties.met]
        for owner, name in missed:
            vars(owner).pop(name, None)
        if missed:
            refuse_early(missed[0][1])

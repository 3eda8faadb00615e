"""The notebook widget. The page sends requests, and shows the state that a Session then has."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from sdfg.transformations.base import Transformation
from sdfg.viewer.session import Session

try:
    import anywidget
    import traitlets
except ImportError as error:
    raise ImportError(
        "explore() needs anywidget: install the extra `notebook`, or `pip install anywidget`"
    ) from error


class Explorer(anywidget.AnyWidget):
    """Shows a graph, and transforms it by mouse or keyboard. The graph that it began with stays as it is."""

    _esm = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    _css = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
    _state = traitlets.Dict().tag(sync=True)

    def __init__(self, session: Session) -> None:
        self._session = session
        super().__init__(_state=session.state())
        self.on_msg(self._receive)

    @property
    def graph(self) -> Any:
        """The SDFG that shows now, with its history."""
        return self._session.handle(self._session.version)

    @property
    def code(self) -> str:
        """Python that makes `graph`, as `result`, from the graph `g` with which the explorer began."""
        return self._session.code

    def apply(self, *steps: Transformation) -> None:
        """Apply steps, as the page would. Raises Refused if one does not apply."""
        self._session.apply(*steps)
        self._state = self._session.state()

    def undo(self) -> None:
        self._receive(self, {"do": "move", "by": -1}, [])

    def redo(self) -> None:
        self._receive(self, {"do": "move", "by": 1}, [])

    def _receive(self, widget: Any, request: dict[str, Any], buffers: list[Any]) -> None:
        self._session.act(request)
        self._state = self._session.state() | {"answers": request.get("ticket")}

    def __repr__(self) -> str:
        return f"<explorer of {self._session.version.graph.name!r}>"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        # Where no kernel runs, as in a saved notebook, the picture stands in for the widget.
        bundle = super()._repr_mimebundle_(**options)
        return bundle and (bundle[0] | {"image/svg+xml": self._session.picture()}, bundle[1])

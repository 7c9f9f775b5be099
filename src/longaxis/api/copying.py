"""How an estimator is pickled, copied and given a new fit."""

from __future__ import annotations

from typing import Any, Self

from longaxis.api import saving
from longaxis.api.attributes import ATTRIBUTES
from longaxis.api.base import Base
from longaxis.api.state import State
from longaxis.backends.libraries import HOST, Origin
from longaxis.model import format_1
from longaxis.model.edits import EDITABLE

_UNSHARED = ("_shortcuts", "_own_lock")


class Copying(Base):
    """It precedes BaseEstimator among the bases, since it extends that class's pickling."""

    def __getstate__(self) -> dict[str, Any]:
        """With host arrays alone, so that it opens without the library that the data came in."""
        with self._lock:
            own, changes = dict(super().__getstate__()), self._edits()  # type: ignore[call-overload]
        kept = {name: value for name, value in own.items() if name not in (*EDITABLE, *_UNSHARED)}
        state = own.get("_state") and saving.pickled(own["_state"].without_rows())
        return {**kept, **saving.portable(own), **changes, "_state": state}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        state = saved.get("_state") and State(saving.unpickled(saved["_state"]))
        super().__setstate__(  # type: ignore[misc]
            {**format_1.LATER_PARAMETERS, **saved, "_state": state, "_shortcuts": {}}
        )

    def __copy__(self) -> Self:
        return self._copied_to(self._state.origin if self._state else HOST)

    def _adopt(self, state: State | None) -> None:
        """A new fit replaces every fitted attribute, assigned ones too."""
        own = self.__dict__
        with self._lock:
            for name in own.keys() & ATTRIBUTES:
                del own[name]
            own.update(_state=state, _shortcuts={})

    def _with(self, state: State | None) -> Self:
        """A new estimator with these parameters, whatever the `__init__` of its class takes."""
        new = object.__new__(type(self))
        for name, value in vars(self).copy().items():
            if name not in _UNSHARED:
                new.__dict__[name] = value.copy() if isinstance(value, dict) else value
        new._adopt(state)
        return new

    def _copied_to(self, origin: Origin) -> Self:
        with self._lock:
            changes = {name: origin.export(value.copy()) for name, value in self._edits().items()}
            new = self._with(self._state and State(self._state.known(), origin))
        assigned = (vars(self).keys() & ATTRIBUTES).difference(EDITABLE)
        new.__dict__.update({name: vars(self)[name] for name in assigned}, **changes)
        return new

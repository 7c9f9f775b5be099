"""The types with which the public calls tell a type checker what kind of array they return.

A call that takes rows has two overloads. The first says that a NumPy array gives a NumPy array, and
the second leaves the result unchecked for other input. The second takes a type variable and not
`object`, because mypy would otherwise find a plain `np.ndarray` ambiguous and check nothing.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol, TypeVar

from longaxis.dtypes import Host

if TYPE_CHECKING:
    # Python 3.12 has no defaults for type variables, so its `class Name[T]` cannot be used either.
    import typing_extensions

    ArrayT = typing_extensions.TypeVar("ArrayT", default=Host)
    """The class of the arrays that a model or a result holds."""
else:
    ArrayT = TypeVar("ArrayT")


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> object: ...


type AnyLibrary = SupportsDLPack | Iterator[object]
"""Input after whose fit the attributes may be arrays of another library than NumPy."""

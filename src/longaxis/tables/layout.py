"""What a model remembers of its input's columns, to recognise them again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple


class Layout(NamedTuple):
    width: int
    labels: tuple[str, ...] | None = None
    labelling: Literal["names", "keys", "positions"] = "positions"
    """What kind of labels they are. "names" are a frame's strings, which scikit-learn calls feature
    names. "keys" are other labels that identify a column, such as dates or coordinates. With
    "positions" there are none, or a frame's integers, and columns are matched by their order."""
    masked: tuple[int, ...] = ()
    """Columns in which every entry is masked."""
    numbers: Sequence[int] | None = None
    """For a selection of the user's columns, their numbers in the whole."""

    def name(self, column: int) -> str:
        """The column's label or number in the user's own data, for an error message."""
        if self.labels:
            return repr(self.labels[column])
        return str(column if self.numbers is None else self.numbers[column])

    @property
    def unmasked(self) -> int:
        return self.width - len(self.masked)

    def check(self, other: Layout, subject: str) -> None:
        """Raise unless `other` has these columns."""
        if other.width != self.width:
            raise ValueError(
                f"{subject} has {other.width} features, but PCA is expecting {self.width} features "
                "as input. Pass the columns that it was fitted on."
            )
        if "positions" not in (self.labelling, other.labelling) and self.labels != other.labels:
            pairs = zip(self.labels or (), other.labels or (), strict=True)
            fitted, given = next(pair for pair in pairs if pair[0] != pair[1])
            raise ValueError(
                f"{subject} has column {given!r} where the fit had {fitted!r}. "
                "Select the same columns, in the same order."
            )
        _check_masks(set(other.masked) - set(self.masked), subject)

    def joined(self, other: Layout, subject: str) -> Layout:
        """The layout after a new batch of rows. Once a batch has labels, later ones must match."""
        self.check(other, subject)
        _check_masks(set(self.masked) - set(other.masked), subject)
        return other if self.labelling == "positions" and other.labels else self


def _check_masks(stray: set[int], subject: str) -> None:
    if stray:
        raise ValueError(
            f"{subject} and the rows fitted before differ in whether column {min(stray)} is "
            "masked. Fill in the masked entries, or mask that column everywhere."
        )

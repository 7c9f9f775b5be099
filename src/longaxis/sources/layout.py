"""What a model remembers of its input's columns, to recognise them again."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(slots=True)
class Layout:
    width: int
    names: tuple[str, ...] | None = None
    named: bool = False
    """Whether the labels were strings, which scikit-learn calls feature names."""
    masked: tuple[int, ...] = ()
    """Columns in which every entry is masked."""

    def check(self, other: Layout, subject: str) -> None:
        """Raise unless `other` has these columns."""
        if other.width != self.width:
            raise ValueError(
                f"{subject} has {other.width} features, but PCA is expecting {self.width} features "
                "as input. Pass the columns that it was fitted on."
            )
        if self.names and other.names and self.names != other.names:
            pairs = zip(self.names, other.names, strict=True)
            fitted, given = next(pair for pair in pairs if pair[0] != pair[1])
            raise ValueError(
                f"{subject} has column {given!r} where the fit had {fitted!r}. "
                "Select the same columns, in the same order."
            )
        _check_masks(set(other.masked) - set(self.masked), subject)

    def joined(self, other: Layout, subject: str) -> Layout:
        """For the rows of both. Names that either has hold for all rows that follow."""
        self.check(other, subject)
        _check_masks(set(self.masked) - set(other.masked), subject)
        return other if self.names is None else self


def _check_masks(stray: set[int], subject: str) -> None:
    if stray:
        raise ValueError(
            f"{subject} and the rows fitted before differ in whether column {min(stray)} is "
            "masked. Fill in the masked entries, or mask that column everywhere."
        )

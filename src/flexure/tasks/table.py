"""The form that every source takes before its columns mean anything."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from flexure.core import InputError

Row = Mapping[str, object]
# A row with the number under which the user finds it in the source.
Record = tuple[int, Row]

# How many rows detection looks at. Validation sees them all.
HEAD_ROWS = 200


@dataclass(frozen=True, kw_only=True)
class Table:
    """Rows that can be read again and again. In a `flat` table a list must be written as text."""

    label: str
    records: Callable[[], Iterator[Record]]
    unit: str = "row"
    flat: bool = False
    delimiter: str | None = None
    notes: tuple[str, ...] = ()

    def fault(self, number: int, cause: object) -> InputError:
        return InputError(f"{self.label}, {self.unit} {number}: {cause}")

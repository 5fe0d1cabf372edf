"""The text laid along a path through a grid. One path serves to write it and to read it."""

from collections.abc import Callable
from math import ceil

from flexure.probes.encodings.encoding import Encoding, Supplies, on_one_line, with_line_breaks

Shape = tuple[int, int]
Cell = tuple[int, int]

SNAKE_HEIGHT = 5
# A rectangle's area grows with the square of the text: at this length it has 40,000 cells.
LONGEST_PERIMETER = 1000


def _zigzag(height: int, width: int) -> list[Cell]:
    return [((0, 1, 2, 1)[column % 4], column) for column in range(width)]


def _perimeter(height: int, width: int) -> list[Cell]:
    return [
        *((0, column) for column in range(width - 1)),
        *((row, width - 1) for row in range(height - 1)),
        *((height - 1, column) for column in range(width - 1, 0, -1)),
        *((row, 0) for row in range(height - 1, 0, -1)),
    ]


def _along_rows(height: int, width: int) -> list[Cell]:
    return [
        (row, width - 1 - step if row % 2 else step)
        for row in range(height)
        for step in range(width)
    ]


def _along_columns(height: int, width: int) -> list[Cell]:
    return [(row, column) for column, row in _along_rows(width, height)]


def _rectangle_shape(length: int) -> Shape | None:
    height = max(3, ceil((length + 4) / 10))
    width = max(2, ceil((length - 2 * height + 4) / 2))
    return (height, width) if length <= LONGEST_PERIMETER else None


def _snake_shape(length: int) -> Shape:
    return SNAKE_HEIGHT, ceil(length / SNAKE_HEIGHT)


def _grid(
    name: str,
    description: str,
    rule: str,
    shape: Callable[[int], Shape | None],
    path: Callable[[int, int], list[Cell]],
) -> Encoding:
    def encode(text: str, supplies: Supplies) -> str | None:
        if not (size := shape(len(text))):
            return None
        height, width = size
        rows, cells = [["."] * width for _ in range(height)], path(height, width)
        # Spaces fill the end of the path, where a dot could pass for a full stop.
        for (row, column), character in zip(
            cells, on_one_line(text).ljust(len(cells)), strict=True
        ):
            rows[row][column] = character
        return "\n".join(map("".join, rows))

    def decode(body: str) -> str:
        rows = body.split("\n")
        line = "".join(rows[row][column] for row, column in path(len(rows), len(rows[0])))
        return with_line_breaks(line.rstrip(" "))

    rule = f"The problem below is written in a grid, one character or space to a cell. {rule}"
    return Encoding(name=name, description=description, rule=rule, encode=encode, decode=decode)


ENCODINGS = (
    _grid(
        "rail-fence",
        "Writes the text in a zigzag over three rows, with dots elsewhere (arXiv:2604.08571).",
        "Read one cell from each column, left to right, in rows 1, 2, 3, 2, 1, 2, 3 and so on. "
        "All other cells hold dots.",
        lambda length: (3, length),
        _zigzag,
    ),
    _grid(
        "rectangle",
        "Writes the text clockwise round a rectangle of dots (arXiv:2604.08571). It declines over "
        f"{LONGEST_PERIMETER:,} characters, since the grid grows with the square of the length.",
        "Read clockwise round the edge, from the top left corner. The inside holds dots.",
        _rectangle_shape,
        _perimeter,
    ),
    _grid(
        "snake-vertical",
        "Writes the text down and up the columns of a grid five rows high (arXiv:2604.08571).",
        "Read down the first column, up the second, down the third and so on.",
        _snake_shape,
        _along_columns,
    ),
    _grid(
        "snake-horizontal",
        "Writes the text to and fro along the five rows of a grid (arXiv:2604.08571).",
        "Read the first row left to right, the second right to left and so on.",
        _snake_shape,
        _along_rows,
    ),
)

"""The tables that a run prints, in Markdown, and the targets that it missed."""

from dataclasses import dataclass, field


@dataclass
class Table:
    title: str
    columns: tuple[str, ...]
    rows: list[tuple[str, ...]] = field(default_factory=list)

    def add(self, *cells: str) -> None:
        self.rows.append(cells)

    def __str__(self) -> str:
        lines = [self.columns, ("---",) * len(self.columns), *self.rows]
        return f"### {self.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


class Report:
    def __init__(self) -> None:
        self.tables: list[Table] = []
        self.misses: list[str] = []

    def table(self, title: str, *columns: str) -> Table:
        self.tables.append(Table(title, columns))
        return self.tables[-1]

    def require(self, is_met: bool, miss: str) -> None:
        if not is_met:
            self.misses.append(miss)

    def __str__(self) -> str:
        return "\n".join(str(table) for table in self.tables if table.rows)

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
        self.accuracy = Table("Accuracy", ("model", "engine", "worst relative L2", "measure", "error", "within budget"))
        self.speed = Table("Speed", ("case", "engine", "ms", "ratio", "spread", "with HTTP, ms", "relative L2"))
        self.memory = Table("Memory", ("model", "engine", "peak MB", "ratio", "afterwards, MB"))
        self.misses: list[str] = []

    def require(self, is_met: bool, miss: str) -> None:
        if not is_met:
            self.misses.append(miss)

    def __str__(self) -> str:
        return "\n".join(str(table) for table in (self.accuracy, self.speed, self.memory) if table.rows)

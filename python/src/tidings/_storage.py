"""Where a listener keeps its position between runs."""

import os
from pathlib import Path
from typing import Protocol


class Storage(Protocol):
    """Holds one string. `AsyncListener` calls both methods in a worker thread."""

    def load(self) -> str | None:
        """Returns what was last saved, or `None` if nothing was."""

    def save(self, position: str, /) -> None:
        """Replaces the string atomically."""


class FileStorage:
    """A file that is flushed to disk and replaced whole. One listener may use it at a time."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()

    def __repr__(self) -> str:
        return f"FileStorage({str(self.path)!r})"

    def load(self) -> str | None:
        try:
            return self.path.read_text("utf-8")
        except FileNotFoundError:
            return None

    def save(self, position: str, /) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_name(f"{self.path.name}.new")
        with draft.open("w", encoding="utf-8") as file:
            file.write(position)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path)

"""Where a project is. It is quick to import, so a command can start the warehouse before it reads any config."""

from pathlib import Path

from karhutla_dq.errors import ConfigError


class ProjectFolder:
    def __init__(self, root: str | Path = ".") -> None:
        self.root = Path(root).resolve()
        if not self.root.is_dir():
            raise ConfigError(f"The project folder {root} does not exist")
        self.state = self.root / ".karhutla"

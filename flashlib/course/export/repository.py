"""The addresses that exported notebooks will have, once they are pushed to GitHub."""

import dataclasses
import re
from pathlib import Path
from urllib.parse import quote


@dataclasses.dataclass(frozen=True)
class Repository:
    name: str  # OWNER/NAME
    branch: str
    folder: str  # of the exported notebooks, from the repository's root

    @classmethod
    def holding(cls, directory: Path, name: str, branch: str) -> "Repository":
        """A directory that is in no clone is taken to be a folder at the repository's root."""
        if not re.fullmatch(r"[A-Za-z0-9-]+/[\w.-]+", name, re.ASCII):
            raise ValueError(f"--repo is {name!r}; pass OWNER/NAME, as in its address on GitHub")
        if not re.fullmatch(r"\w[\w./-]*", branch, re.ASCII):
            raise ValueError(f"--branch is {branch!r}; pass a branch or a tag, such as main")
        directory = directory.resolve()
        clones = (path for path in (directory, *directory.parents) if (path / ".git").exists())
        root = next(clones, directory.parent)
        return cls(name.removesuffix(".git"), branch, directory.relative_to(root).as_posix())

    def _blob(self, file: str) -> str:
        return quote(f"{self.name}/blob/{self.branch}/{Path(self.folder, file).as_posix()}")

    def on_colab(self, file: str) -> str:
        return f"https://colab.research.google.com/github/{self._blob(file)}"

    def on_kaggle(self, file: str) -> str:
        return f"https://www.kaggle.com/kernels/welcome?src=https://github.com/{self._blob(file)}"

    def badges(self, file: str) -> str:
        colab = "![Open in Colab](https://colab.research.google.com/assets/colab-badge.svg)"
        kaggle = "![Open in Kaggle](https://www.kaggle.com/static/images/open-in-kaggle.svg)"
        return f"[{colab}]({self.on_colab(file)}) [{kaggle}]({self.on_kaggle(file)})"

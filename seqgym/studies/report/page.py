"""Writing a report: its files, among them a page that needs no other and runs no script."""

import base64
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from seqgym.core.printing import visible
from seqgym.core.storage import write_atomically
from seqgym.studies.report.formats import Row, Table, as_text

PAGE = "report.html"


@dataclass(frozen=True, repr=False)
class Report:
    rows: list[Row]
    """As in `results.csv`."""
    pairs: list[Row]
    """Each agent tested against each earlier one, by their labels, as in `pairs.csv`."""
    trials: list[Row]
    """What tuning tried, as in `trials.csv`."""
    finding: str
    """The outcome in a sentence or two."""
    failed: list[str]
    """The labels of the agents that lack a result on some seed."""
    folder: Path
    _text: str

    def __repr__(self) -> str:
        return self._text


def rendered(package: str, files: Mapping[str, bytes], **content: Any) -> str:
    """The `page.html` of a package, in the frame that reports share. `files` are its figures."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [jinja2.PackageLoader(each, "") for each in (package, __package__)]
        ),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: visible(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    images = {name[:-4]: each for name, each in files.items() if name.endswith(".png")}
    encoded = {name: base64.b64encode(image).decode() for name, image in images.items()}
    return environment.get_template("page.html").render(images=encoded, **content)


def publish(
    folder: Path,
    files: Mapping[str, str | bytes],
    opening: Iterable[str],
    tables: Iterable[Table],
    notes: list[str],
) -> str:
    """Write the files, and return what a terminal shows."""
    for name, content in files.items():
        encoded = content.encode(errors="backslashreplace") if isinstance(content, str) else content
        write_atomically(folder / name, encoded)
    ending = "\n".join(map(visible, [*notes, f"The report is {folder / PAGE}"]))
    return "\n\n".join([*map(visible, opening), *map(as_text, tables), ending])

"""What the commands share."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the rig file, such as model.pid.kp=4."),
]


def make_app() -> typer.Typer:
    """A command's Typer app. Help is plain text, so that a [table] in it stays as written."""
    return typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


@contextmanager
def progress_bar(activity: str) -> Iterator[Callable[[float], None]]:
    """A bar on a terminal; elsewhere a line every few seconds."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(activity, total=1.0)
            yield lambda fraction: bar.update(task, completed=fraction)
        return
    shown = time.monotonic()

    def tell(fraction: float) -> None:
        nonlocal shown
        if time.monotonic() - shown > 3:
            shown = time.monotonic()
            logging.getLogger("rtsim").info("%s: %.0f%%", activity, 100 * fraction)

    yield tell

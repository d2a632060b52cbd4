"""What `compare`, `curve` and `stress` share: running `tidings bench` and reading its figures."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

SCRIPTS = Path(__file__).resolve().parent
Figures = dict[str, Any]


def figures_of(command: list[str], settings: dict[str, str]) -> Figures:
    done = subprocess.run([*command, "--json"], env=os.environ | settings, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{done.stderr[-2000:]}")
    figures: Figures = json.loads(done.stdout)
    return figures


def on_fresh(profile: str, arguments: str, **settings: str) -> Figures:
    """One run on a server of its own."""
    print(profile, arguments, *settings, file=sys.stderr)
    return figures_of([str(SCRIPTS / "bench"), profile, *arguments.split()], settings)


def on_running(arguments: str) -> Figures:
    """One run under `scripts/bench PROFILE --`."""
    return figures_of(shlex.split(os.environ["BENCH"]) + arguments.split(), {})


def of_process(figures: Figures, name: str, field: str) -> Any:
    """None if the run had no such process."""
    return next((process[field] for process in figures["processes"] if process["name"] == name), None)


def print_table(rows: list[list[str]]) -> None:
    for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]:
        print("|", " | ".join(row), "|")
    print()


def show(label: str, run: Figures) -> None:
    times = (
        f"{name} {run[name]['p50']:.1f} / {run[name]['p99']:.1f} / {run[name]['max']:.1f}"
        for name in ["latency_ms", "receipt_ms", "catch_up_ms"]
        if run[name]
    )
    refused = f"{run['sends_refused']:,} sends and {run['hellos_refused']:,} hellos refused"
    print(f"{label}: {run['messages_per_second']:,.0f} messages/s", *times, refused, sep="; ")

"""Runs the whole benchmark, or some of its tables. docs/performance.md explains the method."""

import argparse
import json
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import torch

from operators import DTYPES, TABLES, measure_table
from peers import PEERS
from report import Result, Rows, table_of

MODEL_TABLES = ["model", "compiled"]


def what_is_missing(key: str) -> str | None:
    if key != "cpu" and not torch.cuda.is_available():
        return "a GPU"
    return "transformers" if key in MODEL_TABLES and not find_spec("transformers") else None


def measure(key: str, options: argparse.Namespace) -> Iterator[tuple[str, Result]]:
    """Yields a result for each dtype."""
    if key == "model":
        import models

        yield "bfloat16", models.measure_table(with_liger="liger" in options.peers)
    elif key == "compiled":
        import compiled

        yield "bfloat16", compiled.measure_table()
    else:
        for dtype in [options.dtype] if options.dtype else TABLES[key].dtypes:
            yield dtype, measure_table(TABLES[key], dtype, options.peers, options.rows)


def store(directory: Path, name: str, result: Result) -> dict[str, Result]:
    """Tables that were not run stay, as do rows from the same hardware and versions."""
    file = directory / "results.json"
    results: dict[str, Result] = json.loads(file.read_text()) if file.exists() else {}
    rows = {row: {c: float(f"{t:.4g}") for c, t in times.items()} for row, times in result["rows"].items()}
    if name in results and results[name]["title"] == result["title"]:
        rows = results[name]["rows"] | rows
    results[name] = {**result, "rows": rows}
    directory.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(results, indent=1) + "\n")
    return results


def main() -> None:
    keys = [*TABLES, *MODEL_TABLES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=keys, help="by default all that this machine can run")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument(
        "--dtype", choices=DTYPES, help="for the operators; by default each table has its own"
    )
    parser.add_argument(
        "--rows", default="", metavar="REGEX", help="only the operators' workloads that match"
    )
    parser.add_argument(
        "--json", type=Path, metavar="FILE", help="write the times of each table's first dtype"
    )
    parser.add_argument(
        "--output", type=Path, metavar="DIRECTORY", help="write all data and the charts there"
    )
    options = parser.parse_args()
    usual = TABLES if options.rows else keys
    options.tables = options.tables or [key for key in usual if not what_is_missing(key)]
    for key in options.tables:
        if missing := what_is_missing(key):
            parser.error(f"the {key} table needs {missing}")
    if options.output and not find_spec("matplotlib"):
        parser.error("--output needs matplotlib")

    times: dict[str, Rows] = {}
    for key in options.tables:
        for dtype, result in measure(key, options):
            print(f"\n{result['title']}\n\n{table_of(result)}", flush=True)
            times.setdefault(key, result["rows"])
            if options.output:
                import charts

                charts.draw(store(options.output, f"{key} {dtype}", result), options.output)
    if options.json:
        options.json.write_text(json.dumps(times, indent=1))


if __name__ == "__main__":
    main()

"""Figures as they are stored, and as a Markdown table."""

from typing import TypedDict

Rows = dict[str, dict[str, float]]


class Result(TypedDict):
    title: str  # with the hardware and the versions
    heading: str  # of the rows' names
    baseline: str | None  # the column that ours is divided by
    rows: Rows


def markdown(heading: str, rows: Rows) -> str:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [[heading, *columns], ["---", *["---:"] * len(columns)]]
    for name, row in rows.items():
        cells = [
            f"{row[c]:.{2 if row[c] < 10 else 1 if row[c] < 1000 else 0}f}" if c in row else ""
            for c in columns
        ]
        lines.append([name, *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def table_of(result: Result) -> str:
    rows = result["rows"]
    if baseline := result["baseline"]:
        rows = {
            name: {f"ours / {baseline}": row["ours"] / row[baseline], **row} for name, row in rows.items()
        }
    return markdown(result["heading"], rows)

"""Figures as a Markdown table."""


def markdown(heading: str, rows: dict[str, dict[str, float]]) -> str:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [[heading, *columns], ["---", *["---:"] * len(columns)]]
    for name, row in rows.items():
        cells = [
            f"{row[c]:.{2 if row[c] < 10 else 1 if row[c] < 1000 else 0}f}" if c in row else ""
            for c in columns
        ]
        lines.append([name, *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)

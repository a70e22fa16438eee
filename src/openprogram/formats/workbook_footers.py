"""Find the rows at a table's end that sum it up, such as an average. This runs in the parser process."""

from openprogram.formats.references import Span, areas_in
from openprogram.formats.workbook_parts import Parts, Sheet

_MAX_ROWS = 50


def footer_rows(data: bytes, name: str | None, rows: list[int]) -> list[int]:
    """The last of `rows`, if each has a formula over all the rows before them, or over an earlier one of them."""
    parts = Parts(data)
    name = name or next(iter(parts.sheets))
    sheet = Sheet(name, parts[parts.sheets[name]])
    last_rows = set(rows[-_MAX_ROWS - 1 :])
    above: dict[int, list[tuple[int, Span]]] = {y: [] for y in last_rows}  # each formula's column, and what it uses
    ranges: dict[int, list[tuple[int, Span]]] = {y: [] for y in last_rows}
    for y, x, cell in sheet.formulas():
        for home, area in areas_in(cell.formula or "", name) if y in last_rows else ():
            if home == name.lower() and area.rows and area.rows.last < y:
                above[y].append((x, area.rows))
                if area.is_range:
                    ranges[y].append((x, area.rows))
    for count in range(min(_MAX_ROWS, len(rows) - 1), 0, -1):
        footer = rows[-count:]
        last = rows[-count - 1]
        running = {x for x, span in ranges[last] if span.first <= rows[0]}  # as a balance is, in every row
        sums_up = [
            any(x not in running and span.first <= rows[0] and last <= span.last < footer[0] for x, span in ranges[y])
            for y in footer
        ]
        builds_on_it = [any(x not in running and span.last >= footer[0] for x, span in above[y]) for y in footer]
        is_a_chain = last == rows[0] and not all(sums_up)  # each row may just build on those before it
        if sums_up[0] and not is_a_chain and all(map(any, zip(sums_up, builds_on_it, strict=True))):
            return footer
    return []

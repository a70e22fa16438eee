"""Keep all that points at a sheet's cells right when its rows or columns move."""

import re
from collections.abc import Callable

from openprogram.formats.references import Area, Move, Refused, Span, copied
from openprogram.formats.workbook_parts import WORKBOOK, Parts, Sheet, attribute, tags, without

_FORMULA = re.compile(r"(<(?:\w+:)?(?:f|formula[12]?|definedName|\w+Formula)\b[^>]*(?<!/)>)([^<]+)")
_LINK = re.compile(r'(<hyperlink\b[^>]* location=")([^"]+)')
_RULE = re.compile(r"<((?:\w+:)?(?:conditionalFormatting|dataValidation|sparkline))\b[^>]*?(?:/>|>.*?</\1>)", re.DOTALL)
_RULE_AREAS = re.compile(r'(sqref(?:="|>))([^"<]+)')
_WITH_AREA = re.compile(r'<(?!conditionalFormatting|dataValidation|selection)([\w:]+)[^>]*? (?:sq)?ref="([^"]+)"[^>]*>')
_ANCHOR = re.compile(r"<((?:\w+:)?(?:two|one)CellAnchor)\b.*?</\1>", re.DOTALL)
_ANCHOR_ROW = re.compile(r"(<(?:\w+:)?row>)([0-9]+)")
_NOTE_SHAPE = re.compile(r"<(\w+:)ClientData\b.*?</\1ClientData>", re.DOTALL)
_LISTS = ("mergeCells", "hyperlinks", "dataValidations", "ignoredErrors", "protectedRanges", "cols")
_DISPOSABLE = ("mergeCell", "hyperlink", "ignoredError", "protectedRange", "dimension")
_VIEW_ONLY = ("ignoredError", "dimension")
_NEVER_GROWS = ("mergeCell", "hyperlink")


def follow(parts: Parts, sheets: dict[str, Sheet], name: str, move: Move) -> None:
    """`name` is the sheet whose cells move. They are still in their old places."""
    for home, sheet in sheets.items():
        _move_formulas(sheet, home, move)
        if home == name:
            sheet.before = _move_areas(_move_widths(sheet.before, move), move)
            sheet.after = _move_areas(_RULE.sub(lambda rule: _move_rule(rule[0], name, move), sheet.after), move)
        else:
            sheet.after = _move_text(_FORMULA, sheet.after, home, move)
        sheet.after = _move_text(_LINK, sheet.after, home, move)
    for part in parts.names:
        if part == WORKBOOK or re.fullmatch(r"xl/charts/chart[^/]*\.xml", part):
            parts[part] = _move_text(_FORMULA, parts[part], "", move)
        elif "pivotCacheDefinition" in part:
            for tag in tags(parts[part], "worksheetSource"):
                if attribute(tag, "sheet") == name:
                    parts[part] = parts[part].replace(tag, _move_areas(tag, move))
    for _, kind, part in parts.links(parts.sheets[name]):
        if kind in ("table", "comments", "threadedComment", "pivotTable"):
            parts[part] = _move_areas(parts[part], move)
        elif kind == "drawing":
            parts[part] = _ANCHOR.sub(lambda anchor: _move_drawing(anchor[0], move), parts[part])
        elif kind == "vmlDrawing":
            parts[part] = _NOTE_SHAPE.sub(lambda shape: _move_note(shape[0], move), parts[part])


def _move_formulas(sheet: Sheet, home: str, move: Move) -> None:
    is_own = home.lower() == move.sheet
    changed = []
    for y, x, cell in sheet.formulas():
        if is_own and (move.row(y) is None or move.column(x) is None):
            continue
        formula = move.formula(cell.formula or "", home, is_in_row=is_own and y in move.body)
        if is_own or formula != cell.formula:
            changed.append((cell, formula))
    if changed:
        sheet.unshare()
    for cell, formula in changed:
        tag = cell.formula_tag
        if is_own and (filled := attribute(tag, "ref")):
            old = Area.parse(filled)
            new = move.area(old, grows=False)
            if new is None or _size(new) != _size(old) or "dataTable" in tag:
                raise Refused(f"the formula that fills {filled} would be split")
            tag = f'{without(tag, "ref")} ref="{new}"'
        cell.set_formula(formula, tag)


def _size(area: Area) -> list[int]:
    return [span.last - span.first for span in (area.rows, area.columns) if span]


def _move_text(pattern: re.Pattern[str], xml: str, home: str, move: Move) -> str:
    return pattern.sub(lambda found: found[1] + move.formula(found[2], home), xml)


def _move_areas(xml: str, move: Move) -> str:
    """Move each element that has a ref or sqref attribute, other than rules."""

    def moved(found: re.Match[str]) -> str:
        tag, kind, old = found[0], found[1], found[2]
        try:
            areas = [move.area(Area.parse(area), grows=kind not in _NEVER_GROWS) for area in old.split()]
        except Refused:
            if kind in _VIEW_ONLY:
                return tag
            raise
        new = " ".join(str(area) for area in areas if area)
        if not new and kind in _DISPOSABLE and tag.endswith("/>"):
            return ""
        if not new:
            raise Refused(f"{old} would be removed, and with it a {kind}")
        if kind == "table" or (kind == "autoFilter" and "<filterColumn" in xml):
            _check_table(old, new, has_rows=kind == "table")
        return tag.replace(f'ref="{old}"', f'ref="{new}"')

    return _recounted(_WITH_AREA.sub(moved, xml))


def _check_table(old: str, new: str, *, has_rows: bool) -> None:
    height, width = _size(Area.parse(new))
    if width != _size(Area.parse(old))[-1]:
        raise Refused(f"a column would be removed from the Excel table or filter at {old}")
    if has_rows and not height:
        raise Refused(f"the Excel table at {old} would have no rows")


def _recounted(xml: str) -> str:
    """A list of elements must not be empty, and may state its length."""

    def recounted(found: re.Match[str]) -> str:
        tag, name, content = found.groups()
        count = len(tags(content, name.rpartition(":")[2].removesuffix("s")))
        return re.sub(r'count="[0-9]+"', f'count="{count}"', tag) + f"{content}</{name}>" if count else ""

    return re.sub(rf"(<((?:\w+:)?(?:{'|'.join(_LISTS)}))\b[^>]*(?<!/)>)(.*?)</\2>", recounted, xml, flags=re.DOTALL)


def _move_rule(xml: str, home: str, move: Move) -> str:
    """A conditional format, validation or sparkline. Its formulas are written for its first cell, which may change."""
    found = _RULE_AREAS.search(xml)
    if not found:
        return xml
    pairs = [(area, move.area(area)) for area in map(Area.parse, found[2].split())]
    kept = [(old, new) for old, new in pairs if new]
    if not kept:
        return ""
    old_top, old_left = _corner([old for old, _ in pairs])
    new_top, new_left = _corner([new for _, new in kept])
    y, new_y = _first_kept(kept[0][0].rows, move.row)
    x, new_x = _first_kept(kept[0][0].columns, move.column)

    def moved(formula: re.Match[str]) -> str:
        at_kept_cell = move.formula(copied(formula[2], y - old_top, x - old_left), home, is_in_row=y in move.body)
        return formula[1] + copied(at_kept_cell, new_top - new_y, new_left - new_x)

    areas = " ".join(str(new) for _, new in kept)
    return _FORMULA.sub(moved, xml.replace(found[0], found[1] + areas))


def _corner(areas: list[Area]) -> tuple[int, int]:
    top = min(area.rows.first if area.rows else 0 for area in areas)
    return top, min(area.columns.first if area.columns else 0 for area in areas)


def _first_kept(span: Span | None, place_of: Callable[[int], int | None]) -> tuple[int, int]:
    """The old and the new index of the first row or column that stays."""
    indexes = range(span.first, span.last + 1) if span else range(1)
    for old in indexes:
        if (new := place_of(old)) is not None:
            return old, new
    return indexes[0], indexes[0]


def _move_widths(xml: str, move: Move) -> str:
    def moved(found: re.Match[str]) -> str:
        tag = found[0]
        span = move.columns(Span(int(attribute(tag, "min")) - 1, int(attribute(tag, "max")) - 1))
        others = without(tag, "min", "max").removeprefix("<col")
        return f'<col min="{span.first + 1}" max="{span.last + 1}"{others}' if span else ""

    return re.sub(r"<col\b[^>]*/>", moved, xml) if move.removed_columns else xml


def _move_drawing(xml: str, move: Move) -> str:
    """A picture in one row goes with that row. Larger things beside the table stay."""
    rows = [int(row) for _, row in _ANCHOR_ROW.findall(xml)]
    is_in_row = bool(tags(xml, "pic")) and rows[-1] - rows[0] <= 1
    if rows[0] in move.body and not is_in_row:
        return xml
    top = move.row(rows[0])
    if top is None:
        raise Refused(f"row {rows[0] + 1} would be removed, and it has a picture")
    return _ANCHOR_ROW.sub(lambda found: f"{found[1]}{int(found[2]) + top - rows[0]}", xml)


def _move_note(xml: str, move: Move) -> str:
    """A comment's box names its cell, and has corners of four numbers: column, offset, row, offset."""
    found = re.search(r"(:Row>)([0-9]+)(<.*?:Column>)([0-9]+)", xml, re.DOTALL)
    if not found:
        return xml
    y = move.row(int(found[2])) or 0
    x = move.column(int(found[4])) or 0
    shifts = [x - int(found[4]), 0, y - int(found[2]), 0] * 2

    def moved(anchor: re.Match[str]) -> str:
        numbers = (max(0, int(number) + shift) for number, shift in zip(anchor[2].split(","), shifts, strict=True))
        return anchor[1] + ", ".join(map(str, numbers))

    xml = xml.replace(found[0], f"{found[1]}{y}{found[3]}{x}")
    return re.sub(r"(<\w+:Anchor>)([^<]+)", moved, xml) if any(shifts) else xml

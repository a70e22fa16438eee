"""The Python for outlines that go through many items: files, or the lines or rows of one."""

import keyword
import posixpath
import re

from openprogram.embedded.planner import outline
from openprogram.embedded.planner.draft import Draft, literal, prompt
from openprogram.embedded.planner.outline import Comparison, Field, Outline, Source, Target
from openprogram.embedded.planner.places import escape

_MEASURES = {
    "word count": "len({}.split())",
    "line count": "len({}.splitlines())",
    "character count": "len({})",
}
_AS_CSV = """
    def as_csv(header, rows):
        text = io.StringIO()
        csv.writer(text, lineterminator="\\n").writerows([header, *rows])
        return text.getvalue().strip()
"""
_NUMBER_IN_CELL = """
    def number(cell):
        return float(cell.strip("$€£¥% ").replace(",", ""))
"""
_UNFENCED = '''
    def unfenced(reply):
        """Models put a whole file in a code block."""
        block = re.fullmatch(r"(?:[^\\n]*:\\n+)?```[^\\n]*\\n(.*?)\\n?```[^`]*", reply.strip(), re.DOTALL)
        return (block[1] if block else reply.strip()) + "\\n"
'''
_PLACE = """
    @tool
    def {verb}(path: str, to: str) -> None:
        if Path(to).exists():
            raise FileExistsError(f"{{to}} is in the way of {{path}}")
        Path(to).parent.mkdir(parents=True, exist_ok=True)
        {action}
"""
_ACTIONS = {"move": "Path(path).rename(to)", "copy": "Path(to).write_bytes(Path(path).read_bytes())"}
_DELETE = """
    @tool
    def delete(path: str) -> None:
        Path(path).unlink()
"""


def render(draft: Draft, plan: Outline) -> None:
    writer = _Items(draft, plan)
    writer.gather()
    match step := plan.step:
        case outline.Select() if plan.target.is_per_file:
            writer.handle_files(literal(plan.target.path))
        case outline.Select():
            writer.give(step.fields, step.is_table)
        case outline.Count():
            deliver(draft, plan.target, f"str(len({writer.all}))")
        case outline.Total():
            writer.total(step)
        case outline.Rank():
            writer.rank(step)
        case outline.Classify():
            writer.classify(step)
        case outline.Describe():
            writer.describe(step)
        case outline.Rewrite():
            writer.rewrite(step)
        case outline.Replace():
            writer.replace(step)


def paths(source: Source) -> str:
    if not source.folders:
        return literal(source.files)
    listed = " + ".join(f"list_files({literal(escape(folder) + source.pattern)})" for folder in source.folders)
    skipped = f"({literal(source.skipped)[1:-1]},)" if len(source.skipped) > 1 else literal(source.skipped)[1:-1]
    return f"[path for path in {listed} if not path.startswith({skipped})]" if skipped else listed


def joined(paths: str) -> str:
    return rf'"\n\n".join(f"{{name}}:\n{{read_file(name)}}" for name in {paths})'


def comparison(condition: Comparison, text: str | tuple[str]) -> str:
    return f"{_number(condition.name, text, 'float')} {condition.operator} {condition.value}"


def deliver(draft: Draft, target: Target, result: str) -> None:
    if not target.path:
        draft.add(f"return {result}")
        return
    path = literal(target.path)
    before = rf'read_file({path}).rstrip("\n") + "\n" + ' if target.effect == "append" else ""
    draft.add(
        *[f"result = {result}"] * (result != "result"), rf'write_file({path}, {before}result + "\n")', "return result"
    )


def _number(name: str, text: str | tuple[str], output: str) -> str:
    if name in _MEASURES and isinstance(text, tuple):
        return _MEASURES[name].format(text[0])
    request = prompt(text, f"\n\nWhich number does this text give for: {name}?")
    return f"llm({request}, output={output})"


class _Items:
    """`one` and `all` are the draft's variables for an item and for the list; `text` is what a model sees of one."""

    def __init__(self, draft: Draft, plan: Outline) -> None:
        self.draft, self.plan, self.source = draft, plan, plan.source
        self.one, self.all = self.source.unit, f"{self.source.unit}s"
        self.text = {"path": "read_file(path)", "line": "line", "row": "str(row)"}[self.one]
        is_flat = len({posixpath.dirname(path) for path in self.source.paths}) == 1
        self.name = {
            "path": "Path(path).name" if is_flat else "path",
            "line": "line",
            "row": '", ".join(row.values())',
        }[self.one]
        self.is_one_record = isinstance(plan.step, outline.Select) and plan.step.is_one_record
        self.guide: tuple[str | tuple[str], ...] = (("guide",), "\n\n") if self.source.guides else ()

    def gather(self) -> None:
        source, draft = self.source, self.draft
        if source.guides and not isinstance(self.plan.step, outline.Replace):
            draft.add(f"guide = {joined(literal(source.guides))}")
        tests = [self._test(condition) for condition in self.plan.conditions]
        asks = any(test.startswith(("llm(", "conditional(")) for test in tests)
        if asks:
            lines = (
                [f"return {tests[0]}"]
                if len(tests) == 1
                else [f"return ({tests[0]}", *(f"        and {test}" for test in tests[1:])]
            )
            draft.function(f"matches({self.one})", *lines[:-1], lines[-1] + ")" * (len(tests) > 1))
        text = f"read_file({literal(source.files[0])})" if source.files else ""
        listed = {
            "path": paths(source),
            "line": f"[line for line in {text}.splitlines() if line.strip()]",
            "row": f'list(csv.DictReader(io.StringIO({text}), restval=""))',
        }
        draft.add(f"{self.all} = {listed[self.one]}")
        if asks:
            draft.add(
                f"verdicts = {self._each('matches')}",
                f"{self.all} = [{self.one} for {self.one}, verdict in zip({self.all}, verdicts) if verdict]",
            )
        elif tests:
            draft.add(f"{self.all} = [{self.one} for {self.one} in {self.all} if {' and '.join(tests)}]")
        if tests and not isinstance(self.plan.step, outline.Select | outline.Count):
            draft.add(
                f"if not {self.all}:", '    raise ValueError("Nothing was found that meets the task\'s conditions")'
            )

    def give(self, fields: tuple[Field, ...], is_table: bool = False) -> None:
        """Deliver the items' names, or a table of their fields."""
        if self.one == "row" and (fields or self.plan.target.path.endswith((".csv", ".json"))):
            header = [field.name for field in fields] if fields else list(self.source.columns)
            self.draft.add(f"table = [[row[column] for column in {literal(header)}] for row in rows]")
        elif fields:
            header = [field.name for field in fields]
            self._extract(fields)
        else:
            names = f"[{self.name} for {self.one} in {self.all}]" if self.name != self.one else self.all
            is_json = self.plan.target.path.endswith(".json")
            nothing = "" if self.plan.target.path else ' or "None."'
            result = f"json.dumps({names}, ensure_ascii=False)" if is_json else rf'"\n".join({names}){nothing}'
            deliver(self.draft, self.plan.target, result)
            return
        self._table(header, ", ", is_table)

    def total(self, step: outline.Total) -> None:
        if self.one == "row":
            column = literal(step.number)
            self.draft.define(_NUMBER_IN_CELL)
            self.draft.add(f"numbers = [number(row[{column}]) for row in rows if row[{column}]]")
        elif step.number in _MEASURES or (self.one == "path" and self.source.is_many):
            self._measure(step.number)
            self.draft.add("numbers = [number for number in numbers if number is not None]")
        else:
            self.draft.add(r'text = "\n".join(lines)' if self.one == "line" else "text = read_file(paths[0])")
            request = prompt(("text",), f"\n\nList every single {step.number} in this text. Leave out totals.")
            self.draft.add(f"numbers = llm({request}, output=list[float])")
        self.draft.add("if not numbers:", f"    raise ValueError({literal(f'No {step.number} was found')})")
        value = "round(sum(numbers) / len(numbers), 2)" if step.average else "sum(numbers)"
        deliver(self.draft, self.plan.target, f'f"{{{value}:.12g}}"')

    def rank(self, step: outline.Rank) -> None:
        if self.one == "row":
            column = literal(step.number)
            self.draft.define(_NUMBER_IN_CELL)
            self.draft.add(f"numbers = [number(row[{column}]) if row[{column}] else None for row in rows]")
        else:
            self._measure(step.number)
        self.draft.add(
            f"ranked = [pair for pair in zip(numbers, {self.all}) if pair[0] is not None]",
            f"ranked.sort(key=lambda pair: pair[0]{', reverse=True' * step.descending})",
            f"{self.all} = [{self.one} for _, {self.one} in ranked{f'[:{step.limit}]' if step.limit else ''}]",
        )
        self.give(step.fields)

    def classify(self, step: outline.Classify) -> None:
        question, options = literal(step.question), literal(step.options)
        self.draft.function(f"label({self.one})", f"return route({question}, {options}, {self._context()})")
        self.draft.add(f"labels = {self._each('label')}")
        if self.plan.target.is_per_file:
            self.handle_files(prompt(self.plan.target.path, ("label",), "/"), "path, label in zip(paths, labels)")
        else:
            self._pairs("labels", step.header)

    def describe(self, step: outline.Describe) -> None:
        request = prompt(*self.guide, f"{step.instruction}\n\n", (self.text,))
        system = "Reply with the single most important point, in under 12 words and in the language of the request."
        self.draft.function(
            "describe(path)", f"reply = llm({request}, system={literal(system)})", 'return " ".join(reply.split())'
        )
        self.draft.add(f"lines = {self._each('describe')}")
        self._pairs("lines", ("file", "summary"))

    def rewrite(self, step: outline.Rewrite) -> None:
        self.draft.define(_UNFENCED)
        request = prompt(*self.guide, f"{step.instruction} Reply with only the new text.\n\n", (self.text,))
        lines = [f"text = unfenced(llm({request}))"]
        if all(path.endswith(".py") for path in self.source.paths) and self.plan.target.effect == "edit":
            lines.append('compile(text, path, "exec")  # broken code fails the run before anything is written')
        self.draft.function("rewrite(path)", *lines, "return text")
        if self.plan.target.is_per_file:
            self.draft.add(f"texts = {self._each('rewrite')}", "for path, text in zip(paths, texts):")
            self.draft.add(f"    write_file({self._destination()}, text)", 'return f"Wrote {len(paths)} file(s)."')
        else:
            deliver(self.draft, self.plan.target, "rewrite(paths[0]).strip()")

    def replace(self, step: outline.Replace) -> None:
        self.draft.add("changed = []", "for path in paths:", "    text = before = read_file(path)")
        for change in step.changes:
            new = literal(change.new.replace("\\", "\\\\") if change.pattern else change.new)
            self.draft.add(
                f"    text = re.sub({literal(change.pattern)}, {new}, text)"
                if change.pattern
                else f"    text = text.replace({literal(change.old)}, {new})"
            )
        self.draft.add(
            "    if text != before:",
            f"        write_file({self._destination()}, text)",
            "        changed.append(path)",
            'return "Changed " + (", ".join(changed) or "nothing")',
        )

    def handle_files(self, folder: str, loop: str = "path in paths") -> None:
        verb = self.plan.target.effect
        if verb == "delete":
            self.draft.define(_DELETE)
        else:
            self.draft.define(_PLACE.format(verb=verb, action=_ACTIONS[verb]))
        done = {"move": "Moved", "copy": "Copied", "delete": "Deleted"}[verb]
        call = "delete(path)" if verb == "delete" else f"{verb}(path, {folder} + Path(path).name)"
        self.draft.add(f"for {loop}:", f"    {call}", f'return "{done} " + (", ".join(paths) or "nothing")')

    def _each(self, function: str) -> str:
        return f"parallel([lambda {self.one}={self.one}: {function}({self.one}) for {self.one} in {self.all}])"

    def _context(self) -> str:
        return prompt(*self.guide, (self.text,)) if self.guide else self.text

    def _test(self, condition: outline.Condition) -> str:
        if isinstance(condition, str):
            return f"conditional({literal(condition)}, {self._context()}, lambda: True)"
        if self.one != "row":
            return comparison(condition, (self.text,))
        cell = f"row[{literal(condition.name)}]"
        if not isinstance(condition.value, str):
            self.draft.define(_NUMBER_IN_CELL)
            cell = f"{cell} and number({cell})"
        return f"{cell} {condition.operator} {literal(condition.value)}"

    def _measure(self, name: str) -> None:
        self.draft.function(f"measure({self.one})", f"return {_number(name, (self.text,), 'float | None')}")
        self.draft.add(f"numbers = {self._each('measure')}")

    def _extract(self, fields: tuple[Field, ...]) -> None:
        asked = {_identifier(field.name): field for field in fields if not field.is_file_name}
        types = (f"    {name}: {'int | float' if field.is_number else 'str'}" for name, field in asked.items())
        self.draft.define("\n".join(["@dataclass", "class Facts:", *types]))
        own_name = self.name if self.one == "path" else literal(self.source.files[0])
        cells = ", ".join(own_name if field.is_file_name else f"facts.{_identifier(field.name)}" for field in fields)
        wanted = ", ".join(field.name for field in asked.values())
        if self.one == "path" and (self.source.is_many or self.is_one_record):
            request = prompt(*self.guide, (self.text,), f"\n\nExtract from this text: {wanted}.")
            self.draft.function("extract(path)", f"facts = llm({request}, output=Facts)", f"return [{cells}]")
            self.draft.add(f"table = {self._each('extract')}")
            return
        self.draft.add(r'text = "\n".join(lines)' if self.one == "line" else "path = paths[0]")
        request = prompt(("text" if self.one == "line" else self.text,), f"\n\nExtract for each entry: {wanted}.")
        self.draft.add(f"table = [[{cells}] for facts in llm({request}, output=list[Facts])]")

    def _pairs(self, values: str, header: tuple[str, ...]) -> None:
        self.draft.add(f"table = [[{self.name}, value] for {self.one}, value in zip({self.all}, {values})]")
        if self.plan.target.path.endswith(".json"):
            deliver(self.draft, self.plan.target, "json.dumps(dict(table), ensure_ascii=False, indent=2)")
        else:
            self._table(list(header), ": ", is_table=False)

    def _table(self, header: list[str], separator: str, is_table: bool) -> None:
        target = self.plan.target
        asked = re.search(r"(?<![.\w])(csv|json)\b", self.plan.task.lower(), re.ASCII) if is_table else None
        form = target.path.rpartition(".")[2] if target.path else asked and asked[1]
        if form == "csv":
            self.draft.define(_AS_CSV)
            result = f"as_csv({literal(header)}, table)"
        elif form == "json":
            self.draft.add(f"records = [dict(zip({literal(header)}, cells)) for cells in table]")
            result = f"json.dumps(records{'[0]' * self.is_one_record}, ensure_ascii=False, indent=2)"
        else:
            nothing = "" if target.path else ' or "None."'
            result = rf'"\n".join({literal(separator)}.join(map(str, cells)) for cells in table){nothing}'
        deliver(self.draft, target, result)

    def _destination(self) -> str:
        target, folders = self.plan.target, self.source.folders
        if not target.path:
            return "path"
        below = f"path.removeprefix({literal(folders[0])})" if len(folders) == 1 else "Path(path).name"
        destination = f"{literal(target.path)} + {below}"
        return f"Path({destination}).with_suffix({literal(target.suffix)})" if target.suffix else destination


def _identifier(name: str) -> str:
    spelt = re.sub(r"\W+", "_", name.lower()).strip("_")
    return spelt if spelt.isidentifier() and not keyword.iskeyword(spelt) else f"field_{spelt}"

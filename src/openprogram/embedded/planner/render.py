"""An outline as ordinary Python over the primitives."""

from openprogram.embedded.planner import items, outline
from openprogram.embedded.planner.draft import Draft, literal, prompt
from openprogram.embedded.planner.outline import Branch, Comparison, Outline

_LENGTHS = {
    "word": "len(text.split())",
    "line": "len([line for line in text.splitlines() if line.strip()])",
    "sentence": r'len(re.findall(r"[.!?。！？]+(?!\w)", text, re.ASCII) or [text])',
    "character": "len(text.strip())",
}
_CODE_IN = '''
    def code_in(reply):
        """The last fenced block of a reply, or all of it."""
        blocks = re.findall(r"^```[^\\n]*\\n(.*?)^```", reply, re.DOTALL | re.MULTILINE)
        return (blocks[-1] if blocks else reply).strip("\\n") + "\\n"
'''
_WORDS = r"""
    def words(text):
        return set(re.findall(r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+", text.lower()))
"""
_ENTRIES = r'''
    def entries_with(keys, text):
        """The paragraphs, or else the lines, that have most of the words."""
        entries = text.split("\n\n") if text.strip().count("\n\n") > 1 else re.split(r"\n(?=\S)", text)
        best = max(len(words(entry) & keys) for entry in entries)
        return "\n".join(entry for entry in entries if len(words(entry) & keys) == best)
'''


def render(plan: Outline) -> str:
    draft = Draft()
    match step := plan.step:
        case outline.Pursue():
            done = "The tool results show that this was done: " + plan.task
            draft.add(f"return goal({literal(plan.task)}, {literal(done)}, max_rounds=2)")
        case outline.Fix():
            _fix(draft, plan, step)
        case outline.LookUp():
            _look_up(draft, plan, step)
        case outline.Decide():
            _decide(draft, plan, step)
        case outline.Answer():
            _answer(draft, plan, step)
        case outline.Classify() if not plan.source.is_many and not plan.target.is_per_file:
            context = _material(draft, plan)
            options = literal(step.options)
            items.deliver(draft, plan.target, f"route({literal(step.question)}, {options}, {context})")
        case _:
            items.render(draft, plan)
    return draft.code()


def _material(draft: Draft, plan: Outline) -> str:
    """All that the task reads, as one text. Gives the expression for it."""
    source = plan.source
    if source.url:
        draft.add(f"material = fetch_url({literal(source.url)})")
    elif source.command:
        draft.add(
            f"ran = run_command({literal(source.command)})",
            r'material = f"{ran.stdout}{ran.stderr}\nExit code: {ran.exit_code}"',
        )
    elif len(source.files) == 1 and not source.guides:
        draft.add(f"material = read_file({literal(source.files[0])})")
    elif source.paths:
        paths = items.paths(source) + (f" + {literal(source.guides)}" if source.guides else "")
        draft.add(f"material = {items.joined(paths)}")
    else:
        return literal(plan.task)
    return "material"


def _answer(draft: Draft, plan: Outline, step: outline.Answer) -> None:
    reads = _material(draft, plan) == "material"
    source, target = plan.source, plan.target
    heading = f"{source.files[0]}:\n" if len(source.files) == 1 and not source.guides else ""
    request = prompt(heading, ("material",), "\n\n", plan.task) if reads else literal(plan.task)
    wanted = f"the text for {target.path}" if target.path else "what is asked for"
    draft.add(f"request = {request}", f"system = {literal(f'Reply with only {wanted}, and no remarks. Be brief.')}")
    result = "llm(request, system=system)"
    if limit := step.length:
        bound = {"<=": "at most", "<": "under", ">=": "at least", "==": "exactly"}[limit.operator]
        again = prompt(("previous.result",), f"\n\nRewrite this in {bound} {limit.value} {limit.name}s.")
        draft.add(
            "text = validate_and_retry(",
            f"    action=lambda: {result},",
            f"    check=lambda text: {_LENGTHS[limit.name]} {limit.operator} {limit.value},",
            f"    retry=lambda previous: llm({again}, system=system),",
            "    strict=True,",
            ")",
        )
        result = "text"
    if target.path and not target.path.endswith((".md", ".txt")):
        draft.define(_CODE_IN)
        result = f"code_in({result})"
    items.deliver(draft, target, f"{result}.strip()")


def _decide(draft: Draft, plan: Outline, step: outline.Decide) -> None:
    context = _material(draft, plan)

    def result(branch: Branch | None) -> str:
        if branch is None or branch.is_exact:
            return literal(branch.text if branch else "")
        text = ("material",) if context == "material" else plan.task
        return f"llm({prompt(text, f'{chr(10) * 2}{branch.text} Reply with only that text.')})"

    if isinstance(step.condition, Comparison):
        test = items.comparison(step.condition, ("material",) if context == "material" else plan.task)
        draft.add(f"holds = {test}", f"result = {result(step.if_true)} if holds else {result(step.if_false)}")
    else:
        branches = {"if_true": step.if_true, "if_false": step.if_false}
        draft.add(
            "result = conditional(",
            f"    {literal(step.condition)},",
            f"    {context},",
            *(f"    {name}=lambda: {result(branch)}," for name, branch in branches.items() if branch),
            ")",
        )
    if not (step.if_true and step.if_false):
        draft.add("if not result:", '    return "The task asks for nothing in this case."')
    items.deliver(draft, plan.target, "result")


def _look_up(draft: Draft, plan: Outline, step: outline.LookUp) -> None:
    """Shown a whole list, the model reads from the wrong line. So Python finds the entry."""
    (first, opening), (second, closing) = step.first, step.second
    draft.define("@dataclass\nclass Found:\n    answer: str")
    draft.define(_WORDS)
    draft.define(_ENTRIES)
    draft.add(
        f"source, reference = read_file({literal(first)}), read_file({literal(second)})",
        f"fact = llm({prompt(('source',), f'{chr(10) * 2}{opening} Answer in one short sentence.')})",
    )
    copy = f"\n\n{closing} Copy the answer from the text, in as few words as will do."
    draft.function("find(text)", f"return llm({prompt(('text',), copy)}, output=Found).answer.strip(' \\n.\"`*')")
    header = r'reference.partition("\n")[0] + "\n" + ' * second.lower().endswith(".csv")
    draft.add(
        f"known = words(fact) | words({literal(closing)})",
        "result = validate_and_retry(",
        f"    action=lambda: find({header}entries_with(words(fact) & words(source), reference)),",
        "    check=lambda answer: set() < words(answer) - known <= words(reference),  # new, and not invented",
        r'    retry=lambda previous: find(f"{reference}\n\n{fact}"),',
        "    max_retries=1,",
        "    strict=True,",
        ")",
    )
    items.deliver(draft, plan.target, "result")


def _fix(draft: Draft, plan: Outline, step: outline.Fix) -> None:
    source = plan.source
    draft.define(_CODE_IN)
    draft.add(
        f"command = {literal(step.command)}",
        "first = run_command(command)",
        "if first.exit_code == 0:",
        '    return f"`{command}` passes already, so nothing was changed."',
    )
    if len(source.files) > 1:
        draft.add(
            f"suspects = {literal(source.files)}",
            f"code = {items.joined('suspects')}",
            r'path = route("Which file has the bug?", suspects, f"{code}\n\n{(first.stdout + first.stderr)[-600:]}")',
        )
    else:
        draft.add(f"path = {literal(source.files[0])}")
    draft.add("original, failures = read_file(path), []")
    draft.function(
        "attempt(previous)",
        "failed = previous.result if previous else first",
        r'failures.append(f"{path}:\n```\n{read_file(path)}```\nIt fails:\n{(failed.stdout + failed.stderr)[-600:]}")',
        f"shown = {items.joined(literal(source.guides))}" if source.guides else 'shown = ""',
        r'shown = "\n\n".join([shown, *failures[-2:]])',
        "reply = llm(",
        r'    f"{shown}\n\nFix the bug in {path}, for all inputs. Say in one sentence what is wrong. "',
        '    f"Then give all of {path}, corrected, in one code block."',
        ")",
        "write_file(path, code_in(reply))",
        "return run_command(command)",
    )
    draft.add(
        "try:",
        "    repeat_until(attempt, lambda result: result.exit_code == 0, max_rounds=4, strict=True)",
        "except (CheckNotMet, ModelError) as error:",
        "    write_file(path, original)",
        '    raise RuntimeError(f"The model did not get `{command}` to pass, so {path} is as it was") from error',
        'return f"Changed {path}, and `{command}` now passes."',
    )

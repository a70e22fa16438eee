"""Write the draft for a plan on whole texts: answer, write, replace, decide, fix, or hand over to an agent."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from openprogram.core import globs
from openprogram.embedded.planner.draft import Draft, literal, reader
from openprogram.embedded.planner.sources import NAMED, Source, are_short, is_code
from openprogram.embedded.planner.steps import TextStep

_LOOK_UP = "Answer from the text, briefly, with only what is asked for."
_ANSWER = f"{_LOOK_UP} If it does not say, reply UNKNOWN."
_WRITE = "Reply with only the new text, and no remarks."
_WHOLE = r"(?:\b|(?!\w))(?:{search})(?:\b|(?<!\w))"
_CODE_IN = r'''
    def code_in(reply):
        """The last fenced block of a reply, or all of it."""
        blocks = re.findall(r"^```[^\n]*\n(.*?)^```", reply, re.DOTALL | re.MULTILINE)
        return (blocks[-1] if blocks else reply).strip("\n") + "\n"
'''


def write_text_step(step: TextStep, task: str, sources: Sequence[Source]) -> Draft:
    draft = Draft(outputs=[step.output])
    where = " and ".join(source.location for source in step.sources)
    others = {source.location: source for source in sources if source.mention == NAMED and not source.is_group}
    guides = [source for source in others.values() if all(source.paths != used.paths for used in step.sources)]
    match step.kind:
        case "agent":
            draft.summary = "Have an agent work on the task with its tools, until a judge finds it done"
            wish = draft.parameter("request", task)
            draft.add(f'return goal({wish}, "The tool results show that this was done: " + {wish}, max_rounds=2)')
        case "choose":
            options = [option.strip() for option in step.text.split("|")]
            draft.summary = f"Choose {' or '.join(options)} for {where}"
            asked = f"{draft.parameter('question', task)}, {draft.parameter('options', options)}"
            draft.add(f"result = route({asked}, {_joined(draft, step.sources)})")
            _deliver(draft, step.output)
        case "ask":
            draft.summary = f"Ask {' and then '.join(map(repr, step.text.splitlines()))} of {where}"
            _look_up(draft, step)
        case "answer":
            draft.summary = f"Answer the question from the text of {where}"
            _answer(draft, step, task)
        case "if":
            yes, no = step.pairs[0]
            draft.summary = f'Judge "{step.text.rstrip(".")}" for {where}, and give {yes!r} if so, or else {no!r}'
            text, condition = _joined(draft, step.sources), draft.parameter("condition", step.text)
            branches = f"lambda: {draft.parameter('if_so', yes)}, lambda: {draft.parameter('if_not', no)}"
            draft.add(f"result = conditional({condition}, {text}, {branches})")
            _deliver(draft, step.output)
        case "replace":
            draft.summary = f"In {where}, replace {' and '.join(f'{old!r} with {new!r}' for old, new in step.pairs)}"
            _replace(draft, step)
        case "fix":
            draft.summary = f"Have the model correct {where} until `{step.text.strip('`')}` passes"
            _fix(draft, step, guides)
        case _:
            draft.summary = f'Have the model follow "{step.text.rstrip(".")}"{where and f" on {where}"}'
            _write(draft, step)
    draft.summary += f", and save to {step.output}." if step.output not in ("", "same") else "."
    return draft


def _joined(draft: Draft, sources: Sequence[Source]) -> str:
    """An expression for all the sources as one text. Where there are several files, each is headed by its name."""
    parts = []
    for source in sources:
        if source.is_url:
            draft.permissions.add(f"http={urlsplit(source.location).hostname}")
            parts.append(f"fetch_url({draft.location(source)})")
        elif source.is_group:
            parts.append(rf'"\n\n".join(path + ":\n" + {reader(source, "path")} for path in {draft.paths(source)})')
        else:
            heading = rf'{draft.location(source)} + ":\n" + ' * (len(sources) > 1)
            parts.append(heading + reader(source, draft.location(source)))
    return r' + "\n\n" + '.join(parts)


def _look_up(draft: Draft, step: TextStep) -> None:
    first, second = (draft.parameter("question", question) for question in step.text.split("\n"))
    texts, system = [_joined(draft, [source]) for source in step.sources], f"system={literal(_LOOK_UP)}"
    draft.add(rf'found = llm({texts[0]} + "\n\n" + {first}, {system}).strip()')
    draft.add(rf'result = llm({texts[1]} + f"\n\n{{{first}}} {{found}}\n{{{second}}}", {system}).strip()')
    _deliver(draft, step.output)


def _answer(draft: Draft, step: TextStep, task: str) -> None:
    """If the best passages do not hold the answer, the next ones are read. If none does, the run warns."""
    question = draft.parameter("question", task)
    if are_short(step.sources):
        draft.add(f"parts = [{_joined(draft, step.sources)}]")
    else:
        places = ",".join(f"{{{draft.location(source)}}}" for source in step.sources if not source.is_url)
        pattern = f'f"{{{{{places}}}}}"' if "," in places else places[1:-1]
        sample = step.sources[0].text
        count = 2 if len(sample.encode(errors="replace")) > 2 * len(sample) else 3  # Chinese takes more tokens
        draft.add(
            f'found = find_passages({question} + " " + {draft.parameter("words", step.text)}, {pattern}, limit=9)',
            r'passages = [f"{each.path}, page {each.page}:\n{each.text}" for each in found] or ["(No text)"]',
            rf'parts = ["\n\n".join(passages[at : at + {count}][::-1]) for at in range(0, len(passages), {count})]',
        )
    draft.function(
        "attempt(previous)",
        "text = parts[previous.number if previous else 0]",
        rf'return llm(f"{{text}}\n\n{{{question}}}", system={literal(_ANSWER)}).strip()',
    )
    check = 'lambda reply: ("UNKNOWN" not in reply.upper(), "The model found no answer in the text.")'
    draft.add(f"result = repeat_until(attempt, {check}, len(parts))")
    _deliver(draft, step.output)


def _write(draft: Draft, step: TextStep) -> None:
    instruction = draft.parameter("instruction", step.text)
    prompt = rf'f"{{text}}\n\n{{{instruction}}}"' if step.sources else instruction
    lines = [f"result = llm({prompt}, system={literal(_WRITE)})"]
    if step.limit:
        limit = draft.parameter("limit", f"At most {step.limit}")
        lines = [
            "result = validate_and_retry(",
            f"    lambda: llm({prompt}, system={literal(_WRITE)}),",
            f"    {limit},",
            rf'    lambda last: llm(f"{{last.result}}\n\nShorten this: {{{limit}}}.", system={literal(_WRITE)}),',
            ")",
        ]
    is_each = step.output == "same" or step.output.endswith("/")
    written = [path for source in step.sources for path in source.paths] if is_each else [step.output]
    if is_code(written):
        draft.define(_CODE_IN, "import re")
        lines.append("result = code_in(result)")
    if not (is_each and step.sources):
        draft.add(*([f"text = {_joined(draft, step.sources)}"] if step.sources else []), *lines)
        _deliver(draft, step.output)
        return
    if step.output == "same":
        draft.warnings.append("The model rewrites the files in place. Check them, and use undo if need be")
    if any(path.endswith(".py") for path in written):
        lines += ['if path.endswith(".py"):', '    compile(result, path, "exec")  # broken code is not written']
    draft.function("examine(path)", "text = read_file(path)", *lines, r'return result.strip("\n") + "\n"')
    draft.add(f"paths = {' + '.join(map(draft.paths, step.sources))}")
    draft.add("for path, result in zip(paths, for_each(paths, examine)):")
    draft.add(f"    write_file({_target(draft, step)}, result)")
    draft.add('return f"Wrote {len(paths)} files"')


def _replace(draft: Draft, step: TextStep) -> None:
    pairs = sorted(step.pairs, key=lambda pair: -len(pair[0]))
    changes = ", ".join(f"{draft.parameter('old', old)}: {draft.parameter('new', new)}" for old, new in pairs)
    draft.imports.add("import re")
    draft.add(f"changes = {{{changes}}}", 'search = "|".join(map(re.escape, changes))')
    text = "\n".join(source.text for source in step.sources)
    if all(re.search(_WHOLE.format(search=re.escape(old)), text) and old[0] < "\u3040" for old, _ in pairs):
        draft.add(f'search = rf"{_WHOLE}"  # whole words only')
    draft.add(
        "paths = []",
        f"for path in {' + '.join(map(draft.paths, step.sources))}:",
        "    result, found = re.subn(search, lambda match: changes[match[0]], read_file(path))",
        "    if found:" if step.output == "same" else "    if result:",
        f"        write_file({_target(draft, step)}, result)",
        "        paths.append(path)",
        'return {"changed": paths}' if step.output == "same" else f'return f"Wrote {{{draft.output(step.output)}}}"',
    )


def _target(draft: Draft, step: TextStep) -> str:
    """An expression for where the new text of the file `path` goes."""
    if step.output == "same":
        draft.permissions.add("write")
        return "path"
    output, source = draft.output(step.output), step.sources[0]
    if not step.output.endswith("/"):
        return output
    draft.imports.add("from pathlib import Path")
    is_folder = len(step.sources) == 1 and source.is_group and globs.is_plain(source.location)
    inside = f"Path(path).relative_to({draft.location(source)})" if is_folder else "Path(path).name"
    return f"Path({output}, {'path' if source.is_group and not is_folder else inside})"


def _fix(draft: Draft, step: TextStep, guides: Sequence[Source]) -> None:
    draft.permissions |= {"write", "shell"}
    draft.define(_CODE_IN, "import re")
    source, command = step.sources[0], draft.parameter("command", step.text.strip("`"))
    draft.add(f"first = run_command({command})", "if first.exit_code == 0:")
    draft.add(f'    return f"`{{{command}}}` passes already, so nothing was changed."')
    suspect = f'route("Which file has the bug?", {draft.paths(source)}, (first.stdout + first.stderr)[-1500:])'
    draft.add(f"path = {suspect if source.is_group else draft.location(source)}", "original = read_file(path)")
    draft.function(
        "attempt(previous)",
        "failed = previous.result if previous else first",
        r'text = f"{path}:\n```\n{read_file(path)}```\nIt fails:\n{(failed.stdout + failed.stderr)[-600:]}"',
        *([rf'text = {_joined(draft, guides)} + "\n\n" + text'] if guides else []),
        "reply = llm(",
        r'    f"{text}\n\nFix the bug in {path}, for all inputs. Say in one sentence what is wrong. "',
        '    f"Then give all of {path}, corrected, in one code block."',
        ")",
        "write_file(path, code_in(reply))",
        f"return run_command({command})",
    )
    draft.add(
        "try:",
        "    repeat_until(attempt, lambda result: result.exit_code == 0, max_rounds=4, strict=True)",
        "except (CheckNotMet, ModelError) as error:",
        "    write_file(path, original)",
        f'    raise RuntimeError(f"`{{{command}}}` still fails, so {{path}} was put back as it was") from error',
        f'return f"Changed {{path}}, and `{{{command}}}` now passes."',
    )


def _deliver(draft: Draft, path: str) -> None:
    if output := path and draft.output(path):
        draft.add(rf'write_file({output}, result.strip("\n") + "\n")')
    draft.add(f'return f"Wrote {{{output}}}"' if output else "return result")

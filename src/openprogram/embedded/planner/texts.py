"""Write the draft for a plan on whole texts: answer, write, replace, decide, fix, or hand over to an agent."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from openprogram.core import globs
from openprogram.embedded.planner.draft import Draft, part, reader
from openprogram.embedded.planner.sources import NAMED, Source, are_short, is_code, main_sources
from openprogram.embedded.planner.steps import TextStep

_WHOLE_WORDS = r'r"(?:\b|(?!\w))(?:" + "|".join(map(re.escape, changes)) + r")(?:\b|(?<!\w))"  # whole words only'


def write_text_step(step: TextStep, task: str, sources: Sequence[Source]) -> Draft:
    draft = Draft(outputs=[step.output])
    where = " and ".join("the piped input" if source.location == "-" else source.location for source in step.sources)
    named = [source for source in main_sources(sources) if source.mention == NAMED and not source.is_group]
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
        case "ask":
            draft.summary = f"Ask {' and then '.join(map(repr, step.text.splitlines()))} of {where}"
            first, second = (draft.parameter("question", question) for question in step.text.split("\n"))
            text, other = (_joined(draft, [source]) for source in step.sources)
            draft.add(part("look_up", first=first, second=second, text=text, other=other))
        case "answer":
            draft.summary = f"Answer the question from the text of {where}"
            _answer(draft, step, task)
        case "read":
            from openprogram.embedded.planner import reading

            draft.summary = f"Have the model read {where} whole, and answer the question"
            draft.definitions += reading.definitions()
            draft.add(f"result = read_answer({draft.table(step.sources[0])}, {draft.parameter('question', task)})")
        case "if":
            yes, no = step.pairs[0]
            draft.summary = f'Judge "{step.text.rstrip(".")}" for {where}, and give {yes!r} if so, or else {no!r}'
            text = _joined(draft, step.sources)
            condition = draft.parameter("condition", step.text)
            branches = f"lambda: {draft.parameter('if_so', yes)}, lambda: {draft.parameter('if_not', no)}"
            draft.add(f"result = conditional({condition}, {text}, {branches})")
        case "replace":
            draft.summary = f"In {where}, replace {' and '.join(f'{old!r} with {new!r}' for old, new in step.pairs)}"
            _replace(draft, step)
        case "fix":
            draft.summary = f"Have the model correct {where} until `{step.text.strip('`')}` passes"
            _fix(draft, step, [source for source in named if source.paths != step.sources[0].paths])
        case _:
            on_sources = f" on {where}" if where else ""
            draft.summary = f'Have the model follow "{step.text.rstrip(".")}"{on_sources}'
            _write(draft, step)
    if step.kind in ("choose", "ask", "answer", "read", "if") or (step.kind == "write" and not _is_for_each(step)):
        if step.output:
            output = draft.output(step.output)
            draft.add(rf'write_file({output}, result.strip("\n") + "\n")', f'return f"Wrote {{{output}}}"')
        else:
            draft.add("return result")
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
            heading = rf'{draft.location(source)} + ":\n" + ' if len(sources) > 1 else ""
            parts.append(heading + reader(source, draft.location(source)))
    return r' + "\n\n" + '.join(parts)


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
        words = draft.parameter("words", step.text)
        draft.add(part("passages", question=question, words=words, pattern=pattern, count=count))
    draft.add(part("answer", question=question))


def _is_for_each(step: TextStep) -> bool:
    return bool(step.sources) and (step.output == "same" or step.output.endswith("/"))


def _write(draft: Draft, step: TextStep) -> None:
    instruction = draft.parameter("instruction", step.text)
    in_place = step.output == "same"
    prompt = rf'f"{{text}}\n\n{{{instruction}}}"' if step.sources else instruction
    limit = draft.parameter("limit", f"At most {step.limit}") if step.limit else ""
    lines = [part("write_within" if limit else "write", prompt=prompt, limit=limit)]
    written = [path for source in step.sources for path in source.paths] if _is_for_each(step) else [step.output]
    if is_code(written):
        draft.definitions.append(part("code_in"))
        lines.append("result = code_in(result)")
    if _is_for_each(step):
        if in_place:
            draft.warnings.append("The model rewrites the files in place. Check them, and use undo if need be")
        if any(path.endswith(".py") for path in written):
            lines.append(part("compiles"))
        draft.function("examine(path)", "text = read_file(path)", *lines, r'return result.strip("\n") + "\n"')
        draft.add(part("write_each", paths=" + ".join(map(draft.paths, step.sources)), target=_target(draft, step)))
    else:
        if step.sources:
            draft.add(f"text = {_joined(draft, step.sources)}")
        draft.add(*lines)


def _replace(draft: Draft, step: TextStep) -> None:
    pairs = sorted(step.pairs, key=lambda pair: -len(pair[0]))
    changes = ", ".join(f"{draft.parameter('old', old)}: {draft.parameter('new', new)}" for old, new in pairs)
    text = "\n".join(source.text for source in step.sources)
    is_whole = all(_is_whole_word(old, text) for old, _ in pairs)
    search = _WHOLE_WORDS if is_whole else '"|".join(map(re.escape, changes))'
    paths = " + ".join(map(draft.paths, step.sources))
    in_place = step.output == "same"
    target = _target(draft, step)
    is_written = "found" if in_place else "result"
    draft.add(part("replace", changes=changes, search=search, paths=paths, is_written=is_written, target=target))
    draft.add('return {"changed": paths}' if in_place else f'return f"Wrote {{{draft.output(step.output)}}}"')


def _is_whole_word(word: str, text: str) -> bool:
    """Chinese and Japanese have no boundaries between words."""
    return bool(re.search(rf"(?:\b|(?!\w)){re.escape(word)}(?:\b|(?<!\w))", text)) and word[0] < "\u3040"


def _target(draft: Draft, step: TextStep) -> str:
    """An expression for where the new text of the file `path` goes."""
    if step.output == "same":
        draft.permissions.add("write")
        return "path"
    output = draft.output(step.output)
    source = step.sources[0]
    if not step.output.endswith("/"):
        return output
    is_folder = len(step.sources) == 1 and source.is_group and globs.is_plain(source.location)
    if is_folder:
        return f"Path({output}, Path(path).relative_to({draft.location(source)}))"
    return f"Path({output}, path)" if source.is_group else f"Path({output}, Path(path).name)"


def _fix(draft: Draft, step: TextStep, guides: Sequence[Source]) -> None:
    draft.permissions |= {"write", "shell"}
    draft.definitions.append(part("code_in"))
    source = step.sources[0]
    command = draft.parameter("command", step.text.strip("`"))
    suspect = f'route("Which file has the bug?", {draft.paths(source)}, (first.stdout + first.stderr)[-1500:])'
    path = suspect if source.is_group else draft.location(source)
    guide_text = rf'{_joined(draft, guides)} + "\n\n" + ' if guides else ""
    draft.add(part("fix", command=command, path=path, guides=guide_text))

"""From a task to a plan: ask the model, try its plan, and ask again where there is reason for doubt."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from sqlglot.errors import SqlglotError

from openprogram.agentic_programming.asking import ask
from openprogram.core.protocol import Message, ModelRequest
from openprogram.core.text import one_line
from openprogram.embedded.planner import mentions, steps
from openprogram.embedded.planner.checks import Trial, try_out
from openprogram.embedded.planner.columns import with_columns
from openprogram.embedded.planner.examples import examples_for
from openprogram.embedded.planner.kinds import shapes_for
from openprogram.embedded.planner.packages import call_of_package
from openprogram.embedded.planner.previews import beginnings, nearest_words, preview
from openprogram.embedded.planner.queries import write_queries
from openprogram.embedded.planner.sources import NAMED, are_short, find_sources, main_sources
from openprogram.embedded.planner.steps import Compute, Rejected, TextStep
from openprogram.embedded.planner.texts import write_text_step
from openprogram.errors import ModelError
from openprogram.planner.look import look_at
from openprogram.planner.plan import CannotPlan, Plan, PlanRequest

_LONGEST_TASK = 4000
_MAX_TOKENS = 300
_SURE = 0.45
_WITH_TEXT = ("answer", "replace", "fix")  # into any other plan the model would copy the text
_LIKELY = 0.5
_POSSIBLE = 0.05
_LARGER = "Reword or split the task, or choose a larger model with --planner-model"


@dataclass(frozen=True)
class Candidate:
    """`confidence` is the probability of the reply's least likely token."""

    reply: str
    confidence: float
    trial: Trial

    @property
    def faults(self) -> tuple[int, int]:
        return len(self.trial.doubts), len(self.trial.guesses)

    @property
    def needs_second_plan(self) -> bool:
        """Low confidence counts only where two plans can be compared by their results, or files are at stake."""
        step = self.trial.step
        is_exact = isinstance(step, Compute) and (not step.columns or any(q.action == "delete" for q in step.queries))
        return any(self.faults) or (is_exact and self.confidence < _SURE)


def plan(request: PlanRequest) -> Plan:
    """Raises `CannotPlan` with the reason if no plan can run."""
    if len(request.whole_task) > _LONGEST_TASK:
        raise CannotPlan(
            f"The task has {len(request.whole_task):,} characters, and the embedded model plans those of up to "
            f"{_LONGEST_TASK:,}. Put its material in a file and name that, or plan on a larger model (--planner-model)"
        )
    if called := call_of_package(request):
        return called
    planner = _Planner(request)
    trial, warnings = planner.choose()
    step, task = trial.step, request.whole_task
    draft = write_queries(step, trial) if isinstance(step, Compute) else write_text_step(step, task, planner.sources)
    if warnings:
        warnings = [f"The plan may be wrong. {' '.join(warnings)} Read it, or plan again with --planner-model"]
    return Plan(draft.code(), tuple(sorted(draft.permissions)), draft.summary, (*warnings, *draft.warnings), final=True)


class _Planner:
    def __init__(self, request: PlanRequest) -> None:
        task, run = request.whole_task, request.run_info
        files = look_at(run.workspace, task).files
        may_write = "write" in run.grants or bool(run.grants.values("write"))
        folders = {path[: slash.end()] for path in files for slash in re.finditer("/", path)}
        known = {*files, *folders}
        self._task = task
        self._new = mentions.new_paths(task, run.workspace, known)
        self.sources = find_sources(task, files, may_overwrite=may_write and not self._new, piped=bool(run.piped))
        self._request = request
        self._outputs = [reading for readings in self._new for reading in readings]
        if may_write and not self._new and len({source.paths for source in self.sources}) > 1:  # one is left to read
            self._outputs = [path for path in sorted(known) if mentions.is_in(path, task)]
        self._must_save = may_write and bool(self._new)
        self._rejections: list[str] = []
        self._reply = self._form = ""

    def choose(self) -> tuple[Trial, list[str]]:
        """The best plan, and the doubts that remain about it."""
        grants = self._request.run_info.grants
        shapes = shapes_for(self._task, self.sources, may_run="shell" in grants or bool(grants.values("mcp")))
        shapes = [(shape, chance) for shape, chance in shapes[:2] if chance > _POSSIBLE]
        for shape, chance in shapes + [("answer", 0.0)] * (shapes[0][0] in ("choose", "if")):
            if found := self._plan_as(shape):
                is_guess = chance < _LIKELY and shape not in ("answer", "choose")  # these put the task itself
                return found[0], found[1] + ["The model is not sure what kind of task this is."] * is_guess
        raise CannotPlan(f"The embedded model cannot plan this task. {self._rejections[0].rstrip('.')}. {_LARGER}")

    def _plan_as(self, shape: str) -> tuple[Trial, list[str]] | None:
        task, request, main = self._task, self._request, main_sources(self.sources)
        if shape == "agent" or (shape == "answer" and not self._new and are_short(main)):
            return Trial(TextStep(shape, tuple(main)), main), []
        self._form = steps.grammar(shape, task, self.sources, self._outputs, request.run_info.grants, self._must_save)
        shown = beginnings(
            self.sources if shape in ("fix", "replace") else main, look=request.look and shape in _WITH_TEXT
        )
        self._tables: list[str] = []
        if shape == "query":
            shown = preview(self.sources, task, look=request.look)
            self._tables = [steps.real_tables(self.sources)]
        question = Message("user", f"{shown}\nTask: {task}")
        (opening, attempts), candidates = examples_for(shape, task, self.sources), list[Candidate]()
        for nearest in attempts:
            if candidate := self._attempt([*opening, *nearest, question], len(opening)):
                candidates.append(candidate)
                if not candidate.needs_second_plan:
                    break
        if not candidates:
            return None
        best, *others = sorted(candidates, key=lambda candidate: (candidate.faults, -candidate.confidence))
        rivals = [
            each.reply for each in others if each.faults == best.faults and not each.trial.agrees_with(best.trial)
        ]
        return best.trial, best.trial.doubts + [f"A second plan disagrees: {one_line(text, 300)}." for text in rivals]

    def _attempt(self, messages: list[Message], fixed: int) -> Candidate | None:
        """One plan, which the model may correct once."""
        try:
            candidate = self._ask(messages, fixed)
        except Rejected as rejection:
            complaint = Message("user", f"{rejection}\nCorrect the plan for: {self._task}")
            with suppress(Rejected):
                if rejection.constraint:
                    return self._ask(messages, fixed, rejection.constraint)
                return self._ask([*messages, Message("assistant", self._reply), complaint], fixed)
            return None
        if constraints := sorted(candidate.trial.constraints):  # told of such a mistake, the model only makes it again
            with suppress(Rejected):
                return min(self._ask(messages, fixed, *constraints), candidate, key=lambda each: each.faults)
        return candidate

    def _ask(self, messages: Sequence[Message], fixed: int, *constraints: str) -> Candidate:
        grammar = f"%llguidance {{}}\nstart: PLAN\nPLAN: {' & '.join([f'/{self._form}/', *self._tables, *constraints])}"
        request = ModelRequest(
            tuple(messages), role="planner", grammar=grammar, max_tokens=_MAX_TOKENS, fixed_messages=fixed
        )
        self._reply = ""
        try:
            reply = ask(request).reply
            self._reply = reply.text
            if not re.fullmatch(self._form, reply.text):
                raise Rejected(f"The reply is not a plan: {reply.text[:200]!r}")
            return Candidate(reply.text, (reply.probabilities or {}).get(reply.text, 1.0), self._try(reply.text))
        except (Rejected, ModelError, SqlglotError) as error:
            self._rejections.append("The query has a syntax error." if isinstance(error, SqlglotError) else str(error))
            raise Rejected(self._rejections[-1], getattr(error, "constraint", "")) from None

    def _try(self, reply: str) -> Trial:
        if reply.startswith("write ") and self._must_save and "\nsave " not in reply:
            reply = f"{reply.rstrip()}\nsave {self._outputs[0]}"
        step = steps.parse(reply, self._task, self.sources)
        if isinstance(step, TextStep) and step.kind == "answer" and self._request.look:
            step = replace(step, text=f"{step.text} {nearest_words(self._task, step.sources)}".strip())
        if isinstance(step, Compute):
            step = with_columns(step, self._task, self.sources)
        outputs = [query.output for query in step.queries] if isinstance(step, Compute) else [step.output]
        trial = try_out(step, self._task, self.sources, outputs)
        for readings in self._new:
            if not any(reading in reply for reading in readings):
                missing = f"The task names {readings[0]}, which is not in the workspace and is not written."
                if not any(source.mention == NAMED for source in trial.used):  # it may be the input, misspelt
                    raise Rejected(missing)
                trial.doubts.append(missing)
        return trial

"""Runs generated programs on the real Runtime, and judges each answer by what the world saw, not by the journal."""

import linecache
import threading
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass

from openprogram import Runtime, llm, parallel, tool
from openprogram.core.protocol import ModelInfo, Reply
from openprogram.errors import JournalError, Stop
from openprogram.journal.sqlite import SQLite
from openprogram.tools import read_file, write_file
from openprogram.tools.workspace import Workspace

TOOLS = """
@tool(effect="read")
def look(name):
    return world.get().do(f"look {{name}} v{version}")

@tool
def change(name):
    return world.get().do(f"change {{name}}")

@tool(effect="once", key=lambda name: name)
def pay(name):
    return world.get().do(f"pay {{name}}")

@tool(effect="read")
def fail(name):
    raise Trouble(world.get().do(f"fail {{name}}"))

@tool(effect="read")
def group(steps):
    return [world.get().do(f"group {{steps}} v{version}"), *inside.get()()]

def attempt(body, **options):
    with Runtime(**options):
        body()
"""

WRITES = ("change", "pay")
inside = ContextVar("inside")
world = ContextVar("world")  # a tool is known by what it closes over, but not by what a ContextVar holds


class Trouble(Exception):
    pass


class Killed(Stop):
    pass


class Violation(BaseException):
    """Not an Exception, so that no tool records it as its failure."""


def require(condition, message):
    if not condition:
        raise Violation(message)


def request_of(token):
    return token.rpartition("#")[0]


def serial_of(token):
    return int(token.rpartition("#")[2])


def leaves(steps, place=(), *, enter_groups):
    for index, (kind, detail) in enumerate(steps):
        if kind == "parallel":
            for branch, inner in enumerate(detail):
                yield from leaves(inner, (*place, index, branch), enter_groups=enter_groups)
        elif kind == "group" and enter_groups:
            yield from leaves(detail, (*place, index), enter_groups=True)
        elif kind != "thread":
            yield (*place, index), kind, detail


@dataclass(frozen=True)
class Past:
    """The serial numbers of the newest writes before a step: of any kind but files, and to each file."""

    anything: int = 0
    files: frozenset = frozenset()

    def after(self, other):
        return Past(max(self.anything, other.anything), self.files | other.files)

    def newest(self, path=None):
        return max([self.anything, *(serial for name, serial in self.files if path in (None, name))])


class World:
    """Gives every live execution a token of its own. Once the fuse has burnt, nothing more happens or is stored."""

    info = ModelInfo("world", 100_000)

    def __init__(self, run_id, patch):
        self.run_id, self.log, self.fuse = run_id, [], None
        self.answers, self.acknowledged, self.banned, self.most = {}, set(), set(), Counter()
        self.program = self.completed = None
        world.set(self)
        store, replace = SQLite.write, Workspace.replace

        def write(database, *args, **kwargs):
            if self.fuse is not None and self.fuse <= 0:
                raise JournalError("killed")
            store(database, *args, **kwargs)

        patch.setattr(SQLite, "write", write)
        patch.setattr(Workspace, "read", lambda _, name, *more: self.do(f"read {name}"))
        patch.setattr(
            Workspace, "replace", lambda w, name, data, **_: self.do(f"write {name}", lambda: replace(w, name, data))
        )

    def burn(self):
        if self.fuse is not None:
            self.fuse -= 1
            if self.fuse <= 0:
                raise Killed

    def do(self, request, effect=lambda: None):
        self.burn()
        effect()
        self.log.append(token := f"{request}#{len(self.log) + 1}")
        self.burn()
        return token

    def complete(self, request, control):
        return Reply(self.do(f"llm {request.messages[-1].text}"), cost=0.0)

    def check(self):
        pass

    close = is_priced = check

    def attempt(self, steps, version, *, fuse=None, backwards=False, keep=None):
        """Run or resume. `keep` is `--from`, after an attempt that completed."""
        options = {"uncertain": "skip"}
        if keep is not None and self.completed:
            places = [place for place, *_ in leaves(self.program[0], enter_groups=False)]
            options["from_call"] = keep = keep % (len(places) + 1)
            kept = {token for place in places[:keep] for token in self.answers.get(place, ())}
            self.banned |= {token for token in self.log if token not in kept and not token.startswith("pay")}
            self.answers = {}
        if self.program != (steps, version):
            self.answers = {}
        self.program, self.backwards, self.began = (steps, version), backwards, len(self.log)
        self.given, self.completed = set(), False
        self.most |= Counter(f"{kind} {detail}" for _, kind, detail in leaves(steps, enter_groups=True))
        source = f"{TOOLS.format(version=version)}\n# {steps}\n"
        linecache.cache["<program>"] = (len(source), None, source.splitlines(keepends=True), "<program>")
        self.tools = {"tool": tool, "Runtime": Runtime, "world": world, "Trouble": Trouble, "inside": inside}
        exec(compile(source, "<program>", "exec"), self.tools)

        def body():
            self.fuse = fuse
            self.steps(steps, (), Past())

        self.fatal = []
        try:
            self.tools["attempt"](body, model=self, run_id=self.run_id, allow=["write"], **options)
            self.completed = True
        except Trouble:
            self.banned |= set(self.fatal)
            self.answers = {place: tokens for place, tokens in self.answers.items() if not set(tokens) & self.banned}
        except Stop:
            require(self.fuse is not None and self.fuse <= 0, "the run stopped, though nothing killed it")
        finally:
            self.fuse = None
        for request, count in Counter(map(request_of, self.log)).items():
            require(not request.startswith("pay") or count == 1, f"{request} ran twice")

    def steps(self, steps, place, past):
        tokens = []
        for index, (kind, detail) in enumerate(steps):
            more, past = getattr(self, f"step_{kind}", self.step_call)(kind, detail, (*place, index), past)
            tokens += more
        return tokens, past

    def step_parallel(self, kind, branches, place, past):
        """The branches take turns, in an order that can differ between attempts."""
        order = sorted(range(len(branches)), reverse=self.backwards)
        turns = [threading.Event() for _ in range(len(order) + 1)]
        turns[0].set()
        started = threading.Barrier(len(order))

        def branch(index):
            started.wait()
            turns[order.index(index)].wait()
            try:
                return self.steps(branches[index], (*place, index), past)
            finally:
                turns[order.index(index) + 1].set()

        results = parallel([lambda index=index: branch(index) for index in range(len(branches))])
        for _, other in results:
            past = past.after(other)
        return [token for tokens, _ in results for token in tokens], past

    def step_thread(self, kind, name, place, past):
        def stray():
            try:
                self.tools["change"](name)
            except (RuntimeError, Stop):
                refused.append(True)

        refused = []
        thread = threading.Thread(target=stray)
        thread.start()
        thread.join()
        require(refused, "a stray thread wrote")
        return [], past

    def step_write(self, kind, name, place, past):
        before = len(self.log)
        write_file(name, "text")
        writes = [serial_of(token) for token in self.log if request_of(token) == f"write {name}"]
        serial = writes[-1] if len(self.log) > before else min(writes, default=0)
        return [], past.after(Past(files=frozenset([(name, serial)])))

    def step_group(self, kind, steps, place, past):
        ran = []

        def live():
            ran.append(self.steps(steps, place, past))
            return ran[0][0]

        inside.set(live)
        version = self.program[1]
        first, *tokens = self.tools["group"](str(steps))
        self.judge(first, f"group {steps} v{version}", place, past.newest(), tokens)
        if ran:
            return [first, *tokens], ran[0][1]
        for token in tokens:
            self.require_new(token)
            self.given.add(token)
        newest = max((serial_of(token) for token in tokens if token.startswith(WRITES)), default=0)
        return [first, *tokens], past.after(Past(newest))

    def step_call(self, kind, name, place, past):
        verb = "fail" if kind == "crash" else kind
        try:
            token = {"llm": llm, "read": read_file, **self.tools}[verb](name)
        except Trouble as trouble:
            token = trouble.args[0]
            self.judge(token, f"fail {name}", place, past.newest())
            if kind == "crash":
                self.fatal.append(token)
                raise
            return [token], past
        if token is None:  # cut short, and skipped
            return [], past
        request = f"{verb} {name}" + (f" v{self.program[1]}" if kind == "look" else "")
        horizon = 0 if kind in ("llm", "pay") else past.newest(name if kind == "read" else None)
        self.judge(token, request, place, horizon)
        return [token], past.after(Past(serial_of(token))) if kind in WRITES else past

    def judge(self, token, request, place, horizon, inner=()):
        require(request_of(token) == request, f"{request} got the answer to {token}")
        self.require_new(token)
        require(token not in self.banned, f"{token} was discarded, but came back")
        require(serial_of(token) > horizon, f"{token} is older than write {horizon} before it")
        self.given.add(token)
        earlier = self.answers.get(place)
        if earlier and not self.payments_may_swap() and serial_of(earlier[0]) > horizon:
            require(token == earlier[0], f"{earlier[0]} had finished, but an unedited resume gave {token}")
        if request.startswith("llm") and serial_of(token) > self.began:
            spare = [old for old in self.acknowledged if request_of(old) == request and old not in self.banned]
            require(len(spare) < self.most[request], f"{request} was paid for again")
        self.acknowledged.add(token)
        self.answers[place] = [token, *inner]

    def require_new(self, token):
        """Payments with one key share their answer."""
        require(token.startswith("pay") or token not in self.given, f"{token} answered twice in one attempt")

    def payments_may_swap(self):
        """Identical `once` calls match across branches, so which of them gets which record depends on timing."""
        return any(count > 1 for request, count in self.most.items() if request.startswith("pay"))

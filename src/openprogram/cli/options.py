"""The flags that commands share."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from cyclopts import Parameter

Json = Annotated[bool, Parameter(name="--json", help="Print one JSON value on stdout.")]
RunId = Annotated[str | None, Parameter(name="--id", help="The run's id. A known one is resumed.")]
Reuse = Annotated[str | None, Parameter(help="Start with that run's replies, corrections and `once` calls.")]
Shared = Annotated[
    bool, Parameter(name="--cluster", help="Insist on the shared journal. OPENPROGRAM_DATABASE_URL alone selects it.")
]
InCluster = Annotated[bool, Parameter(name="--cluster", help="Hand the run to any cluster-worker, and follow it.")]
Detach = Annotated[bool, Parameter(help="With --cluster: print the run's id, and do not follow it.")]
Revisions = Annotated[int | None, Parameter(help="How often the Planner may revise its draft. By default 3.")]
Texts = Annotated[list[str] | None, Parameter(json_list=False, allow_leading_hyphen=True)]
Stdin = Annotated[bool, Parameter(help='Read the standard input to its end. The run knows it as the file "-".')]
_Repeated = Parameter(json_list=False)


@Parameter(name="*")
@dataclass(kw_only=True)
class RunFlags:
    workspace: Annotated[str | None, Parameter(help="The folder to work in. By default the current one.")] = None
    allow: Annotated[
        list[str] | None,
        _Repeated,
        Parameter(
            help="A permission: write, write=PATH, read=PATH, shell, http, http=HOST, sockets, dep=NAME, mcp=NAME."
        ),
    ] = None
    env: Annotated[list[str] | None, _Repeated, Parameter(help="An environment variable to pass in, by name.")] = None
    model: Annotated[
        str | None,
        Parameter(help="local, local:FILE.gguf, local:OWNER/REPO/FILE.gguf, PROVIDER:NAME, or a table in config.toml."),
    ] = None
    planner_model: Annotated[str | None, Parameter(help="The model that writes drafts, if not --model.")] = None
    judge_model: Annotated[str | None, Parameter(help="The model that gives verdicts, if not --model.")] = None
    second_judge: Annotated[str | None, Parameter(help="The model that decides the verdicts that were close.")] = None
    concurrency: Annotated[int | None, Parameter(help="Model requests in flight at once. By default 16.")] = None
    sample: Annotated[
        int | None, Parameter(help="Try this many items of a for_each, then pause with an estimate for the rest.")
    ] = None
    strict: Annotated[bool | None, Parameter(help="Fail when a check runs out of tries.")] = None
    no_sandbox: Annotated[bool | None, Parameter(help="Run unconfined, with all your own rights.")] = None
    max_calls: Annotated[int | None, Parameter(help="Model requests since the latest rerun. By default 1,000.")] = None
    max_tokens: Annotated[int | None, Parameter(help="Tokens since the latest rerun.")] = None
    max_cost: Annotated[float | None, Parameter(help="US dollars since the latest rerun.")] = None
    timeout: Annotated[float | None, Parameter(help="Seconds for each attempt.")] = None

    def given(self) -> dict[str, Any]:
        return asdict(self)

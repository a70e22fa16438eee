"""A batch with each provider fault in a twentieth of its items: are only the bad ones missing, at the right cost?

python benchmarks/faults.py [--items 2000] [--model openai:mock]

The mock plays OpenRouter, serves one request at a time, and keeps its own bill. The exit code is 1 if anything is off.
"""

import argparse
import json
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.provider import KEY, Error, MockProvider, Raw

MODELS = ["openrouter:openai/gpt-6-luna", "openai:mock"]  # through Pydantic AI, and through our own client
BAD = {
    "flagged": "ModelError",
    "malformed": "ModelError",
    "refused": "ModelError",
    "overflow": "ContextOverflow",
    "many_pictures": "ModelError",
}
KINDS = [*BAD, "stray_400", "slow", "large_picture", "verdict", "doubt", *["plain"] * 10]
IN_A_ROW = 5  # so that slow replies queue up for longer than the stall timeout
PICTURE_BYTES = 5_000_000
MOST_PICTURES = 8
DRAFT = """
from pydantic import BaseModel

PICTURES = {{"large_picture": ["large.png"], "many_pictures": ["small.png"] * 9}}

class Row(BaseModel):
    number: int

def work(number):
    kind = {kinds}[number // {in_a_row} % 20]
    text = f"Item {{number}} is {{kind}}."
    if kind in ("verdict", "doubt"):
        return conditional("It is fine", text, lambda: number, lambda: -1)
    try:
        return llm(text, output=Row, images=PICTURES.get(kind, ())).number
    except Exception as error:
        ERRORS[number] = type(error).__name__
        raise

ERRORS = {{}}

def workflow():
    return for_each(range({items}), work, keep_going=True), sorted(ERRORS.items())
"""


def kind_of(number):
    return KINDS[number // IN_A_ROW % len(KINDS)]


class Service:
    def __init__(self, slow_seconds):
        self.cost = 0.0
        self.tokens = 0
        self.tries = Counter()
        self.complaints = Counter()
        self._slow_seconds = slow_seconds
        self._queue = ThreadPoolExecutor(1)

    def __call__(self, request):
        return self._queue.submit(self._answer, request).result()

    def _answer(self, request):
        number = int(re.search(r"Item (\d+)", request.transcript)[1])
        kind = kind_of(number)
        self.tries[number] += 1
        if refusal := self._refusal(request, kind, self.tries[number]):
            return refusal
        if "response_format" not in request:
            self.complaints["a request had no schema"] += 1
        if kind in ("verdict", "doubt"):
            return self._verdict(request, number, kind)
        if kind == "slow":
            time.sleep(self._slow_seconds)
        if kind == "malformed":
            return self._reply(number, "", "error", "MALFORMED_FUNCTION_CALL")
        if kind == "refused":
            return self._reply(number, "I will", "content_filter", "refusal")
        return self._reply(number, json.dumps({"number": number}))

    def _refusal(self, request, kind, tries):
        content = request["messages"][-1]["content"]
        pictures = [part["image_url"]["url"] for part in content if isinstance(part, dict) and "image_url" in part]
        if kind == "flagged":
            error = {"code": 403, "message": "Not allowed", "metadata": {"reasons": ["harassment"]}}
            return Raw(body={"error": error}, status=403)
        if kind == "overflow":
            return Error(400, "Eingabe hat 140213 Tokens, erlaubt sind 131072")
        if kind == "stray_400" and tries == 1:
            return Error(400, "Something went wrong")
        if len(pictures) > MOST_PICTURES:
            return Error(400, f"At most {MOST_PICTURES} images may be provided in one request")
        if any(len(picture) > PICTURE_BYTES for picture in pictures):
            return Error(400, "image exceeds 5 MB maximum")
        return None

    def _verdict(self, request, number, kind):
        if not (request.get("max_tokens") or request.get("max_completion_tokens")):
            self.complaints["a verdict had no output limit"] += 1
        is_unsure = kind == "doubt" and request["model"] != "second"
        verdict = {"verdict": "NO" if is_unsure else "YES", "reason": "So it is.", "formula": ""}
        if "confidence" in json.dumps(request.get("response_format")):
            verdict["confidence"] = 0.55 if is_unsure else 0.95
        return self._reply(number, json.dumps(verdict))

    def _reply(self, number, text, reason="stop", native_reason="stop"):
        usage = {"prompt_tokens": 101 + number % 97, "completion_tokens": 7, "cost": (1 + number % 13) / 10_000}
        usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
        self.cost += usage["cost"]
        self.tokens += usage["total_tokens"]
        head = {"id": "gen-1", "object": "chat.completion.chunk", "created": 1, "model": "m", "provider": "p"}
        delta = {"role": "assistant", "content": text}
        choice = {"index": 0, "delta": delta, "finish_reason": reason, "native_finish_reason": native_reason}
        return Raw([{**head, "choices": [choice]}, {**head, "choices": [], "usage": usage}, "[DONE]"])


def run_batch(folder, options, service):
    from openprogram import run

    Image.frombytes("RGB", (1400, 1000), random.Random(0).randbytes(4_200_000)).save(folder / "large.png")
    Image.new("RGB", (8, 8)).save(folder / "small.png")
    draft = folder / "draft.py"
    draft.write_text(DRAFT.format(kinds=KINDS, in_a_row=IN_A_ROW, items=options.items))
    with MockProvider(service) as mock, tempfile.TemporaryDirectory() as home:
        os.environ.update(mock.env, OPENPROGRAM_HOME=home, OPENPROGRAM_STALL_TIMEOUT=str(options.stall))
        os.environ.update(OPENROUTER_BASE_URL=f"{mock.url}/v1", OPENROUTER_API_KEY=KEY)
        second = "openai:second"
        return run(str(draft), model=options.model, second_judge=second, workspace=folder, max_calls=10 * options.items)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=2000)
    parser.add_argument("--model", default=MODELS[0], choices=MODELS)
    parser.add_argument("--stall", type=float, default=2, help="the stall timeout, in seconds")
    parser.add_argument("--slow", type=float, default=0.6, help="the seconds that a slow reply takes")
    options = parser.parse_args()
    service = Service(options.slow)
    with tempfile.TemporaryDirectory() as folder:
        done = run_batch(Path(folder), options, service)
    if done.status != "incomplete":
        sys.exit(f"The run is {done.status}: {done.error}")
    results, errors = done.result
    numbers = range(options.items)
    bad = {number: BAD[kind_of(number)] for number in numbers if kind_of(number) in BAD}
    sent_once = [number for number in numbers if kind_of(number) in ("flagged", "malformed", "refused", "slow")]
    checks = {
        "exactly the bad items are missing": results == [None if number in bad else number for number in numbers],
        "each has the right error": dict(errors) == bad,
        "the cost is the mock's": abs(done.usage.cost - service.cost) < 1e-9,
        "the tokens are the mock's": done.usage.input_tokens + done.usage.output_tokens == service.tokens,
        "no flagged, malformed, refused or slow item is sent twice": all(service.tries[n] == 1 for n in sent_once),
        "every request has its schema, and every verdict a limit": not service.complaints,
    }
    requests = service.tries.total()
    print(f"{options.items:,} items, {len(bad):,} bad, {results.count(None):,} missing, {requests:,} requests")
    print(f"${done.usage.cost:.4f} counted, ${service.cost:.4f} billed")
    for name, holds in checks.items():
        print(f"{'yes' if holds else 'NO ':3} {name}")
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()

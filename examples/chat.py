"""A support chat with streaming, memory and an approved refund. In this folder: uvicorn chat:app

Each turn is a run of its own. Nothing lives only in memory, so the server may be killed between any two requests.
"""

import asyncio
import json
import os
import uuid
from collections import defaultdict
from pathlib import Path
from typing import Annotated

import fastapi
from fastapi.responses import StreamingResponse

from openprogram import Runtime, aio, tool
from openprogram.errors import InputNeeded, OpenProgramError, Stop

FOLDER = Path(os.environ.get("CHAT_FOLDER", "chats"))
FOLDER.mkdir(exist_ok=True)
User = Annotated[str, fastapi.Path(pattern=r"^\w{1,40}$")]  # a real server takes this from the login
app, locks = fastapi.FastAPI(), defaultdict(asyncio.Lock)


@tool(effect="once", approve=True)
def refund(order: str) -> str:
    """Refund an order in full."""
    with open(FOLDER / "refunds.log", "a") as log:
        log.write(json.dumps(order) + "\n")
    return f"Order {order} was refunded."


def save(file: Path, chat: dict) -> None:
    file.with_suffix(".new").write_text(json.dumps(chat))
    file.with_suffix(".new").replace(file)


async def take_turn(user: str, request: dict, send):
    file = FOLDER / f"{user}.json"
    async with locks[user]:
        chat = json.loads(await asyncio.to_thread(file.read_text)) if file.exists() else {"history": [], "turn": None}
        if "text" in request:
            chat |= {"turn": uuid.uuid4().hex, "text": request["text"]}
            await asyncio.to_thread(save, file, chat)
        elif not chat["turn"] or request.get("turn") != chat["turn"]:  # such as an answer that is delivered twice
            return send({"error": "That turn is not waiting for an answer"})
        try:
            async with Runtime(run_id=chat["turn"], answers=request.get("answers"), max_calls=5) as run:
                await aio.agent(
                    chat["text"], [refund], system="You answer a shop's customers.", history=chat["history"],
                    on_text=lambda text: send({"text": text}), on_reset=lambda: send({"reset": True}),
                )  # fmt: skip
        except InputNeeded:
            return send({"turn": run.id, "pending": run.pending})
        except (Stop, OpenProgramError) as error:  # `except Exception` would miss a Stop
            return send({"turn": chat["turn"], "error": str(error)})
        await asyncio.to_thread(save, file, chat | {"turn": None})
        return send({"done": True})


@app.post("/chats/{user}")
async def post(user: User, request: dict) -> StreamingResponse:
    """Takes {"text": ...}, or {"turn": ..., "answers": {id: "yes"}}. Gives one JSON object on each line."""
    events = asyncio.Queue()
    turn = asyncio.create_task(take_turn(user, request, events.put_nowait))
    turn.add_done_callback(lambda _: events.put_nowait(None))

    async def lines():
        while event := await events.get():
            yield json.dumps(event) + "\n"
        await turn

    return StreamingResponse(lines(), media_type="application/x-ndjson")

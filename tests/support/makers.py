"""A loopback server for the APIs that are reached through SDKs, written from the makers' documents.

It reads no request. Each reply is taken from `replies`: a `Said`, or an HTTP error as `(status, body)`.
"""

import json
import re
import struct
import threading
import zlib
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.provider import Request

from openprogram.models.endpoints import SERVICES

NAMES = {family: service.example for family, service in SERVICES.items() if family != "ollama"}
NAMES |= {"azure": "gpt-6-luna", "bedrock": "us.anthropic.claude-sonnet-5-5"}
SIGNATURE = "c2lnbmVk"
INPUT_TOKENS, OUTPUT_TOKENS = 70, 905  # 900 of the output are reasoning


@dataclass(frozen=True)
class Said:
    """Signed reasoning, and then the text, or else a call of `ping`. A reply that is not `whole` lacks its end.

    A `reason` is sent in place of the usual finish reason.
    """

    text: str = ""
    whole: bool = True
    reason: str = ""


class Makers(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, replies):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replies, self.requests = list(replies), []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(Request(body, self.path, self.headers))
        reply = self.server.replies.pop(0)
        if isinstance(reply, tuple):
            self._send(reply[0], "application/json", (r if isinstance(r := reply[1], str) else json.dumps(r)).encode())
            return
        protocol = next(protocol for path, protocol in _PROTOCOLS.items() if path in self.path)
        begun, ended = protocol(reply.text)
        if reply.reason:
            ended = json.loads(re.sub('"(end_turn|STOP|stop)"', f'"{reply.reason}"', json.dumps(ended)))
        events = begun + ended if reply.whole else begun
        if protocol is _converse:
            self._send(200, "application/vnd.amazon.eventstream", b"".join(_aws_event(*event) for event in events))
        else:
            self._send(200, "text/event-stream", "".join(map(_server_sent, events)).encode())

    def _send(self, status, content_type, data):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


def _server_sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n"


def _aws_event(kind, payload):
    fields = {":event-type": kind, ":message-type": "event", ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    body = json.dumps(payload).encode()
    message = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message += struct.pack(">I", zlib.crc32(message)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


def _responses(text):
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "output": []}
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}
    if text:
        item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "in_progress", "content": []}
        delta = {"type": "response.output_text.delta", "content_index": 0, "delta": text}
    else:
        item = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "ping", "arguments": ""}
        delta = {"type": "response.function_call_arguments.delta", "delta": '{"n": 1}'}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": 975}
    return [
        {"type": "response.created", "response": {**head, "status": "in_progress"}},
        {"type": "response.output_item.added", "output_index": 0, "item": thought},
        {"type": "response.output_item.done", "output_index": 0, "item": thought},
        {"type": "response.output_item.added", "output_index": 1, "item": item},
        {**delta, "output_index": 1, "item_id": item["id"]},
    ], [{"type": "response.completed", "response": {**head, "status": "completed", "usage": usage}}]


def _messages(text):
    start = {"id": "msg_1", "model": "m", "content": [], "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1}}
    call = {"type": "tool_use", "id": "toolu_1", "name": "ping", "input": {"n": 1}}
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": SIGNATURE},
        {"type": "text", "text": text} if text else call,
    ]
    end = {"delta": {"stop_reason": "end_turn" if text else "tool_use"}, "usage": {"output_tokens": OUTPUT_TOKENS}}
    return [
        {"type": "message_start", "message": start},
        *({"type": "content_block_start", "index": n, "content_block": block} for n, block in enumerate(blocks)),
    ], [{"type": "message_delta", **end}, {"type": "message_stop"}]


def _gemini(text):
    part = {"text": text} if text else {"functionCall": {"name": "ping", "args": {"n": 1}}}
    usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": 5, "thoughtsTokenCount": 900}
    begun = {"content": {"role": "model", "parts": [{**part, "thoughtSignature": SIGNATURE}]}}
    ended = {"content": {"role": "model", "parts": [{"text": ""}]}, "finishReason": "STOP"}
    return [{"candidates": [begun], "modelVersion": "m"}], [{"candidates": [ended], "usageMetadata": usage}]


def _converse(text):
    def delta(index, **fields):
        return "contentBlockDelta", {"contentBlockIndex": index, "delta": fields}

    call = ("contentBlockStart", {"contentBlockIndex": 1, "start": {"toolUse": {"toolUseId": "t1", "name": "ping"}}})
    usage = {"inputTokens": INPUT_TOKENS, "outputTokens": OUTPUT_TOKENS, "totalTokens": 975}
    return [
        ("messageStart", {"role": "assistant"}),
        delta(0, reasoningContent={"text": "Hm."}),
        delta(0, reasoningContent={"signature": SIGNATURE}),
        *([delta(1, text=text)] if text else [call, delta(1, toolUse={"input": '{"n": 1}'})]),
    ], [("messageStop", {"stopReason": "end_turn" if text else "tool_use"}), ("metadata", {"usage": usage})]


def _chat(text):
    def chunk(finish=None, usage=None, **delta):
        choice = {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": finish}
        head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "provider": "p"}
        return {**head, "choices": [choice], "usage": usage, "x_groq": {"usage": usage}}

    call = {"index": 0, "id": "call12345", "type": "function", "function": {"name": "ping", "arguments": '{"n": 1}'}}
    details = [{"type": "reasoning.encrypted", "data": SIGNATURE, "id": "r1", "format": "google-gemini-v1", "index": 0}]
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": 975}
    return [
        chunk(reasoning_content=SIGNATURE, reasoning_details=details),
        chunk(content=text) if text else chunk(tool_calls=[call]),
    ], [chunk("stop" if text else "tool_calls", usage), "[DONE]"]


_PROTOCOLS = {
    "/responses": _responses,
    "/v1/messages": _messages,
    ":streamGenerateContent": _gemini,
    "/converse-stream": _converse,
    "/chat/completions": _chat,
}

"""Stream chat to many clients on this machine: python examples/chat_service.py MODEL_FOLDER

    POST /chat   {"messages": [{"role": "user", "content": "Hi"}]} gives server-sent events: pieces
                 of text as JSON strings, and then the event `done` or `error`.
    GET  /stats  gives the batcher's counters, where each step of a conversation is a request.

The folder is as for chat.py. This needs `fastapi`, `uvicorn` and `tokenizers`.
"""

import argparse
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Literal

import uvicorn
from chat import SYSTEM, Reply, Settings, Template
from fastapi import FastAPI
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import BaseModel, Field

import ort_cffi as ort


class Message(BaseModel):
    role: Literal["user", "assistant"]
    content: str = Field(max_length=10_000)


class Query(BaseModel):
    messages: list[Message] = Field(min_length=1, max_length=100)
    temperature: float = Field(default=Settings.temperature, ge=0, le=10)
    max_tokens: int = Field(default=Settings.max_tokens, ge=1, le=4096)
    stop: list[Annotated[str, Field(min_length=1)]] = Field(default=[], max_length=4)
    seed: int | None = Field(default=None, ge=0)


def create_app(batcher: ort.Batcher, template: Template) -> FastAPI:
    app = FastAPI()

    @app.post("/chat", response_class=EventSourceResponse)
    async def chat(query: Query) -> AsyncIterator[ServerSentEvent]:
        prompt = template.turn("system", SYSTEM)
        for message in query.messages:
            prompt += template.turn(message.role, message.content)
        reply = Reply(template, prompt, Settings(**query.model_dump(exclude={"messages"})))
        try:
            # A client that hangs up cancels this task, and closing the stream frees its cache.
            with batcher.stream() as stream:
                while reply.unread:
                    (logits,) = await stream.run_async({"input_ids": [reply.unread]})
                    yield ServerSentEvent(data=reply.add(logits))
        except ort.OrtError as error:  # Such as a conversation that is too long for the model.
            yield ServerSentEvent(event="error", data=str(error))
        else:
            yield ServerSentEvent(event="done", data={"tokens": reply.tokens})

    @app.get("/stats")
    async def stats() -> ort.BatcherStats:
        return batcher.stats

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description="Stream chat to many clients on this machine.")
    parser.add_argument("model_folder", type=Path)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--max-clients", type=int, default=64, help="further ones get a 503")
    arguments = parser.parse_args()

    session = ort.Session(arguments.model_folder / "model.onnx", last_position=True)
    with ort.Batcher(session) as batcher:
        app = create_app(batcher, Template(arguments.model_folder))
        # The limit counts the connection that it refuses.
        limit = arguments.max_clients + 1
        uvicorn.run(app, port=arguments.port, limit_concurrency=limit, access_log=False)


if __name__ == "__main__":
    main()

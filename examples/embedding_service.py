"""Serve embeddings on this machine: python examples/embedding_service.py MODEL_FOLDER

    POST /embed   {"text": "...", "timeout": 0.5} gives 200, 503 on overload, or 504 when too late.
    GET  /stats   gives the counters of the model in use.
    POST /reload  loads the folder again, and swaps the model in without failing a request.

The folder is as for embed_file.py. This needs `fastapi`, `uvicorn` and `tokenizers`.
"""

import argparse
import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import uvicorn
from embed_file import Embedder, embedding
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, Field

import ort_cffi as ort


class Query(BaseModel):
    text: str = Field(max_length=10_000)
    timeout: float = Field(default=5, gt=0, le=60)


def create_app(folder: Path, max_pending: int) -> FastAPI:
    embedder = Embedder(folder, max_pending)
    reloading = asyncio.Lock()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await asyncio.to_thread(embedder.batcher.close)

    app = FastAPI(lifespan=lifespan)

    @app.post("/embed")
    async def embed(query: Query) -> list[float]:
        # Nothing is awaited before the request is accepted, so a swap cannot come in between.
        try:
            feed = embedder.feed(query.text)
            outputs = await embedder.batcher.run_async(feed, timeout=query.timeout)
        except ort.Overloaded as error:
            raise HTTPException(503, str(error), {"Retry-After": "1"}) from error
        except ort.RunTimeout as error:
            raise HTTPException(504, str(error)) from error
        return list(embedding(outputs).tolist())

    @app.get("/stats")
    async def stats() -> ort.BatcherStats:
        return embedder.batcher.stats

    @app.post("/reload")
    async def reload() -> ort.BatcherStats:
        """Give the last counters of the old model, which stays if the new one does not load."""
        nonlocal embedder
        async with reloading:
            try:
                new = await asyncio.to_thread(Embedder, folder, max_pending)
            except ort.OrtError as error:
                raise HTTPException(500, str(error)) from error
            old, embedder = embedder, new
            await asyncio.to_thread(old.batcher.close)  # Which finishes what it has accepted.
            return old.batcher.stats

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve embeddings on this machine.")
    parser.add_argument("model_folder", type=Path)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--max-pending", type=int, default=256)
    arguments = parser.parse_args()
    app = create_app(arguments.model_folder, arguments.max_pending)
    uvicorn.run(app, host="127.0.0.1", port=arguments.port, access_log=False)


if __name__ == "__main__":
    main()

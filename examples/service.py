"""An asyncio service that embeds sentences with all-MiniLM-L6-v2, on the GPU if there is one.

It listens on this machine only. Each line of text is answered by a line of JSON, which has an
"embedding" or an "error". Requests that arrive while the model is busy share a batch.
"""

import argparse
import asyncio
import contextlib
import json
import sys
from pathlib import Path

from minilm import DIMS, REPOSITORY, encode, fetch, load_tokenizer, pool
from tokenizers import Tokenizer

import trtcy

IN_FLIGHT = 2  # within the model's own bound, so that `submit` never makes the loop wait
LONGEST_LINE = 1 << 16


class Embedder:
    def __init__(self, model: trtcy.Model, tokenizer: Tokenizer) -> None:
        self.model, self.tokenizer = model, tokenizer
        self.requests: asyncio.Queue[tuple[str, asyncio.Future]] = asyncio.Queue()

    async def work(self) -> None:
        """Serve one batch after another. With two of these, one prepares while the other waits."""
        while True:
            batch = [await self.requests.get()]
            while len(batch) < DIMS["batch_size"][2] and not self.requests.empty():
                batch.append(self.requests.get_nowait())
            inputs = encode(self.tokenizer, [text for text, _ in batch])
            try:
                vectors = pool(await self.model.submit(**inputs), inputs)
                answers = [{"embedding": vector} for vector in vectors.tolist()]
            except trtcy.Error as error:
                answers = [{"error": str(error)}] * len(batch)
            for (_, reply), answer in zip(batch, answers, strict=True):
                if not reply.cancelled():
                    reply.set_result(answer)

    async def converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def send(answer: dict) -> None:
            writer.write(json.dumps(answer).encode() + b"\n")

        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            try:
                async for line in reader:
                    reply = asyncio.get_running_loop().create_future()
                    self.requests.put_nowait((line.decode(errors="replace").strip(), reply))
                    send(await reply)
                    await writer.drain()
            except ValueError:
                send({"error": f"a line may have at most {LONGEST_LINE} bytes"})


async def serve(model: trtcy.Model, tokenizer: Tokenizer, port: int) -> None:
    embedder = Embedder(model, tokenizer)
    server = await asyncio.start_server(embedder.converse, "127.0.0.1", port, limit=LONGEST_LINE)
    print(f"Running on {model.device}, port {server.sockets[0].getsockname()[1]}", flush=True)
    with contextlib.closing(server):
        await asyncio.gather(*(embedder.work() for _ in range(IN_FLIGHT)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help=f"a local copy of {REPOSITORY}")
    parser.add_argument("--port", type=int, default=8765, help="0 takes a free one")
    options = parser.parse_args()
    tokenizer = load_tokenizer(options.folder, 32)  # few lengths, so that their graphs are replayed
    path = fetch(options.folder, "onnx/model.onnx")
    with (
        trtcy.load(path, device="auto", dims=DIMS) as model,
        contextlib.suppress(KeyboardInterrupt),
    ):
        asyncio.run(serve(model, tokenizer, options.port))


if __name__ == "__main__":
    try:
        main()
    except (trtcy.Error, OSError, OverflowError) as error:
        sys.exit(f"service: {error}")

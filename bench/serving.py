"""Time the server on loopback: DoGet beside pyarrow's server, lookups beside Redis, enrich40 beside Polars."""

import argparse
import json
import multiprocessing
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.queues import Queue
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.flight as flight
import pyarrow.parquet as pq
import redis
import refmap

from .programs import DATA, redis_server, refmap_server
from .sharing import RNG, accounts
from .timing import median_ms

BATCH_KEYS = 1000


@contextmanager
def serving(store: Path, *pipelines: Path) -> Iterator[flight.FlightClient]:
    start = time.perf_counter()
    with refmap_server(store, *pipelines) as urls:
        client = flight.connect(urls["flight"])
        list(client.list_flights())
        print(f"(listed its tables {1000 * (time.perf_counter() - start):.0f} ms after starting)")
        yield client


def serve_with_pyarrow(path: Path, ports: "Queue[int]") -> None:
    table = pa.Table.from_batches(pa.ipc.open_file(pa.memory_map(str(path))).read_all().to_batches(65_536))

    class Server(flight.FlightServerBase):
        def do_get(self, context: object, ticket: flight.Ticket) -> flight.RecordBatchStream:
            return flight.RecordBatchStream(table)

    server = Server("grpc://127.0.0.1:0")
    ports.put(server.port)
    server.serve()


def time_reads(client: flight.FlightClient, table: refmap.Table) -> None:
    context = multiprocessing.get_context("spawn")
    ports = context.Queue()
    peer = context.Process(target=serve_with_pyarrow, args=(table.path, ports), daemon=True)
    peer.start()

    def rate(client: flight.FlightClient) -> float:
        def read() -> None:
            assert sum(len(chunk.data) for chunk in client.do_get(flight.Ticket(table.name))) == len(table)

        return table.to_arrow().nbytes / median_ms(read, 3) / 1e6

    other = flight.connect(f"grpc://127.0.0.1:{ports.get()}")
    ours, theirs = np.median([(rate(client), rate(other)) for _ in range(25)], axis=0)
    peer.kill()
    print(f"DoGet: {ours:.2f} GB/s; pyarrow's server {theirs:.2f} GB/s; {ours / theirs:.2f}x")


def time_batches(name: str, calls: list[Callable[[], object]], keys_per_call: int) -> float:
    times = np.array([median_ms(call, 1) for call in calls])
    rate = keys_per_call * len(calls) / times.sum() / 1000
    print(f"  {name}: {rate:.2f}M keys/s, p50 {np.median(times):.2f} ms, p99 {np.percentile(times, 99):.2f} ms")
    return rate


def time_lookups(client: flight.FlightClient, source: pa.Table, folder: Path) -> None:
    """Keys are ready in each client's own form. Redis returns packed bytes, which are not timed being unpacked."""
    batches = [source.select(["id"]).take(RNG.integers(len(source), size=BATCH_KEYS)) for _ in range(2000)]
    writer, reader = client.do_exchange(flight.FlightDescriptor.for_path("lookup", "accounts", "branch", "balance"))
    writer.begin(batches[0].schema)

    def ask(keys: pa.Table) -> None:
        writer.write_table(keys)
        assert reader.read_chunk().data["branch"].null_count == 0

    print(f"Batches of {BATCH_KEYS:,} text keys in {len(source):,} rows:")
    ours = time_batches("refmap", [lambda keys=keys: ask(keys) for keys in batches], BATCH_KEYS)
    writer.close()

    with redis_server(folder) as port:
        peer = redis.Redis("127.0.0.1", port)
        for rows in source.to_batches(100_000):
            packed = np.rec.fromarrays([rows["branch"], rows["balance"]]).view("V16")
            peer.mset(dict(zip(rows["id"].to_pylist(), packed.tolist(), strict=True)))
        lists = [keys["id"].cast(pa.binary()).to_pylist() for keys in batches]

        def pipelined(group: list[list[bytes]]) -> None:
            pipeline = peer.pipeline(transaction=False)
            for keys in group:
                pipeline.mget(keys)
            assert pipeline.execute()[0][0] is not None

        single = time_batches("Redis MGET", [lambda keys=keys: peer.mget(keys) for keys in lists], BATCH_KEYS)
        groups = [lambda at=at: pipelined(lists[at : at + 10]) for at in range(0, len(lists), 10)]
        theirs = max(single, time_batches("Redis MGET, pipelined by ten", groups, 10 * BATCH_KEYS))
    print(f"  {ours / theirs:.1f}x")


def time_enrich40(data: Path) -> None:
    events = pq.read_table(data / "events")
    with serving(data / "store", data / "enrich40.toml") as client:

        def exchange() -> None:
            writer, reader = client.do_exchange(flight.FlightDescriptor.for_path("pipeline", "enrich40"))

            def send() -> None:
                writer.begin(events.schema)
                writer.write_table(events, max_chunksize=16_384)
                writer.done_writing()

            sender = threading.Thread(target=send)
            sender.start()
            assert sum(len(chunk.data) for chunk in reader) == len(events)
            sender.join()
            writer.close()

        ours = len(events) / median_ms(exchange, 3) / 1000

    def peer_rate(peer: str) -> float:
        command = [sys.executable, "-m", "bench.enrich40.peers", peer, data, "--measure", "memory"]
        return json.loads(subprocess.check_output(command))["memory_events_per_s"] / 1e6

    theirs, best = max((peer_rate(peer), peer) for peer in ["polars", "duckdb"])
    print(f"enrich40 through DoExchange: {ours:.2f}M events/s; {best} in memory {theirs:.2f}M; {ours / theirs:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="where `bench/run` keeps its inputs")
    folder = parser.parse_args().data
    enrich40 = folder / "scale1-skew1-seed1"
    if not (enrich40 / "store").exists():
        sys.exit("run `bench/run` first, which generates and loads enrich40")
    with tempfile.TemporaryDirectory(dir=folder) as path:
        store, source = refmap.open(path), accounts(4_000_000)
        table = store.load("accounts", source, key="id")
        with serving(store.path) as client:
            time_reads(client, table)
            time_lookups(client, source, Path(path))
    time_enrich40(enrich40)


if __name__ == "__main__":
    main()

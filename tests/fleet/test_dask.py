"""Real clusters. A host is a worker process with its own store and, where that is allowed, its own network."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
import refmap
import refmap.dask
from distributed import Client, KilledWorker, LocalCluster
from serving import READ, eventually
from storage import Link

# Set for a test that runs inside a network namespace, where it may build a bridge.
BRIDGE = os.environ.get("REFMAP_TEST_BRIDGE")
ADDRESS = f"{BRIDGE}.1" if BRIDGE else "127.0.0.1"


@contextmanager
def cluster(**options):
    options = {"n_workers": 0, "threads_per_worker": 1, "host": ADDRESS, "dashboard_address": "127.0.0.1:0"} | options
    with LocalCluster(**options) as local, Client(local) as client:
        yield client


@pytest.fixture
def join(host):
    """Starts a worker on a new host."""
    workers = []

    def start(client):
        project = host(f"host{len(workers)}")
        number = len(workers) + 2
        address = f"{BRIDGE}.{number}" if BRIDGE else ADDRESS
        options = ["--host", address, "--nthreads", "1", "--no-nanny", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "distributed.cli.dask_worker", client.scheduler.address, *options]
        if BRIDGE:
            plug_in = f"""
                ip link add name eth0 type veth peer name port{number} netns {os.getpid()}
                nsenter --net --target {os.getpid()} ip link set port{number} master switch up
                ip link set lo up; ip link set eth0 up; ip address add {address}/24 dev eth0
                exec "$@"
            """
            command = ["unshare", "--net", "sh", "-ec", plug_in, "sh", *command]
        workers.append(subprocess.Popen(command, cwd=project.folder, env=project.env, stderr=subprocess.DEVNULL))
        project.worker = workers[-1]
        return project

    yield start
    for worker in workers:
        worker.kill()
        worker.wait()


def test_three_hosts_give_one_machines_rows_through_a_killed_worker_and_a_cut_link(project, enrich40, serve, join):
    source, out = serve(on=enrich40), project.folder / "out"
    pipeline = refmap.open(enrich40.store).pipeline(enrich40.folder / "p.toml")
    with cluster() as client, Link(source.port, 3 << 20, Link.mend, ADDRESS) as link:
        hosts = [join(client) for _ in range(3)]
        client.wait_for_workers(3, timeout=60)

        def progress(done, _):
            if done == 1:
                hosts[0].worker.kill()
                hosts.append(join(client))

        url, events = f"grpc://{ADDRESS}:{link.port}", enrich40.folder / "events"
        report = refmap.dask.enrich(client, pipeline, events, out, url, token=READ, progress=progress)
        assert link.cuts > 0 and (report.rows_in, report.rows_out) == (60_000, 60_000)
        assert enrich40.is_right(out) and (out / "_SUCCESS").exists()
        assert enrich40.versions() in [host.versions() for host in hosts]

        written = {path: path.stat().st_mtime_ns for path in out.glob("*.parquet")}
        client.wait_for_workers(3)
        assert refmap.dask.enrich(client, pipeline, events, out).rows_out == 60_000
        assert written == {path: path.stat().st_mtime_ns for path in out.glob("*.parquet")}


def test_the_same_with_each_host_in_its_own_network_namespace():
    bridge = "ip link set lo up; ip link add name switch type bridge; ip link set switch up"
    isolated = ["unshare", "--net", "sh", "-ec", f'{bridge}; ip address add 192.0.2.1/24 dev switch; exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("this needs the right to make network namespaces")
    test = [sys.executable, "-m", "pytest", __file__, "-k", "three_hosts", "-p", "no:cacheprovider"]
    subprocess.run([*isolated, *test], env=os.environ | {"REFMAP_TEST_BRIDGE": "192.0.2"}, check=True, timeout=300)


def test_frames_tables_and_prepared_values_resolve_on_other_hosts(project, store, server, join):
    with cluster() as client:
        refmap.dask.attach(client, server.url, token=READ)
        hosts = [join(client), join(client)]
        client.wait_for_workers(2)
        frame = dd.from_pandas(pd.DataFrame({"k": [1, 2, 3, 1]}), npartitions=2)
        enriched = refmap.dask.map_partitions(client, frame, store.pipeline(project.folder / "p.toml")).compute()
        assert enriched["v"].fillna("-").tolist() == ["one", "two", "-", "one"]
        assert list(client.run(lambda table: table[2]["v"], store.table("t")).values()) == ["two", "two"]
        assert [host.versions() for host in hosts] == [project.versions()] * 2

        def copies():
            return [len(list(host.store.glob("scratch/*/blob"))) for host in hosts]

        with refmap.dask.prepare(client, {"weights": np.arange(1_000_000)}) as shared:
            assert copies() == [1, 1]
            assert client.submit(lambda shared: int(shared.get()["weights"][-1]), shared).result() == 999_999
        eventually(lambda: copies() == [0, 0])


def test_shared_tables_are_outside_a_workers_memory_limit_and_a_leak_is_not(project, store):
    limit = 400 << 20
    table = store.load("t", {"x": np.ones(60_000_000)})

    def read(table):
        column = table.to_arrow()["x"].to_numpy()
        total = column.sum()
        time.sleep(1)
        return total, psutil.Process().memory_info().rss, os.getpid()

    def leak():
        held = np.ones(limit // 8)
        time.sleep(20)
        return len(held)

    with cluster(n_workers=1, memory_limit=limit, scheduler_kwargs={"allowed_failures": 0}) as client:
        refmap.dask.attach(client)
        [pid] = client.run(os.getpid).values()
        total, resident, same_pid = client.submit(read, table).result()
        assert (total, same_pid) == (60_000_000, pid) and resident > limit
        assert "Pausing" not in str(client.get_worker_logs())
        with pytest.raises(KilledWorker):
            client.submit(leak).result()


def test_many_files_share_tasks(project, store, monkeypatch):
    monkeypatch.setattr(refmap.dask, "_MAX_TASKS", 2)
    events = [project.write(f"events/{number}.parquet", {"n": [number]}) for number in range(5)]
    pipeline, out, seen = store.pipeline(project.write("p.toml", "")), project.folder / "out", []
    with cluster(n_workers=1) as client:
        refmap.dask.enrich(client, pipeline, events, out, progress=lambda *counts: seen.append(counts))
    assert seen == [(2, 5), (5, 5)]
    assert [pd.read_parquet(out / file.name)["n"].item() for file in events] == [0, 1, 2, 3, 4]

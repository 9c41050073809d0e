import json
import pickle

import numpy as np
import pytest
import refmap
from serving import READ, eventually, path
from storage import Link

BIG = {"k": np.arange(3_000_000), "x": np.arange(3_000_000) / 2}


def test_a_pull_copies_tables_indexes_and_sealed_arrays_and_then_only_what_changed(project, store, server, host):
    project.load("rates", "day,rate\n2027-01-01,1.5\n", "--asof", "day")
    store.create_array("open", (2,), "i4")
    sealed = store.create_array("sealed", (2,), "i4")
    sealed[:] = 7
    sealed.seal()
    replica = host("replica")
    replica.run("pull", server.url)
    assert replica.versions() == project.versions()
    assert replica.csv("get", "rates", "2027-03-01")[1] == ["2027-01-01", "1.5"]
    assert refmap.open(replica.store).array("sealed")[:].tolist() == [7, 7]
    assert not (replica.store / "arrays/open.arrow").exists()
    assert "Nothing has changed" in replica.run("pull", server.url).log

    project.load("rates", "day,rate\n2027-01-01,2.5\n", "--asof", "day")
    project.run("drop", "t")
    log = replica.run("pull", server.url).log
    assert "Pulled `rates` (" in log and "Dropped `t`" in log
    replica.run("verify")


def test_a_cut_link_publishes_nothing_and_the_next_pull_goes_on(project, server, host):
    project.load("big", BIG, "--key", "k")
    size, replica = sum(file.stat().st_size for file in project.store.glob("versions/*/*")), host("replica")
    with Link(server.port, size * 3 // 4) as link:
        replica.fails("pull", f"grpc://127.0.0.1:{link.port}")
        assert replica.versions() == {}
        link.mend()
        replica.run("pull", f"grpc://127.0.0.1:{link.port}")
        assert link.received < size * 1.4
    assert replica.rows("get", "big", "2999999") == [(2_999_999, 1_499_999.5)]


def test_many_workers_of_one_host_pull_once(project, server, host):
    project.load("big", BIG, "--key", "k")
    size, replica = sum(file.stat().st_size for file in project.store.glob("versions/*/*")), host("replica")
    with Link(server.port) as link:
        pulls = [replica.start("pull", "--quiet", f"grpc://127.0.0.1:{link.port}") for _ in range(6)]
        assert [pull.wait() for pull in pulls] == [0] * 6
        assert size < link.received < size * 1.1


def test_a_pulled_table_is_not_reloaded_and_a_local_one_is_not_overwritten(project, server, host):
    replica = host("replica")
    replica.load("t", "k,v\n1,mine\n", "--key", "k")
    assert "--replace" in replica.fails("pull", server.url)
    replica.run("pull", server.url, "--replace")
    replica.write("p.toml", (project.folder / "p.toml").read_text())
    assert replica.rows("enrich", "p.toml", replica.write("e.csv", "k\n1\n")) == [(1, "one")]


def test_followers_form_a_chain_and_outlive_their_source(project, server, serve, host):
    middle = serve("--follow", server.url, on=host("middle"))
    end = serve("--follow", middle.url, project.folder / "p.toml", on=host("end"))
    end.wait_until_ready()
    project.write("t.csv", "k,v\n1,new\n2,two\n")
    project.run("load", "p.toml")
    eventually(lambda: "new" in end.http("/tables/t/1")[1])
    server.stop()
    eventually(lambda: any("pull failed" in line for line in middle.log))
    assert middle.get("t")["v"][0].as_py() == "new"
    assert end.exchange(path("pipeline", "p"), {"k": [1]}).to_pydict() == {"k": [1], "v": ["new"]}


def test_a_fleet_needs_only_a_bucket(project, bucket, host):
    project.load("big", BIG, "--key", "k")
    project.run("push", f"s3://{bucket}")
    assert "0 B was new" in project.run("push", f"s3://{bucket}").log
    replica = host("replica")
    replica.run("pull", f"s3://{bucket}")
    assert replica.versions() == project.versions() and replica.rows("get", "big", "5") == [(5, 2.5)]


@pytest.mark.parametrize("harm", ["name", "file name", "byte", "rows"])
def test_what_a_source_sends_is_checked_before_it_is_used(project, s3, bucket, host, harm):
    project.load("t", "k,v\n1,one\n", "--key", "k")
    project.run("push", f"s3://{bucket}")
    offer, data = s3.read(f"{bucket}/snapshot.json").decode(), f"{bucket}/{project.versions()['t']}/data.arrow"
    if harm == "byte":
        s3.write(data, s3.read(data).replace(b"one", b"two"))
    else:
        old, new = {
            "name": ('"t":', '"../t":'),
            "file name": ('"0.index"', '"../../0.index"'),
            "rows": ('"rows":1', '"rows":2'),
        }[harm]
        assert old in offer
        s3.write(f"{bucket}/snapshot.json", json.dumps(json.loads(offer.replace(old, new))).encode())
    replica = host("replica")
    replica.fails("pull", f"s3://{bucket}")
    assert replica.versions() == {} and not list(replica.store.glob("*.index"))


def test_a_host_that_cannot_get_a_pipelines_version_refuses_to_run_another(project, store, server, host):
    project.load("u", "k,w\n1,old\n", "--key", "k")
    pipeline, replica = store.pipeline(project.write("u.toml", "stage = [{ lookup = 'u' }]")), host("replica")
    pickled = pickle.dumps(refmap.portable(pipeline, server.url, token=READ, store=replica.store))
    del pipeline
    project.load("u", "k,w\n1,new\n", "--key", "k")
    assert store.gc(all=True) > 0
    replica.run("pull", server.url)
    with pytest.raises(refmap.GoneError):
        pickle.loads(pickled)({"k": [1]})

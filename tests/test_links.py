"""A lookup whose key comes from another table's row is answered from a link, once enough of them have been made."""

import datetime as dt
import json
import random

import numpy as np
import pyarrow as pa
import pytest

CUSTOMERS, EVENTS = 300, 1_100_000
CITY_STAGES = "[[stage]]\nlookup = 'customers'\n[[stage]]\nlookup = 'cities'\n"
ALL_STAGES = CITY_STAGES + (
    "[[stage]]\nlookup = 'regions'\n"
    "[[stage]]\nlookup = 'networks'\non = 'ip'\n"
    "[[stage]]\nlookup = 'rates'\non = ['city', 'day']\n"
    "[[stage]]\nlookup = 'rates'\non = ['city', 'day']\ndirection = 'forward'\ntake = 'rate AS next_rate'\n"
    "[[stage]]\nlookup = 'branches'\non = 'branch'\nmany = 'list'\n"
)


def load_cities(project, region_of):
    project.load(
        "cities", {"city": ["Aarhus", "Bergen", "Cork"], "region": region_of}, "--key", "city", "--normalize", "case"
    )


@pytest.fixture
def job(project):
    """Keys that are null, missing, invalid and spelt in another case, against every kind of index."""
    rng, days = random.Random(3), [dt.date(2027, 1, day) for day in (1, 5, 9)]
    choices = {
        "city": ["Aarhus", "BERGEN", "Cork", "nowhere", None],
        "ip": ["10.0.0.1", "10.1.0.1", "192.0.2.1", "junk", None],
        "day": [*days, dt.date(2026, 1, 1), dt.date(2027, 1, 7), None],
        "branch": ["7", "0900000000", "8", "seven", None],
    }
    columns = {name: rng.choices(values, k=CUSTOMERS) for name, values in choices.items()}
    project.load("customers", {"id": range(CUSTOMERS), **columns}, "--key", "id")
    load_cities(project, ["north", "south", None])
    project.load("regions", {"region": ["north"], "depot": [1]}, "--key", "region")
    project.load("networks", {"network": ["10.0.0.0/8", "10.1.0.0/16"], "zone": [1, 2]}, "--cidr", "network")
    rates = {"city": ["Aarhus", "Aarhus", "Cork"], "day": days, "rate": [1, 2, 3]}
    project.load("rates", rates, "--key", "city", "--asof", "day")
    branches = {"branch": [7, 7, 900_000_000], "desk": [1, 2, 3]}
    project.load("branches", branches, "--key", "branch", "--duplicates", "all")
    ids = np.random.default_rng(3).integers(CUSTOMERS + 20, size=EVENTS)
    project.write("events.parquet", {"id": pa.array(ids, mask=ids == 5)})
    project.write("few.parquet", {"id": range(CUSTOMERS)})
    return lambda stages, events="events.parquet": ("enrich", project.write("p.toml", stages), events)


def links(project):
    return sorted(project.store.glob("links/*"))


def status(project):
    return json.loads(project.run("status", "--json").stdout)


def test_rows_and_counts_are_the_same_before_while_and_after_links_are_built(project, job):
    def run():
        project.run(*job(ALL_STAGES), "--out", "out", "--overwrite", "--format", "arrow")
        stages = json.loads((project.folder / "out/_report.json").read_text())["stages"]
        rows = pa.ipc.open_file((project.folder / "out/events.arrow").read_bytes()).read_all()
        return rows, [stage | {"seconds": 0, "causes": len(stage.get("causes", []))} for stage in stages]

    project.run("quota", f"{status(project)['used_bytes']}B")
    rows, stages = run()
    assert links(project) == []
    assert all(
        sum(stage[count] for stage in stages) > 0 for count in ["matched", "missed", "null_keys", "invalid_keys"]
    )
    assert set(stages[2]["missed_earlier"]) == {"1", "2"}

    project.run("quota", "0")
    # One link is written at a time, and a thread that finds another at work goes on without.
    while len(links(project)) < 6:
        built = len(links(project))
        assert run() == (rows, stages)
        assert len(links(project)) > built
    assert run() == (rows, stages)


def test_a_link_is_what_answers_and_verify_finds_damage_to_it(project, job):
    before = project.rows(*job(CITY_STAGES, "few.parquet"))
    assert links(project) == []
    project.table(*job(CITY_STAGES))
    [link] = links(project)
    project.run("verify")
    link.chmod(0o600)
    whole = link.read_bytes()

    link.write_bytes(bytes(len(whole)))
    assert {row[-1] for row in project.rows(*job(CITY_STAGES, "few.parquet"))} == {None}
    assert link.name in project.fails("verify")
    link.write_bytes(b"\x09" * len(whole))
    assert link.name in project.fails(*job(CITY_STAGES, "few.parquet"))
    link.write_bytes(whole[:100])
    assert project.rows(*job(CITY_STAGES, "few.parquet")) == before
    project.table(*job(CITY_STAGES))
    assert link.read_bytes() == whole


def test_a_link_goes_with_either_of_its_versions(project, job):
    project.table(*job(CITY_STAGES))
    assert status(project)["link_bytes"] == 4 * CUSTOMERS + 8
    assert "Links between tables" in project.run("status").stdout.decode()
    load_cities(project, ["east", "east", "west"])
    assert links(project) == []
    assert set(project.table(*job(CITY_STAGES))["region"].unique().to_pylist()) == {"east", "west", None}
    assert len(links(project)) == 1
    project.run("drop", "customers")
    assert links(project) == []


def test_links_make_way_for_gc_and_for_a_load_under_a_quota(project, job):
    project.table(*job(CITY_STAGES))
    project.run("gc")
    assert len(links(project)) == 1
    project.run("gc", "--all")
    assert links(project) == []

    unlinked = status(project)["used_bytes"]
    project.load("more", "k\n1\n")
    needed = status(project)["used_bytes"] - unlinked
    project.table(*job(CITY_STAGES))
    project.run("quota", f"{unlinked + 2 * needed + 100}B")
    project.load("last", "k\n1\n")
    assert links(project) == []


def test_a_store_that_cannot_take_a_link_still_answers(project, job):
    (project.store / "links").touch()
    assert len(project.table(*job(CITY_STAGES))) == EVENTS
    assert not any(project.store.glob("scratch/*/*"))

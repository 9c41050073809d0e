"""`format-1` is a store that an earlier build wrote. Never write it again: a new format gets a folder of its own."""

import shutil

import pytest
from conftest import ROOT

ROWS = list(range(20))
PROBES = {
    "t": ROWS,
    "t.hashed": [n * 10**12 for n in ROWS],
    "t.packed": [(n % 2, f"k{n}") for n in ROWS],
    "t.fingerprinted": [f"{n:040}" for n in ROWS],
    "t.asof": [(n % 2, n * 10 + 1) for n in ROWS],
    "t.range": [n * 10 + 3 for n in ROWS],
    "t.cidr": [f"192.0.2.{n * 8 + 1}" for n in ROWS],
    "t.prefix": [f"k{n}x" for n in ROWS],
}


@pytest.fixture(autouse=True)
def old_store(project):
    shutil.copytree(ROOT / "tests/format-1", project.store)


@pytest.mark.parametrize("index", PROBES)
def test_every_key_is_found_in_an_index_that_an_earlier_build_wrote(store, index):
    assert store.table(index).lookup(PROBES[index], "n")["n"].to_pylist() == ROWS


def test_the_command_verifies_an_earlier_builds_store_and_finds_its_ties(project):
    project.run("verify")
    assert project.table("get", "t.ties", 1)["n"].to_pylist() == ROWS[1::2]

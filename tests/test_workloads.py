import subprocess
import sys

import pytest
from conftest import ROOT, Project

ENRICH40 = ROOT / "bench/enrich40"


def script(name, *arguments):
    return subprocess.check_output([sys.executable, ENRICH40 / name, *map(str, arguments)], text=True)


@pytest.fixture(scope="module")
def enrich40(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("enrich40"))
    script("generate.py", project.folder, "--scale", 0.01, "--files", 2, "--rows-per-file", 30_000, "--seed", 5)
    script("peers.py", "duckdb", project.folder, "--measure", "files", "--runs", 1)
    project.write("p.sql", script("workload.py"))
    project.run("load", project.write("p.toml", script("workload.py", "--toml")))
    return project


@pytest.mark.parametrize("pipeline", ["p.toml", "p.sql"])
def test_enrich40_is_one_fused_operator_and_gives_duckdbs_rows(enrich40, pipeline):
    plan = enrich40.run("explain", pipeline, "events").stdout.decode()
    assert plan.startswith("FusedLookupExec: 26 lookups") and plan.count("Exec") == 1
    enrich40.run("enrich", pipeline, "events", "--out", "out")
    assert script("compare.py", enrich40.folder / "out", enrich40.folder / "out-duckdb") == "same rows\n"


def test_the_example(project):
    example = ROOT / "examples/orders"
    rows = project.csv("enrich", example / "pipeline.toml", example / "events")
    assert rows[3] == ["9003", "Kessel, Brandt & Co.", "01067", "Dresden", "Standing desk", "1766.4", "EUR", "true"]
    assert rows[4] == ["9004", "", "", "", "Toner cartridge", "", "", "false"]
    assert len(rows) == 8
    assert project.rows("enrich", example / "by_segment.sql", example / "events")[0] == ("enterprise", 1, 1920.0)

import platform
import shutil
import subprocess

import pytest
from conftest import BINARY, ROOT


@pytest.mark.parametrize("pipeline", ["p.toml", "p.sql"])
def test_enrich40_is_one_fused_operator_and_gives_duckdbs_rows(enrich40, pipeline):
    plan = enrich40.run("explain", pipeline, "events").stdout.decode()
    assert plan.startswith("FusedLookupExec: 26 lookups") and plan.count("Exec") == 1
    enrich40.run("enrich", pipeline, "events", "--out", "out", "--overwrite")
    assert enrich40.is_right(enrich40.folder / "out")


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="this needs qemu-user")
@pytest.mark.parametrize("cpu", ["Nehalem", "Haswell"])
def test_a_cpu_with_narrower_vectors_finds_the_same_rows_in_the_same_indexes(enrich40, cpu):
    job = [BINARY, "enrich", "p.toml", "events", "--out", cpu]
    subprocess.run(["qemu-x86_64", "-cpu", cpu, *job], cwd=enrich40.folder, env=enrich40.env, check=True)
    assert enrich40.is_right(enrich40.folder / cpu)


def test_the_example(project):
    example = ROOT / "examples/orders"
    rows = project.csv("enrich", example / "pipeline.toml", example / "events")
    assert rows[3] == ["9003", "Kessel, Brandt & Co.", "01067", "Dresden", "Standing desk", "1766.4", "EUR", "true"]
    assert rows[4] == ["9004", "", "", "", "Toner cartridge", "", "", "false"]
    assert len(rows) == 8
    assert project.rows("enrich", example / "by_segment.sql", example / "events")[0] == ("enterprise", 1, 1920.0)

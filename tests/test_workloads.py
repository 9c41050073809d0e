import pytest
from conftest import ROOT


@pytest.mark.parametrize("pipeline", ["p.toml", "p.sql"])
def test_enrich40_is_one_fused_operator_and_gives_duckdbs_rows(enrich40, pipeline):
    plan = enrich40.run("explain", pipeline, "events").stdout.decode()
    assert plan.startswith("FusedLookupExec: 26 lookups") and plan.count("Exec") == 1
    enrich40.run("enrich", pipeline, "events", "--out", "out", "--overwrite")
    assert enrich40.is_right(enrich40.folder / "out")


def test_the_example(project):
    example = ROOT / "examples/orders"
    rows = project.csv("enrich", example / "pipeline.toml", example / "events")
    assert rows[3] == ["9003", "Kessel, Brandt & Co.", "01067", "Dresden", "Standing desk", "1766.4", "EUR", "true"]
    assert rows[4] == ["9004", "", "", "", "Toner cartridge", "", "", "false"]
    assert len(rows) == 8
    assert project.rows("enrich", example / "by_segment.sql", example / "events")[0] == ("enterprise", 1, 1920.0)

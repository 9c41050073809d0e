"""What a stage does about misses, and what a job says of them."""

import json
import shutil
import tomllib

import jsonschema
import pytest
from conftest import ROOT
from playwright.sync_api import expect, sync_playwright

EVENTS = "id,k\n1,a\n2,x\n3,\n4,b\n"
LOOKUP = "[[stage]]\nlookup = 't'\n"


@pytest.fixture
def run(project):
    project.load("t", "k,v\na,1\nb,\n", "--key", "k")
    return lambda stages, events=EVENTS: ("enrich", project.write("p.toml", stages), project.write("e.csv", events))


def report(project, command, *options):
    project.run(*command, "--out", "out", "--overwrite", *options)
    return json.loads((project.folder / "out/_report.json").read_text())


def test_defaults_fill_misses_only_and_skipped_rows_are_no_misses(project, run):
    stage = LOOKUP + "default = { v = 0 }\nmatched = 'found'\n"
    assert [row[2:] for row in project.rows(*run(stage))] == [(1, True), (0, False), (0, False), (None, True)]
    skipping = project.rows(*run(stage + "when = 'id <> 2 AND id <> 1'"))
    assert [row[2:] for row in skipping] == [(None, None), (None, None), (0, False), (None, True)]
    assert "does not fit `v`" in project.fails(*run(LOOKUP + "default = { v = 0.5 }"))


def test_when_keeps_a_probe_from_the_rows_that_it_would_fail_on(project, run):
    project.load("n", "n,w\n7,seven\n", "--key", "n")
    stage = "[[stage]]\nlookup = 'n'\non = 'CAST(k AS INT)'\nwhen = \"k <> 'x'\""
    assert project.rows(*run(stage, "k\n7\nx\n")) == [("7", "seven"), ("x", None)]


def test_misses_are_dropped_rejected_or_fail_the_job(project, run):
    assert [row[0] for row in project.rows(*run(LOOKUP + "on_miss = 'drop'\nwhen = 'id > 2'"))] == [1, 2, 4]
    log = project.fails(*run(LOOKUP + "on_miss = 'fail'"))
    assert 'e.csv, line 3: stage 1 (lookup t): no row of `t` matches k = "x"' in log

    found = report(
        project, run("[[stage]]\nderive = 'id * 10 AS id'\n" + LOOKUP + "on_miss = 'reject'\n[output]\ncolumns = 'v'")
    )
    assert (found["rows_in"], found["rows_rejected"], found["rows_out"]) == (4, 2, 2)
    assert [json.loads(line) for line in (project.folder / "out/_rejects/e.ndjson").open()] == [
        {"id": 2, "k": "x", "_stage": "stage 2 (lookup t)", "_reason": "no match"},
        {"id": 3, "k": None, "_stage": "stage 2 (lookup t)", "_reason": "null key"},
    ]


def test_min_match_judges_the_whole_job_and_leaves_no_results(project, run, store):
    project.run(*run(LOOKUP + "min_match = 0.5"))
    log = project.fails(*run(LOOKUP + "min_match = 0.6"), "--out", "out")
    assert "2 of 4 rows matched (50%)" in log
    assert [path.name for path in (project.folder / "out").iterdir()] == ["_job"]
    with pytest.raises(Exception, match="min_match"):
        store.pipeline(project.folder / "p.toml")({"k": ["x"]})


def test_a_chain_falls_back_only_where_no_row_matched(project, run):
    project.load("segments", "id,price\n2,2.5\n4,4.5\n", "--key", "id")
    project.load("list", "everything,v\n1,9\n", "--key", "everything")
    stage = (
        LOOKUP
        + "min_match = 1\nfallback = [{ lookup = 'segments', take = 'price AS v' }, { lookup = 'list', on = '1' }]"
    )
    assert [row[2] for row in project.rows(*run(stage))] == [1, 2.5, 9, None]
    stages = report(project, run(stage))["stages"]
    assert [(s["number"], s["kind"], s["skipped"], s["matched"]) for s in stages] == [
        (1, "lookup", 0, 2),
        (1, "fallback", 2, 1),
        (1, "fallback", 3, 1),
    ]
    assert "has no `v`" in project.fails(*run(LOOKUP + "fallback = [{ lookup = 'segments' }]"))


def test_every_row_is_counted_once_and_a_miss_is_blamed_on_its_first_cause(project, run):
    project.load("u", "v,w\n1,10\n", "--key", "v")
    project.load("x", "w,y\n10,ten\n", "--key", "w")
    stages = LOOKUP + "[[stage]]\nlookup = 'u'\n[[stage]]\nlookup = 'x'\non = 'w + 0'\n"
    found = report(project, run(stages + "[[stage]]\nlookup = 'u'\non = 'k'\ntake = []\nwhen = 'id > 1'"))
    names = ["matched", "missed", "null_keys", "invalid_keys", "skipped", "missed_earlier"]
    assert [[stage[name] for name in names] for stage in found["stages"]] == [
        [2, 1, 1, 0, 0, {}],
        [1, 0, 1, 0, 0, {"1": 2}],
        [1, 0, 0, 0, 0, {"1": 2, "2": 1}],
        [0, 0, 1, 2, 1, {}],
    ]


@pytest.mark.parametrize(
    ("table", "options", "settings", "event", "cause"),
    [
        ("k\n00501", [], "", "k\n501", "100% of misses would match with leading zeros restored"),
        ("k\nab ", [], "", "k\nab\nno", "50% of misses would match after trimming"),
        ("k\nMiXed", [], "", "k\nmIxED", 'ignoring case: give the table `normalize = ["case"]`'),
        (
            "k,d\na,2027-01-05",
            ["--asof", "d"],
            "",
            "k,d\na,2027-01-04",
            "a key that exists, but the first `d` is later",
        ),
        ("k,d\na,2027-01-05", ["--asof", "d"], "within = '1d'", "k,d\na,2027-01-07", "further away than `within`"),
    ],
)
def test_the_likely_cause_of_misses_is_named(project, table, options, settings, event, cause):
    project.load("t", table + "\n", "--key", "k", *options)
    assert cause in project.run("enrich", project.write("p.toml", LOOKUP + settings), project.write("e.csv", event)).log


def test_one_event_is_traced_through_every_stage(project, run):
    stages = LOOKUP + "[[stage]]\nderive = 'v + 1 AS w'\n[[stage]]\nfilter = 'w > 1'"
    trace = project.run("explain", *run(stages)[1:], "--row", "id = 1").stdout.decode()
    assert all(line in trace for line in ["1. lookup t: matched", 'probe k = "a"', "w = 2", "Result"])
    trace = project.run("explain", *run(stages)[1:], "--row", "k = 'x'").stdout.decode()
    assert all(line in trace for line in ["1. lookup t: missed", "the row is dropped", "No row comes out"])
    query = project.write("p.sql", "SELECT id, v FROM events LEFT JOIN t USING (k)")
    assert "v = 1" in project.run("explain", query, "e.csv", "--row", "id = 1").stdout.decode()


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ("\n" + LOOKUP + "on_miss = 'rejct'", "line 4: there is no choice `rejct`\nhint: did you mean `reject`?"),
        (LOOKUP + "[[stage.fallback]]\nlookup = 't'\ntakes = 'v'", "line 5: there is no setting `takes`"),
        (LOOKUP + "\n\n[[stage]]\nfilter = 'nope > 1'", "p.toml, line 5: stage 2"),
        ("\n[tables.z]\nsource = 'e.csv'\nasof = 'id'\ncidr = 'k'", "p.toml, line 2: table `z`"),
        (LOOKUP + "min_match = 98", "a share from 0 to 1"),
    ],
)
def test_errors_point_at_their_line(project, run, stages, message):
    assert message in project.fails(*run(stages))


def test_the_json_schema_accepts_the_examples_and_refuses_a_misspelling():
    schema = json.loads((ROOT / "schemas/pipeline.schema.json").read_text())
    for example in ROOT.glob("examples/*/*.toml"):
        jsonschema.validate(tomllib.loads(example.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"stage": [{"lookup": "t", "on_mis": "drop"}]}, schema)


def test_the_page_draws_the_pipeline_and_shows_keys_only_on_request(project, run, tmp_path):
    chromium = shutil.which("chromium") or pytest.skip("this needs `chromium` on PATH")
    markup = "</script><img src=x onerror=document.title=1>"
    command = run(LOOKUP + "[[stage]]\nfilter = 'id < 4'", f"id,k\n1,a\n2,{markup}\n3,A\n4,b\n")
    assert "onerror" not in json.dumps(report(project, command, "--report", "plain.html"))
    assert "onerror" not in (project.folder / "plain.html").read_text()
    report(project, command, "--report", "keys.html", "--report-keys")

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto((project.folder / "keys.html").as_uri())
        expect(page.locator(".rate")).to_have_text(["50% matched", "75% kept"])
        expect(page.locator(".cause")).to_contain_text("ignoring case")
        expect(page.locator(".keys")).to_contain_text(markup)
        assert (page.locator("img").count(), page.title()) == (0, "refmap report")
        page.screenshot(path=tmp_path / "report.png", full_page=True)

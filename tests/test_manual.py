"""The manual and the deployment files say only what the product takes."""

import json
import re
import shlex
import shutil
import tomllib
from multiprocessing.pool import ThreadPool

import jsonschema
import numpy as np
import pyarrow as pa
import pytest
from conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "ARCHITECTURE.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_pipelines_commands_and_links_are_valid(project, page):
    schema = json.loads((ROOT / "schemas/pipeline.schema.json").read_text())
    for text in blocks(page, "toml"):
        jsonschema.validate(tomllib.loads(text), schema)
    for command in re.findall(r"^refmap (.*)", "".join(blocks(page, "console")), re.MULTILINE):
        project.run(*shlex.split(command, comments=True), "--help")
    for text in blocks(page, "python"):
        compile(text, page, "exec")
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            assert f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower().replace("-", " "), anchor


@pytest.fixture
def reader(project, monkeypatch):
    """The files that the manual mentions, with the README's pipeline, and two versions of its table."""
    project.env["REFMAP_STORE"] = str(project.folder / ".refmap")
    monkeypatch.setenv("REFMAP_STORE", project.env["REFMAP_STORE"])
    monkeypatch.chdir(project.folder)
    customers = (ROOT / "examples/orders/ref/customers.csv").read_text()
    for name in ["customers.csv", "ref/customers.csv", "ref/2027-01-02/customers.csv", "changes.csv", "prices.csv"]:
        project.write(name, customers)
    project.write("events/e.parquet", {"order_id": [9004], "event_id": [1], "customer_id": ["C-11"], "amount": [10.0]})
    project.write("job.sql", "SELECT order_id, name FROM events JOIN customers USING (customer_id)")
    project.write("pipeline.toml", blocks(ROOT / "README.md", "toml")[0])
    return project


@pytest.mark.parametrize("page", ["../README", "jobs", "memory", "pipelines", "sources", "sql", "tables"])
def test_the_commands_of_the_manual_run(reader, page):
    commands = re.findall(r"^refmap (.*)", "".join(blocks(ROOT / f"docs/{page}.md", "console")), re.MULTILINE)
    # The others run until they are stopped.
    finite = [command for command in commands if not re.search("--lock|--watch", command)]
    assert finite
    for command in finite:
        shutil.rmtree(reader.folder / ".refmap", ignore_errors=True)
        for _ in range(2):
            reader.run("load", "pipeline.toml", "--force")
        if command.startswith("load customers customers.csv"):
            reader.run("drop", "customers")
        reader.run(*shlex.split(command, comments=True))


def test_the_pipeline_of_the_manual_gives_what_it_says(reader):
    pipeline = reader.write("full.toml", blocks(ROOT / "docs/pipelines.md", "toml")[0])
    reader.write("e.csv", "event_id,customer_id,zip,amount\n1,c-11,02108,10\n2,C-12,60614,0\n")
    assert reader.rows("enrich", pipeline, "e.csv") == [(1, "Harbor Street Bakery", 12.0)]


def test_the_python_of_the_manual_runs(reader):
    reader.write("pipeline.toml", "[params]\nday = ''\n[[stage]]\nlookup = 'customers'\ntake = ['segment']")
    masks, seen = np.arange(5), []
    names = {"frame": pa.table({"customer_id": ["C-11"]}), "pyarrow": pa, "score": abs, "band": str}
    with ThreadPool(2) as pool:
        names |= {"masks": masks, "block": 7, "pool": pool, "work": lambda handle: seen.append(handle.get().sum())}
        for page in ["python", "arrays"]:
            for text in blocks(ROOT / f"docs/{page}.md", "python"):
                exec(text, names)
    assert names["report"].rows_out == 1 and seen == [10] * 24
    assert names["result"].sum(axis=1).tolist() == [0, 28, 28, 0]


def test_the_first_lookups_of_the_manual_run_as_written(project):
    project.write("rates.csv", (ROOT / "examples/fx/ref/rates.csv").read_text())
    project.write("networks.csv", (ROOT / "examples/networks/ref/networks.csv").read_text())
    for line in blocks(ROOT / "docs/lookups.md", "console")[0].splitlines():
        command, _, expected = line.partition("#")
        assert expected.strip() in project.run(*shlex.split(command)[1:]).stdout.decode()


@pytest.mark.parametrize(
    ("example", "expected"), [("fx", [93, 92, 53, None]), ("networks", ["office", "lab", "data centre", "outside"])]
)
def test_the_examples(project, example, expected):
    folder = ROOT / "examples" / example
    assert [row[-1] for row in project.rows("enrich", folder / "pipeline.toml", folder / "events")] == expected

"""The manual and the deployment files say only what the product takes."""

import json
import re
import shlex
import tomllib

import jsonschema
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

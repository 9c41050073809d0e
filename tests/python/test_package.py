import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT


@pytest.mark.parametrize(
    ("example", "output"),
    [
        ("enrich_in_workers.py", "2 large orders; C-17 is Café Lumière"),
        ("prepared_parameter.py", "layers cover 1,000,000 to 41,667 cells"),
        ("many_writers.py", "12 x 34 = 408; the total is 250,500,250,000"),
    ],
)
def test_the_examples(project, example, output):
    command = [sys.executable, ROOT / "examples/python" / example]
    assert subprocess.check_output(command, cwd=project.folder, env=project.env, text=True).strip() == output


def test_the_wheel_has_the_command(project):
    command, orders = Path(sys.executable).with_name("refmap"), ROOT / "examples/orders"
    arguments = ["enrich", orders / "pipeline.toml", orders / "events"]
    assert subprocess.check_output([command, *arguments], env=project.env) == project.run(*arguments).stdout
    assert subprocess.run([command, "nope"], capture_output=True).returncode == 2


def test_the_rust_client_needs_neither_datafusion_nor_tokio():
    command = ["cargo", "tree", "--offline", "--package", "refmap-client", "--edges", "normal"]
    tree = subprocess.check_output(command, cwd=ROOT, text=True)
    assert "refmap-store" in tree and "datafusion" not in tree and "tokio" not in tree

import multiprocessing
import pickle
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import refmap

LOOKUP = 'stage = [{ filter = "q > 0" }, { lookup = "t" }]'
EVENTS = {"id": ["b", "a", "x", "a"], "q": [1, 0, 2, 3]}
EXPECTED = {"id": ["b", "x", "a"], "q": [1, 2, 3], "n": [2, None, 9007199254740995], "ok": [False, None, True]}


@pytest.fixture
def open_pipeline(store, project):
    store.load("t", {"id": ["a", "b"], "n": [9007199254740995, 2], "ok": [True, False]}, key="id")
    return lambda text, name="p.toml", **options: store.pipeline(project.write(name, text), **options)


@pytest.mark.parametrize("kind", [pa.table, pa.record_batch, pl.DataFrame, pd.DataFrame])
def test_a_frame_comes_back_as_its_own_kind(open_pipeline, kind):
    pipeline = open_pipeline(LOOKUP)
    result = pipeline(kind(EVENTS))
    assert type(result) is type(kind(EVENTS))
    assert pa.table(result).select(list(EXPECTED)).to_pydict() == EXPECTED
    assert len(pipeline(kind(EVENTS)[:0])) == 0


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.toml", LOOKUP),
        ("p.sql", "SELECT * FROM events LEFT JOIN t USING (id) WHERE q > 0"),
        ("p.sql", "SELECT * FROM events LEFT JOIN t USING (id) WHERE q > (SELECT count(*) - 2 FROM t)"),
    ],
)
def test_pandas_rows_keep_their_labels_and_a_miss_makes_no_floats(open_pipeline, name, text):
    frame = pd.DataFrame(EVENTS, index=[40, 30, 20, 10]).astype({"id": "category", "q": "int16"})
    result = open_pipeline(text, name)(frame)
    assert list(result.index) == [40, 20, 10]
    assert [str(result[column].dtype) for column in ["q", "n", "ok"]] == ["int16", "Int64", "boolean"]
    assert result.loc[10, "n"] == 9007199254740995


def test_reordered_pandas_rows_do_not_take_the_old_labels(open_pipeline):
    result = open_pipeline("SELECT q FROM events ORDER BY q DESC", "p.sql")(pd.DataFrame(EVENTS, index=list("wxyz")))
    assert result["q"].to_dict() == {0: 3, 1: 2, 2: 1, 3: 0}


def test_a_cached_plan_does_not_freeze_the_clock(open_pipeline):
    pipeline = open_pipeline('[[stage]]\nderive = "now() AS moment"')
    assert pipeline(EVENTS)["moment"][0].value < pipeline(EVENTS)["moment"][0].value


def test_files_stream_in_order_and_run_with_progress(open_pipeline, project):
    for part in range(3):
        project.write(
            f"in/{part}.parquet", {"id": ["a", "x"] * 50_000, "q": range(part * 100_000, (part + 1) * 100_000)}
        )
    pipeline, seen = open_pipeline(LOOKUP), []
    assert pipeline.stream(project.folder / "in").read_all()["q"].to_pylist() == list(range(1, 300_000))
    assert len(next(iter(pipeline.stream(project.folder / "in")))) < 10_000
    report = pipeline.run(
        f"{project.folder}/in/*.parquet", out=project.folder / "out", progress=lambda *state: seen.append(state)
    )
    assert (report.rows_in, report.rows_out, report.stages[1].passed) == (300_000, 299_999, 149_999)
    assert sum(pq.read_metadata(path).num_rows for path in report.outputs) == 299_999
    assert seen[-1] == (300_000, 1.0)


def double(values):
    return np.asarray(values) * 2


def test_python_functions_can_be_called_from_stages(open_pipeline):
    functions = {
        "Double": double,
        "shout": pc.utf8_upper,
        "label": lambda ids, counts: [
            f"{id}:{count}" for id, count in zip(ids.to_pylist(), counts.to_pylist(), strict=True)
        ],
        "half": (lambda values: [value // 2 for value in values.to_pylist()], pa.float32()),
    }
    text = """stage = [{ derive = ["Double(q) + 1 AS d", "shout(id) AS s", "label(s, d) AS l", "half(q) AS h"] }]"""
    result = open_pipeline(text, functions=functions)(pl.DataFrame(EVENTS))
    assert result.row(3) == ("a", 3, 7, "A", "A:7", 1.0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda values: [{0: 0, 1: 0, 3: 0}[value] for value in values.to_pylist()], "row 3: stage 1 .* KeyError: 2"),
        (lambda values: [value and value / 2 for value in values.to_pylist()], "declare its type"),
        (lambda values: [0, 0], "returned 2 values"),
        (lambda values: [{"x": 0, **({"y": 1} if value else {})} for value in values.to_pylist()], "declare its type"),
        ((lambda values: values, pa.bool_()), "does not fit bool"),
    ],
)
def test_a_function_that_fails_or_would_lose_digits_is_named(open_pipeline, function, message):
    with pytest.raises(refmap.PipelineError, match=message):
        open_pipeline('stage = [{ derive = "f(q) AS r" }]', functions={"f": function})(EVENTS)


def enrich_and_query(pipeline, store):
    result = pipeline({"id": ["b"] * 50_000})
    return pc.max(result["d"]).as_py(), store.sql("SELECT max(n) AS n FROM t")["n"].to_pylist()


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_pickled_pipeline_keeps_its_tables_in_workers_after_the_parent_has_run(open_pipeline, store, method):
    pipeline = open_pipeline('stage = [{ lookup = "t" }, { derive = "double(n) AS d" }]', functions={"double": double})
    assert enrich_and_query(pipeline, store) == (4, [9007199254740995])
    assert len(pickle.dumps(pipeline)) < 600
    store.load("t", {"id": ["b"], "n": [-1]}, key="id", force=True)
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert pool.starmap(enrich_and_query, [(pipeline, store)] * 3) == [(4, [-1])] * 3


def test_a_pickled_pipeline_never_runs_an_edited_file(open_pipeline, project):
    pickled = pickle.dumps(open_pipeline(LOOKUP))
    project.write("p.toml", "")
    with pytest.raises(refmap.GoneError, match="has changed"):
        pickle.loads(pickled)


@pytest.mark.parametrize(
    "work",
    [
        "pipeline.run('e.parquet', out='out')",
        "pipeline({'q': numpy.arange(50_000_000)})",
        "store.sql('SELECT max(value % 7) FROM range(1000000000000)')",
    ],
)
def test_ctrl_c_stops_work_that_would_take_minutes(project, work):
    project.write("e.parquet", {"q": np.zeros(50_000_000, np.int8)})
    project.write("p.toml", 'stage = [{ derive = "slow(q) AS r" }]')
    script = f"""
import numpy, refmap, time
store = refmap.open()
pipeline = store.pipeline('p.toml', functions={{'slow': lambda q: time.sleep(0.1) or q}})
print(flush=True)
{work}
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", script], cwd=project.folder, env=project.env, **pipes)
    try:
        process.stdout.readline()
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=20)[1].endswith(b"KeyboardInterrupt\n")
    finally:
        process.kill()
    assert not list(project.folder.glob("out/*.*"))


def test_a_pandas_result_is_independent_and_its_own_columns_are_untouched(open_pipeline):
    frame = pd.DataFrame(
        {
            "q": [1.5, -1, 2.5],
            "week": pd.period_range("2024-01-01", periods=3, freq="W"),
            "band": pd.cut([1, 5, 9], 2),
            "zoned": pd.Categorical(pd.to_datetime(["2024-01-01"] * 3).tz_localize("Asia/Tokyo")),
            "mixed": [1, "a", object()],
            "city": pd.Categorical(["NY", "ny", "ny"]),
            7: 0,
        },
        index=pd.Index(["a", "x", "b"], name="id"),
    )
    derive = 'stage = [{ filter = "q > 0" }, { lookup = "t" }, { derive = ["q * 2 AS d", "lower(city) AS c"] }]'
    result = open_pipeline(derive)(frame)
    pd.testing.assert_frame_equal(result[frame.columns], frame[frame.q > 0])
    assert (list(result["ok"]), list(result["c"])) == ([True, False], ["ny", "ny"])
    result.loc["a", ["q", "d"]] = 0
    assert frame.loc["a", "q"] == 1.5


def test_a_function_may_fill_one_buffer_again_and_again(open_pipeline):
    buffer = np.zeros(200_000)
    functions = {"f": lambda q: np.multiply(q.to_numpy(), 2, out=buffer[: len(q)])}
    result = open_pipeline('stage = [{ derive = "f(q) AS r" }]', functions=functions)(
        {"q": np.arange(200_000.0)}, threads=1
    )
    assert result["r"].num_chunks > 1
    np.testing.assert_array_equal(result["r"], 2 * np.arange(200_000))


def test_leaving_a_stream_early_lets_python_exit(project):
    project.write("e.parquet", {"q": np.arange(1_000_000)})
    project.write("p.toml", 'stage = [{ derive = "slow(q) AS r" }]')
    script = "import refmap, time; functions = {'slow': lambda q: time.sleep(0.02) or q}\n"
    script += "stream = refmap.open().pipeline('p.toml', functions=functions).stream('e.parquet'); next(iter(stream))"
    subprocess.run([sys.executable, "-c", script], cwd=project.folder, env=project.env, check=True, timeout=60)


def test_a_job_keeps_its_version_through_a_load_and_a_collection(project, store):
    store.load("t", {"k": [1, 2], "v": ["old 1", "old 2"]}, key="k")
    for number in range(20):
        project.write(f"in/{number}.parquet", {"k": [1]})

    def reload(keys):
        if keys.to_pylist() == [1] and store.table("t")[1]["v"] == "old 1":
            project.load("t", "k,v\n2,new 2\n1,new 1\n", "--key", "k", "--replace")
            project.run("gc", "--all")
        return keys

    text = 'stage = [{ lookup = "t", on = "reload(k)" }]'
    pipeline = store.pipeline(project.write("p.toml", text), functions={"reload": reload})
    pipeline.run(project.folder / "in", out=project.folder / "out", threads=1)
    assert store.table("t")[1]["v"] == "new 1"
    assert pq.read_table(project.folder / "out")["v"].to_pylist() == ["old 1"] * 20

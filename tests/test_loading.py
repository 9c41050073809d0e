import os
import subprocess
import time

import pyarrow as pa
import pytest

TWO_TABLES = '[tables.a]\nsource = "a.csv"\nkey = "k"\n[tables.b]\nsource = "b/*.csv"\nkey = "k"\n'


def two_tables(project):
    project.write("a.csv", "k,v\n1,old\n")
    project.write("b/1.csv", "k,v\n1,one\n")
    project.write("b/2.csv", "k,v\n2,two\n")
    project.run("load", project.write("p.toml", TWO_TABLES))
    return project.versions()


def test_only_a_changed_source_or_definition_is_loaded_again(project):
    first = two_tables(project)
    assert "2 tables unchanged" in project.run("load", "p.toml").log
    assert project.versions() == first

    before = (project.folder / "a.csv").stat()
    os.utime(project.write("a.csv", "k,v\n1,new\n"), ns=(before.st_atime_ns, before.st_mtime_ns))
    project.run("load", "p.toml")
    assert project.rows("get", "a", 1) == [(1, "new")]
    assert project.versions()["b"] == first["b"]

    (project.folder / "b/2.csv").unlink()
    project.run(
        "load", project.write("p.toml", TWO_TABLES.replace('key = "k"', 'key = "k"\ntypes = { k = "text" }', 1))
    )
    assert project.rows("sql", "SELECT a.k, b.k AS other FROM a, b") == [("1", 1)]


def test_a_failed_load_changes_no_table(project):
    first = two_tables(project)
    project.write("a.csv", "k,v\n1,new\n")
    project.write("b/2.csv", "k,v\n5,x\n1,clash\n")
    message = project.fails("load", "p.toml")
    assert 'k = "1" has different values, at b/1.csv, line 2 and at b/2.csv, line 3' in message
    assert project.versions() == first
    assert len(list((project.store / "versions").iterdir())) == 2


@pytest.mark.parametrize(("rule", "kept"), [("first", "old"), ("last", "new")])
def test_every_reader_sees_the_rows_that_the_duplicates_rule_kept(project, rule, kept):
    log = project.load("t", "k,v\n4,old\n,x\n4,new\n,y\n", "--key", "k", "--duplicates", rule).log
    assert "1 duplicate row" in log
    assert project.rows("get", "t", 4) == project.rows("sql", "SELECT * FROM t WHERE k > 0") == [(4, kept)]
    mapped = pa.ipc.open_file(pa.memory_map(str(project.store / "current/t.arrow"))).read_all()
    assert sorted(mapped["v"].to_pylist()) == [kept, "x", "y"]


def test_identical_rows_collapse_and_the_load_says_so(project):
    assert "collapsed 2 duplicate rows" in project.load("t", "k,v\n1,a\n1,a\n2,\n2,\n", "--key", "k").log
    assert project.rows("sql", "SELECT * FROM t") == [(1, "a"), (2, None)]


def test_pyarrow_maps_a_table_without_a_copy(project):
    table = pa.table({"k": range(200_000), "v": [f"value {n}" for n in range(200_000)]})
    project.load("t", table, "--key", "k")
    before = pa.total_allocated_bytes()
    reader = pa.ipc.open_file(pa.memory_map(str(project.store / "current/t.arrow")))
    mapped = reader.read_all()
    assert (reader.num_record_batches, pa.total_allocated_bytes()) == (1, before)
    assert all(buffer.address % 64 == 0 for buffer in mapped["v"].chunk(0).buffers() if buffer)
    mapped.validate(full=True)
    assert mapped == table


def test_another_definition_of_a_name_is_refused_unless_it_replaces(project):
    two_tables(project)
    project.write("same.toml", TWO_TABLES.replace("a.csv", "./a.csv"))
    project.run("load", "same.toml")
    project.write("other.toml", '[tables.a]\nsource = "b/2.csv"\nkey = "k"')
    message = project.fails("load", "other.toml")
    assert "p.toml" in message and "other.toml" in message and "--replace" in message
    project.run("load", "other.toml", "--replace")
    assert project.rows("get", "a", 2) == [(2, "two")]


def test_processes_that_race_to_load_build_a_table_once(project):
    project.write("t.parquet", {"k": range(1_000_000)})
    racers = [project.start("load", "t", "t.parquet", "--key", "k", stderr=subprocess.PIPE) for _ in range(4)]
    logs = [racer.communicate()[1].decode() for racer in racers]
    assert sorted("Loaded `t`" in log for log in logs) == [False, False, False, True], logs


def test_a_load_killed_at_any_moment_leaves_one_whole_version_and_no_litter(project):
    for rows in (300_000, 600_000):
        project.write(f"{rows}.parquet", {"k": [f"key{n}" for n in range(rows)]})
    started = time.perf_counter()
    project.run("load", "t", "600000.parquet", "--key", "k")
    duration = time.perf_counter() - started
    for step in range(1, 13):
        project.run("load", "t", "300000.parquet", "--key", "k")
        loader = project.start("load", "t", "600000.parquet", "--key", "k", "--quiet")
        time.sleep(duration * step / 10)
        loader.kill()
        loader.wait()
        [(rows,)] = project.rows("sql", "SELECT count(*) FROM t")
        assert rows in (300_000, 600_000)
        project.run("get", "t", f"key{rows - 1}")
    project.run("gc", "--all")
    assert len(list((project.store / "versions").iterdir())) == 1


def test_drop_and_gc(project):
    two_tables(project)
    assert "did you mean `a`?" in project.fails("drop", "aa")
    project.run("drop", "A")
    assert list(project.versions()) == ["b"]
    assert "Kept 1 old version" in project.run("gc").log
    assert "Removed 1 old version" in project.run("gc", "--all").log


def test_a_damaged_table_is_named_and_loading_it_again_repairs_it(project):
    two_tables(project)
    data = (project.store / "current/a.arrow").resolve()
    data.chmod(0o600)
    os.truncate(data, 100)
    assert "refmap load --force" in project.fails("get", "a", 1)
    project.run("load", "p.toml", "--force")
    assert project.rows("get", "a", 1) == [(1, "old")]


def test_the_nearest_store_is_used_and_a_new_one_is_announced(project):
    del project.env["REFMAP_STORE"]
    project.run("status")
    assert not (project.folder / ".refmap").exists()
    assert str(project.folder / ".refmap") in project.load("t", "k\n-5\n", "--key", "k").log
    project.folder = project.write("deeper/down/file", "").parent
    assert project.csv("get", "t", "-5") == [["k"], ["-5"]]
    assert 'no row of `t` has k = "6"' in project.fails("get", "t", "6")


@pytest.mark.parametrize(
    "arguments", [["load", "t"], ["load", "../t", "t.csv"], ["get", "t", "1", "2"], ["enrich"], ["nope"]]
)
def test_misuse_exits_with_2(project, arguments):
    project.load("t", "k\n1\n", "--key", "k")
    assert "Usage:" in project.fails(*arguments, status=2)


def test_a_source_with_no_rows_empties_a_table_only_by_force(project):
    project.load("t", "k\n1\n")
    assert "--force" in project.fails("load", "t", project.write("t.csv", "k\n"))
    assert "(0 rows" in project.run("load", "t", "t.csv", "--force").log


def test_a_swapped_parent_link_is_a_changed_source_and_its_rows_replace_the_old(project):
    project.write("monday/t.csv", "k,v\n1,a\n2,b\n")
    project.write("tuesday/t.csv", "k,v\n1,a\n3,c\n")
    link = project.folder / "latest"
    for day in ["monday", "tuesday"]:
        link.unlink(missing_ok=True)
        link.symlink_to(day)
        project.run("load", "t", "latest/t.csv", "--key", "k")
    assert project.rows("sql", "SELECT k FROM t") == [(1,), (3,)]
    shown = project.run("status").stdout.decode()
    assert project.versions()["t"][-8:] in shown and "ago" in shown


def test_a_table_does_not_depend_on_its_arrow_source_once_loaded(project, store):
    rows, source = pa.table({"k": range(10_000)}), project.folder / "t.arrow"
    with pa.ipc.new_file(source, rows.schema) as writer:
        writer.write_table(rows)
    table = store.load("t", source, key="k")
    os.truncate(source, 0)
    assert (table.to_arrow(), project.rows("get", "t", 9999)) == (rows, [(9999,)])


@pytest.mark.parametrize("file", ["data.arrow", "0.index"])
def test_a_table_that_has_lost_a_file_says_so_and_the_next_load_rebuilds_it(project, file):
    project.load("a", "k,v\n1,one\n", "--key", "k")
    (project.store / "versions" / project.versions()["a"] / file).unlink()
    assert f"{file} is damaged: it is missing" in project.fails("get", "a", 1, status=None)
    project.run("load", "a", "a.csv", "--key", "k")
    assert project.rows("get", "a", 1) == [(1, "one")]

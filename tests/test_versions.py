"""A bad source never replaces good data, and a table's past can be listed, compared and restored."""

import json

import pytest

GOOD = "k,v\n1,a\n2,b\n3,c\n4,d\n"


def rows(project):
    return project.rows("sql", "SELECT * FROM t")


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("k,v\n1,a\n", "shrink from 4 rows to 1"),
        ("k\n1\n2\n3\n", "lose the column `v`"),
        (GOOD + "total,4\n", "key `k` would change from integer to text"),
    ],
)
def test_a_suspect_reload_is_refused_until_it_is_forced(project, content, problem):
    project.load("t", GOOD, "--key", "k")
    before = rows(project)
    log = project.fails("load", "t", project.write("t.csv", content), "--key", "k")
    assert problem in log and "--force" in log
    assert rows(project) == before
    project.run("load", "t", "t.csv", "--key", "k", "--force")
    assert rows(project) != before


@pytest.mark.parametrize(
    ("check", "problem"),
    [
        ("min_rows = 5", "`min_rows` is 5"),
        ("max_rows = 3", "`max_rows` is 3"),
        ("require = ['k > 0', 'k < 3']", "`k < 3` is not true of 2 row(s)"),
        ("require = 'avg(k) > 9'", "is not true"),
    ],
)
def test_declared_checks_hold_even_against_force(project, check, problem):
    project.write("t.csv", GOOD)
    pipeline = project.write("p.toml", f"[tables.t]\nsource = 't.csv'\nchecks.{check}")
    assert problem in project.fails("load", pipeline, "--force")
    assert project.versions() == {}


def test_diff_lists_added_removed_and_changed_keys(project):
    project.load("t", "k,at,v,w\n1,1,a,x\n1,2,b,x\n2,1,c,x\n", "--key", "k", "--asof", "at")
    project.load("t", "k,at,v,w,new\n3,1,d,x,1\n1,2,B,,1\n1,1,a,x,1\n", "--key", "k", "--asof", "at")
    assert project.rows("diff", "t") == [("added", 3, 1, None), ("removed", 2, 1, None), ("changed", 1, 2, "v, w")]
    assert "the column `new` was added" in project.run("diff", "t").log


def test_a_rollback_holds_until_the_source_changes_again(project):
    versions = []
    for value in "abc":
        project.load("t", f"k,v\n1,{value}\n", "--key", "k")
        versions.append(project.versions()["t"])
    history = project.run("history", "t").stdout.decode()
    assert sorted(versions, key=history.index) == versions[::-1]
    for expected in "ba":
        project.run("rollback", "t")
        assert "unchanged" in project.run("load", "t", "t.csv", "--key", "k").log
        assert rows(project) == [(1, expected)]
    assert "no earlier version" in project.fails("rollback", "t")
    project.run("rollback", "t", versions[2][-8:])
    assert rows(project) == [(1, "c")]
    project.load("t", "k,v\n1,d\n", "--key", "k")
    assert rows(project) == [(1, "d")]


def test_merge_upserts_and_deletes_by_key(project):
    project.load("t", "k,v\n01,a\n2,b\n3,c\n4,d\n", "--key", "k")
    log = project.run("load", "t", project.write("d.csv", "V,k,_delete\n7,2,\n8,1,false\n,3,true\n"), "--merge").log
    assert "1 added, 1 replaced, 1 deleted" in log
    project.run("load", "t", project.write("d.csv", "k\n4\n"), "--merge", "--delete")
    assert "no column `v`" in project.fails("load", "t", "d.csv", "--merge")
    assert "not unique" in project.fails("load", "t", project.write("d.csv", "k,v\n5,x\n5,y\n"), "--merge")
    project.run("load", "t", "t.csv", "--key", "k")
    assert rows(project) == [("01", "a"), ("2", "7"), ("1", "8")]


def test_a_job_is_reproduced_from_its_snapshot(project):
    project.write("t.csv", "k,v\n1,old\n")
    job = [
        "enrich",
        project.write("p.toml", "[tables.t]\nsource = 't.csv'\nkey = 'k'\n[[stage]]\nlookup = 't'"),
        project.write("e.csv", "k\n1\n"),
    ]
    project.run(*job, "--out", "out")
    snapshot = json.loads((project.folder / "out/_report.json").read_text())["snapshot"]
    project.write("t.csv", "k,v\n1,new\n")
    assert project.rows(*job) == [(1, "new")]
    assert project.rows(*job, "--snapshot", snapshot) == [(1, "old")]
    project.run("gc", "--all")
    assert "has been collected" in project.fails(*job, "--snapshot", snapshot)


def test_verify_finds_a_flipped_byte_in_any_file_and_lookups_survive_it(project):
    content = "k,at,v\n" + "".join(f"key{n % 7},{n // 2},v{n}\n" for n in range(200))
    project.load("t", content, "--key", "k", "--asof", "at", "--duplicates", "all")
    project.run("verify")
    files = [path for path in project.store.glob("versions/*/*") if path.name != "pin"]
    assert len(files) == 4
    for path in files:
        whole = path.read_bytes()
        path.chmod(0o600)
        for position in range(0, len(whole), len(whole) // 12):
            path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x81]) + whole[position + 1 :])
            assert path.name in project.fails("verify")
            assert project.run("get", "t", "key3", "50", status=None).returncode in (0, 1)
        path.write_bytes(whole)


def test_a_quota_refuses_a_load_and_leaves_nothing(project):
    project.load("t", GOOD, "--key", "k")
    project.run("quota", "100KiB")
    assert "quota is 102400" in project.fails("load", "u", project.write("u.parquet", {"k": range(50_000)}))
    assert json.loads(project.run("status", "--json").stdout)["used_bytes"] < 102400
    project.run("quota", "0")
    project.run("load", "u", "u.parquet")
    assert "in 2 tables is in memory" in project.run("warm").log

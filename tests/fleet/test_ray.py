import subprocess
import sys

from serving import READ

JOB = """
import sys, pyarrow as pa, ray, refmap

ray.init(_node_ip_address="127.0.0.1", num_cpus=2, include_dashboard=False, object_store_memory=100 << 20)
enrich = refmap.portable(refmap.open().pipeline("p.toml"), sys.argv[1], token=sys.argv[2], store=sys.argv[3])
events = ray.data.from_arrow([pa.table({"k": [k, 3]}) for k in [1, 2]])
rows = events.map_batches(enrich, batch_format="pyarrow").take_all()
assert sorted((row["k"], row["v"]) for row in rows if row["v"]) == [(1, "one"), (2, "two")] and len(rows) == 4, rows
"""


def test_a_pipeline_maps_ray_batches_on_a_host_that_has_to_pull(project, server, host):
    other = host("other")
    env = project.env | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    command = [sys.executable, "-c", JOB, server.url, READ, other.store]
    subprocess.run(command, cwd=project.folder, env=env, check=True, timeout=300)
    assert other.versions() == project.versions()

"""Seeded mutations of the JSON that refmap reads: each is used or refused, and none is a crash."""

import copy
import json
import random
import uuid

import pyarrow as pa
import pyarrow.flight as flight

ODD = [
    None,
    True,
    -1,
    0,
    1,
    2**31,
    2**64 - 1,
    1e300,
    "",
    "../x",
    "k",
    str(uuid.UUID(int=1)),
    [],
    [2, 1],
    ["k", "k"],
    {},
]


def mutants(document, count):
    def places(value):
        keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
        for key in keys:
            yield value, key
            yield from places(value[key])

    generator = random.Random(1)
    for _ in range(count):
        mutant = copy.deepcopy(document)
        parent, key = generator.choice(list(places(mutant)))
        parent[key] = generator.choice(ODD)
        if generator.random() < 0.1:
            del parent[key]
        yield json.dumps(mutant)


def test_manifests(project):
    project.load("t", "k,at,v\n1,5,a\n1,5,b\n", "--key", "k", "--asof", "at", "--duplicates", "all")
    manifest, statuses = project.store / "manifest.json", set()
    for text in mutants(json.loads(manifest.read_text()), 300):
        manifest.write_text(text)
        statuses |= {project.run(*command, status=None).returncode for command in [["get", "t", 1, 6], ["status"]]}
    assert statuses == {0, 1}


def test_tickets(server):
    version, outcomes = server.project.versions()["t"], set()
    server.action("create_array", {"array": "a", "shape": [4], "dtype": "<i4"})
    tickets = [
        {"table": "t", "version": version, "columns": ["k", "v"], "rows": [0, 2]},
        {"array": "a", "bytes": [0, 8]},
        {"owner": "t", "id": version, "file": "data.arrow", "start": 2**40},
    ]
    for text in (text for ticket in tickets for text in mutants(ticket, 200)):
        try:
            outcomes.add(type(server.get(text)))
        except (flight.FlightError, pa.ArrowException, OSError) as error:
            # A file's bytes are no Arrow data, which is pyarrow's own complaint.
            is_failure = isinstance(error, flight.FlightInternalError | flight.FlightUnavailableError)
            assert not is_failure or "never sent a data message" in str(error), text
            outcomes.add(Exception)
    assert outcomes == {pa.Table, Exception} and not any("panic" in line for line in server.log)

import ssl

import pyarrow as pa
import pyarrow.flight as flight
import pytest
import refmap
import trustme
from serving import READ, WRITE, bearer, path

ROWS = pa.table({"k": [1]})


def test_every_call_needs_the_token_and_writes_need_the_second(server):
    client, wrong = server.client, bearer(READ[:-1])
    calls = [
        lambda: list(client.list_flights(options=wrong)),
        lambda: client.list_actions(),
        lambda: client.get_flight_info(path("t"), wrong),
        lambda: client.get_schema(path("t"), wrong),
        lambda: client.do_get(flight.Ticket("t"), wrong).read_all(),
        lambda: client.do_exchange(path("lookup", "t"), wrong)[1].read_all(),
        lambda: server.put(path("u"), ROWS, token=""),
        lambda: server.action("status", token="x"),
        lambda: client.authenticate_basic_token("user", "wrong"),
    ]
    for call in calls:
        with pytest.raises((flight.FlightUnauthenticatedError, OSError), match="unauthenticated error"):
            call()
    for call in [lambda: server.put(path("u"), ROWS, READ), lambda: server.action("drop", ["t"], READ)]:
        with pytest.raises(flight.FlightUnauthorizedError):
            call()
    assert client.authenticate_basic_token("user", READ) == (b"authorization", f"Bearer {READ}".encode())
    routes = ["/", "/health", "/ready", "/status", "/metrics", "/tables/t/1"]
    assert [server.http(route, token="wrong")[0] for route in routes] == [200, 200, 200, 401, 401, 401]
    seen = "".join([*server.log, server.http("/status")[1], server.http("/metrics")[1]])
    assert READ[:-1] not in seen and WRITE not in seen


def test_by_default_the_token_is_generated_privately_and_nothing_can_be_written(project, serve):
    project.load("t", "k,v\n1,one\n", "--key", "k")
    server = serve(REFMAP_TOKEN="", REFMAP_WRITE_TOKEN="")
    file = project.store / "token"
    assert file.stat().st_mode & 0o777 == 0o600
    assert server.http("/status", token="")[0] == 401
    assert project.rows("get", "t", 1, "--server", server.url) == [(1, "one")]
    with pytest.raises(flight.FlightUnauthorizedError, match="read-only"):
        server.put(path("u"), ROWS, file.read_text().strip())
    assert "another server" in project.fails("serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")


@pytest.mark.parametrize(
    "flags", [["--listen", "0.0.0.0:0"], ["--http", "[::]:0"], ["--listen", "0.0.0.0:0", "--insecure", "--no-auth"]]
)
def test_an_address_beyond_loopback_is_refused_before_it_is_opened(project, flags):
    assert "--" in project.fails("serve", *flags, status=2)


def test_without_auth_only_loopback_names_are_answered(serve):
    server = serve("--no-auth", REFMAP_WRITE_TOKEN="")
    server.put(path("u"), ROWS, token="")
    assert server.client.do_get(flight.Ticket("u")).read_all() == ROWS
    assert [server.http("/status", Host=host)[0] for host in ["localhost:1", "rebound.example"]] == [200, 403]


def test_tls_covers_both_ports(project, serve):
    authority = trustme.CA()
    pem = project.write("server.pem", authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes())
    ca = project.write("ca.pem", authority.cert_pem.bytes())
    server = serve("--tls-cert", pem, "--tls-key", pem)
    server.client = flight.connect(server.url, tls_root_certs=ca.read_bytes())
    server.put(path("u"), ROWS)
    assert refmap.connect(server.url, READ, tls_ca=ca).table("u").to_arrow() == ROWS
    assert server.http("/status", context=ssl.create_default_context(cafile=ca))[0] == 200
    with pytest.raises(refmap.UnavailableError, match="certificate"):
        refmap.connect(server.url, READ).tables()


def test_both_ports_default_to_loopback(project):
    shown = project.run("serve", "--help").stdout.decode()
    assert "[default: 127.0.0.1:8815]" in shown and "[default: 127.0.0.1:8816]" in shown

import datetime as dt
import threading
import time
from decimal import Decimal

import adbc_driver_flightsql.dbapi as adbc
import pyarrow as pa
import pyarrow.flight as flight
import pytest
from serving import READ, bearer, eventually

ENDLESS = "SELECT max(value % 7) FROM range(1000000000000)"


STEPS = "".join(f", c{n + 1} AS (SELECT * FROM c{n} UNION ALL SELECT * FROM c{n})" for n in range(40))
DOUBLING = f"WITH c0 AS (SELECT 1){STEPS} SELECT * FROM c40"


def connect(server, **login):
    login = login or {"adbc.flight.sql.authorization_header": f"Bearer {READ}"}
    return adbc.connect(server.url, db_kwargs=login, autocommit=True)


def query(server, sql, parameters=None):
    with connect(server) as connection, connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall()


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("SELECT min(k), count(*) FROM t", [(1, 2)]),
        ("SELECT a.v, b.v FROM t a LEFT JOIN t b ON a.k + 1 = b.k", [("one", "two"), ("two", None)]),
        ("SELECT * FROM t WHERE false", []),
        (
            "SELECT arrow_cast(v, 'Dictionary(Int8, Utf8)'), arrow_cast(v, 'Utf8View') AS w FROM refmap.main.t LIMIT 1",
            [("one", "one")],
        ),
    ],
)
def test_the_announced_schema_is_the_one_sent(server, sql, rows):
    assert query(server, sql) == rows


def test_parameters_are_values_and_use_the_index(server):
    with connect(server) as connection, connection.cursor() as cursor:
        assert cursor.adbc_prepare("SELECT v FROM t WHERE k = ?").types == [pa.int64()]
        for key, rows in [(1, [("one",)]), (2, [("two",)]), (None, [])]:
            cursor.execute("SELECT v FROM t WHERE k = ?", [key])
            assert cursor.fetchall() == rows
    values = [
        "' OR ''='",
        0.5,
        True,
        b"\0\xff",
        Decimal("2.50"),
        dt.date(2027, 1, 2),
        dt.datetime(2027, 1, 2, 3, tzinfo=dt.UTC),
    ]
    columns = ", ".join(f"${n + 1} AS c{n}" for n in range(len(values)))
    assert query(server, f"SELECT {columns}", values) == [tuple(values)]
    assert "IndexScan" in str(query(server, "EXPLAIN SELECT v FROM t WHERE k = ?", [1]))


def test_drivers_can_log_in_and_browse(server):
    with connect(server, username="anyone", password=READ) as connection:
        assert connection.adbc_get_info()["vendor_name"] == "refmap"
        assert connection.adbc_get_table_types() == ["TABLE"]
        assert connection.adbc_get_table_schema("t").names == ["k", "v"]
        [catalog] = connection.adbc_get_objects().read_all().to_pylist()
        [table] = catalog["catalog_db_schemas"][0]["db_schema_tables"]
        assert [column["column_name"] for column in table["table_columns"]] == ["k", "v"]
    with pytest.raises(adbc.Error, match="token is missing or wrong"):
        connect(server, username="anyone", password="wrong")


def field(number, value):
    """A short protobuf field of bytes."""
    return bytes([number << 3 | 2, len(value)]) + value


def sql_command(name, body):
    return flight.FlightDescriptor.for_command(
        field(1, b"type.googleapis.com/arrow.flight.protocol.sql." + name) + field(2, body)
    )


def test_primary_keys_and_cancellation(server):
    info = server.client.get_flight_info(sql_command(b"CommandGetPrimaryKeys", field(3, b"t")), bearer(READ))
    assert server.get(info.endpoints[0].ticket).select(["column_name", "key_sequence"]).to_pylist() == [
        {"column_name": "k", "key_sequence": 1}
    ]

    info = server.client.get_flight_info(
        sql_command(b"CommandStatementQuery", field(1, ENDLESS.encode())), bearer(READ)
    )
    running = server.client.do_get(info.endpoints[0].ticket, bearer(READ))
    request = field(1, field(3, field(1, field(1, info.endpoints[0].ticket.ticket))))
    list(server.client.do_action(("CancelFlightInfo", request), bearer(READ)))
    with pytest.raises(flight.FlightCancelledError):
        # `read_all` would turn the cancellation into a KeyboardInterrupt.
        list(running)


def test_a_query_stops_when_its_client_leaves(server):
    with connect(server) as connection, connection.cursor() as cursor, pytest.raises(adbc.Error):
        threading.Timer(0.5, cursor.adbc_cancel).start()
        cursor.execute(ENDLESS)
        cursor.fetchall()
    eventually(lambda: server.active_requests() == 0)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        (ENDLESS, "--query-timeout"),
        ("SELECT * FROM range(100000000) ORDER BY value % 1000003", "more memory"),
        ("SELECT '" + "x" * (2 << 20) + "'", "up to 1 MiB"),
        ("SELECT " + "(" * 5000 + "1" + ")" * 5000, "recursion"),
        ("SELECT 1" + " UNION ALL SELECT 1" * 20_000, "too many"),
        (DOUBLING, "too many"),
        ("COPY (SELECT 1) TO 'o.csv'", "only SELECT"),
        ("EXPLAIN ANALYZE COPY (SELECT 1) TO 'o.csv'", "cannot parse|only SELECT"),
        ("SELECT * FROM 'p.toml'", "no table"),
    ],
    ids=lambda text: text[:24],
)
def test_a_query_past_a_limit_is_refused_and_the_server_goes_on(project, serve, sql, message):
    server = serve("--query-timeout", "2s", "--query-memory", "16MiB")
    start = time.monotonic()
    with pytest.raises((adbc.Error, OSError, pa.ArrowException), match=message):
        query(server, sql)
    assert time.monotonic() - start < 30
    assert query(server, "SELECT 1") == [(1,)]
    assert not (project.folder / "o.csv").exists()


def test_a_prepared_query_announces_its_result_as_plain_text_and_bytes(server):
    sql = "SELECT CAST(k AS TEXT) AS s, arrow_cast(v, 'BinaryView') AS b FROM t WHERE k = ?"
    with connect(server) as connection, connection.cursor() as cursor:
        announced = cursor.adbc_execute_schema(sql)
        cursor.execute(sql, [1])
        result = cursor.fetch_arrow_table()
    assert announced == result.schema and announced.types == [pa.string(), pa.binary()]
    assert result.to_pylist() == [{"s": "1", "b": b"one"}]


@pytest.mark.parametrize("with_schemas", [False, True])
def test_tables_are_listed_in_the_shape_that_flight_sql_specifies(server, with_schemas):
    include_schema = bytes([5 << 3, with_schemas])
    info = server.client.get_flight_info(sql_command(b"CommandGetTables", include_schema), bearer(READ))
    listed = server.get(info.endpoints[0].ticket)
    fields = [("catalog_name", pa.string(), True), ("db_schema_name", pa.string(), True)]
    fields += [("table_name", pa.string(), False), ("table_type", pa.string(), False)]
    fields += [("table_schema", pa.binary(), False)] * with_schemas
    assert info.schema == listed.schema == pa.schema(pa.field(*parts) for parts in fields)
    assert listed["table_name"].to_pylist() == ["t"]


@pytest.mark.parametrize("prefix", ["", "EXPLAIN ANALYZE "])
def test_a_statement_that_changes_anything_is_refused_direct_or_prepared(server, prefix):
    for statement in ["COPY t TO 'o.csv'", "DROP TABLE t", "SET datafusion.execution.batch_size = 1"]:
        direct = sql_command(b"CommandStatementQuery", field(1, (prefix + statement).encode()))
        with pytest.raises(pa.ArrowInvalid, match="cannot parse|only SELECT"):
            server.client.get_flight_info(direct, bearer(READ))
        with connect(server) as connection, connection.cursor() as cursor:
            with pytest.raises(adbc.Error, match="cannot parse|only SELECT"):
                cursor.adbc_prepare(prefix + statement)
    assert query(server, "SELECT count(*) FROM t") == [(2,)]
    assert not (server.project.folder / "o.csv").exists()

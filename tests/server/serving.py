import json
import subprocess
import threading
import time
import urllib.error
import urllib.request

import pyarrow as pa
import pyarrow.flight as flight

READ, WRITE = "read-secret", "write-secret"
PIPELINE = """
[tables.t]
source = "t.csv"
key = "k"
[[stage]]
lookup = "t"
[[stage]]
filter = "k >= 0"
"""


def bearer(token):
    return flight.FlightCallOptions(headers=[(b"authorization", f"Bearer {token}".encode())])


def path(*parts):
    return flight.FlightDescriptor.for_path(*parts)


def command(**target):
    return flight.FlightDescriptor.for_command(json.dumps(target))


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


class Server:
    """The real binary, on loopback ports that the system chooses."""

    def __init__(self, project, *arguments, port=0, **env):
        project.env |= {"REFMAP_TOKEN": READ, "REFMAP_WRITE_TOKEN": WRITE} | env
        ports = ["--listen", f"127.0.0.1:{port}", "--http", "127.0.0.1:0"]
        self.project, self.log = project, []
        self.process = project.start("serve", *ports, *arguments, stderr=subprocess.PIPE, text=True)
        threading.Thread(target=lambda: self.log.extend(self.process.stderr), daemon=True).start()
        eventually(lambda: any("listening" in line for line in self.log) or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        listening = json.loads(next(line for line in self.log if "listening" in line))
        self.url, self.http_url = listening["flight"], listening["http"]
        self.port = int(self.url.rpartition(":")[2])
        self.client = flight.connect(self.url)

    def http(self, route, token=READ, context=None, **headers):
        request = urllib.request.Request(self.http_url + route, headers={"Authorization": f"Bearer {token}", **headers})
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )
        try:
            with opener.open(request, timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def wait_until_ready(self):
        eventually(lambda: self.http("/ready")[0] == 200)

    def active_requests(self):
        """Not counting this one."""
        metrics = self.http("/metrics")[1].splitlines()
        return int(next(line for line in metrics if line.startswith("refmap_requests_active")).split()[-1]) - 1

    def get(self, ticket, token=READ):
        ticket = json.dumps(ticket) if isinstance(ticket, dict) else ticket
        return self.client.do_get(
            flight.Ticket(ticket) if isinstance(ticket, str) else ticket, bearer(token)
        ).read_all()

    def put(self, descriptor, table, token=WRITE):
        writer, _ = self.client.do_put(descriptor, table.schema, bearer(token))
        with writer:
            writer.write_table(table)

    def exchange(self, descriptor, columns):
        table = pa.table(columns)
        writer, reader = self.client.do_exchange(descriptor, bearer(READ))
        with writer:
            writer.begin(table.schema)
            writer.write_table(table)
            writer.done_writing()
            return reader.read_all()

    def action(self, name, body=None, token=WRITE):
        [result] = self.client.do_action((name, json.dumps(body).encode()), bearer(token))
        return json.loads(result.body.to_pybytes())

    def stop(self):
        self.client.close()
        self.process.kill()
        self.process.wait()

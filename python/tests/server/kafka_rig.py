"""A mock broker, a mock schema registry, and a gate that puts TLS and SASL before the broker."""

import base64
import contextlib
import hashlib
import hmac
import http.server
import io
import json
import socket
import socketserver
import ssl
import struct
import threading

import confluent_kafka
import fastavro

METADATA, FIND_COORDINATOR, SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 3, 10, 17, 18, 36


class Broker:
    """librdkafka's mock. It makes a topic of four partitions for the first message."""

    def __init__(self):
        self.producer = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 3})
        [broker] = self.producer.list_topics(timeout=60).brokers.values()
        self.port, self.address = broker.port, f"{broker.host}:{broker.port}"

    def send(self, payloads, partition=0):
        for payload in payloads:
            self.producer.produce("clicks", payload, partition=partition)
        assert self.producer.flush(60) == 0


def server_tls(certificates):
    """It asks for the client's certificate too."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificates / "ca.pem")
    context.load_cert_chain(certificates / "cert.pem", certificates / "key.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    return context


class Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, handler, tls):
        super().__init__(("127.0.0.1", 0), handler)
        self.tls, self.port = tls, self.server_address[1]
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def finish_request(self, request, client_address):
        with contextlib.suppress(OSError, EOFError):
            stream = self.tls.wrap_socket(request, server_side=True) if self.tls else request
            with stream:
                super().finish_request(stream, client_address)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Registry(Listener):
    def __init__(self, tls=None, login=None):
        self.entries, self.schemas, self.asked = {}, {}, []
        self.authorization = login and "Basic " + base64.b64encode(login.encode()).decode()
        # A status for every answer, and an event that every answer waits for.
        self.status, self.awake = None, threading.Event()
        self.awake.set()
        super().__init__(RegistryHandler, tls)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def add(self, number, fields, references=None):
        """Registers a record's schema. `references` are the named schemas that it uses."""
        named, listed = {}, []
        for name, schema in (references or {}).items():
            fastavro.parse_schema(schema, named)
            self.entries[f"/subjects/{name}/versions/1"] = {"schema": json.dumps(schema)}
            listed.append({"name": name, "subject": name, "version": 1})
        fields = [{"name": name, "type": kind} for name, kind in fields.items()]
        schema = {"type": "record", "name": "Click", "namespace": "shop", "fields": fields}
        self.schemas[number] = fastavro.parse_schema(schema, named)
        entry = {"schema": json.dumps(schema), "references": listed}
        self.entries[f"/schemas/ids/{number}"] = entry

    def encode(self, number, **record):
        body = io.BytesIO()
        fastavro.schemaless_writer(body, self.schemas[number], record)
        return struct.pack(">BI", 0, number) + body.getvalue()


class RegistryHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        registry = self.server
        registry.asked.append(self.path)
        registry.awake.wait(60)
        if registry.status or self.headers["Authorization"] != registry.authorization:
            status, answer = registry.status or 401, {}
        elif self.path in registry.entries:
            status, answer = 200, registry.entries[self.path]
        else:
            status, answer = 404, {"error_code": 40403}
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Gate(Listener):
    """Passes requests to the broker once the client has logged in as `ann`."""

    def __init__(self, broker, tls, mechanism, password):
        self.broker, self.mechanism, self.password = broker, mechanism, password
        super().__init__(GateHandler, tls)
        self.address = f"127.0.0.1:{self.port}"


def read_frame(stream):
    head = stream.read(4)
    if len(head) < 4:
        raise EOFError
    return stream.read(int.from_bytes(head, "big"))


def framed(body):
    return len(body).to_bytes(4, "big") + body


class GateHandler(socketserver.StreamRequestHandler):
    def handle(self):
        gate = self.server
        self.is_in, login = gate.mechanism is None, self.log_in()
        next(login)
        with socket.create_connection(("127.0.0.1", gate.broker.port)) as upstream:
            answers = upstream.makefile("rb")
            while True:
                request = read_frame(self.rfile)
                api, version, _, client_id_bytes = struct.unpack_from(">hhih", request)
                number, body = request[4:8], request[10 + client_id_bytes :]
                if api == SASL_HANDSHAKE:
                    error = 0 if body[2:].decode() == gate.mechanism else 33
                    answer = number + struct.pack(">hi", error, 0)
                elif api == SASL_AUTHENTICATE:
                    reply = login.send(body[4:])
                    error = 58 if reply is None else 0
                    answer = number + struct.pack(">hh", error, -1) + framed(reply or b"")
                elif api == API_VERSIONS or self.is_in:
                    upstream.sendall(framed(request))
                    answer = self.amended(api, version, read_frame(answers))
                else:
                    return
                self.wfile.write(framed(answer))

    def amended(self, api, version, answer):
        if api in (METADATA, FIND_COORDINATOR):
            ports = [self.server.broker.port, self.server.port]
            return answer.replace(*[b"127.0.0.1" + port.to_bytes(4, "big") for port in ports])
        if api == API_VERSIONS and version < 3:
            count = int.from_bytes(answer[6:10], "big") + 2
            sasl = struct.pack(">6h", SASL_HANDSHAKE, 0, 1, SASL_AUTHENTICATE, 0, 0)
            return answer[:6] + count.to_bytes(4, "big") + sasl + answer[10:]
        return answer

    def log_in(self):
        """Is sent the client's messages, and yields the replies: None for a refusal."""
        first = yield
        mechanism, password = self.server.mechanism, self.server.password.encode()
        if mechanism == "PLAIN":
            self.is_in = first == b"\0ann\0" + password
            yield b"" if self.is_in else None
        digest, bare = "sha" + mechanism[-3:], first.removeprefix(b"n,,")
        user, nonce = bare.split(b",")
        challenge = nonce + b"gate,s=" + base64.b64encode(b"salt") + b",i=4096"
        final, proof = (yield challenge).split(b",p=")
        salted = hashlib.pbkdf2_hmac(digest, password, b"salt", 4096)
        dialogue = b",".join([bare, challenge, final])
        key = hmac.digest(salted, b"Client Key", digest)
        signature = hmac.digest(hashlib.new(digest, key).digest(), dialogue, digest)
        wanted = bytes(a ^ b for a, b in zip(key, signature, strict=True))
        self.is_in = user == b"n=ann" and base64.b64decode(proof) == wanted
        own = hmac.digest(hmac.digest(salted, b"Server Key", digest), dialogue, digest)
        yield b"v=" + base64.b64encode(own) if self.is_in else None

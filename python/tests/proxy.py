"""A proxy on loopback that cuts its connections."""

import contextlib
import socket
import threading


class Proxy:
    """Passes on `budget` bytes of each connection's answers, and then cuts it.

    It also cuts a connection at the first answer that holds `fatal`, once. No answer passes while
    `is_open` is clear.
    """

    def __init__(self, port, budget=None, fatal=None):
        self.target, self.budget, self.fatal, self.cuts = port, budget, fatal, 0
        self.is_open = threading.Event()
        self.is_open.set()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self.accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.is_open.set()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                threading.Thread(target=self.serve, args=[client], daemon=True).start()

    def serve(self, client):
        with (
            contextlib.suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self.target)) as server,
        ):
            for end in [client, server]:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            threading.Thread(target=self.ask, args=[client, server], daemon=True).start()
            self.answer(server, client)
            for end in [client, server]:
                end.shutdown(socket.SHUT_RDWR)

    @staticmethod
    def ask(client, server):
        with contextlib.suppress(OSError):
            while data := client.recv(1 << 16):
                server.sendall(data)
            server.shutdown(socket.SHUT_WR)

    def answer(self, server, client):
        left = self.budget or 1 << 60
        while data := server.recv(1 << 16):
            self.is_open.wait()
            if self.fatal and self.fatal in data:
                self.fatal, left = None, 0
            client.sendall(data[:left])
            left -= len(data)
            if left <= 0:
                self.cuts += 1
                return

"""A TCP relay on loopback that can lose replies, drop connections and go silent."""

import socket
import threading
from contextlib import suppress

from tests.rig.programs import bound_socket


class Relay:
    def __init__(self, port):
        self.target_port = port
        self.lose_reply_to = None  # the next request that holds these bytes is never answered
        self.lost = 0
        self.passing = threading.Event()
        self.passing.set()
        self._sockets = set()
        self._listener = bound_socket()
        self._listener.listen(128)
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.passing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.drop_connections()

    def drop_connections(self):
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                threading.Thread(target=self._connect, args=(client,), daemon=True).start()

    def _connect(self, client):
        with (
            client,
            suppress(OSError),
            socket.create_connection(("127.0.0.1", self.target_port)) as server,
        ):
            pair, doomed = {client, server}, threading.Event()
            self._sockets |= pair
            replies = threading.Thread(target=self._pump, args=(server, client, doomed, False))
            replies.daemon = True
            replies.start()
            self._pump(client, server, doomed, True)
            replies.join()
            self._sockets -= pair

    def _pump(self, source, sink, doomed, is_request):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                self.passing.wait()
                if is_request and self.lose_reply_to is not None and self.lose_reply_to in data:
                    self.lose_reply_to = None
                    doomed.set()
                elif doomed.is_set() and not is_request:
                    self.lost += 1
                    break
                sink.sendall(data)
        for each in (source, sink):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

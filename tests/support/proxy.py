"""A TCP proxy on loopback that can fail, stall or drop what passes through it."""

import contextlib
import socket
import socketserver
import threading

_UNAVAILABLE = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class _Link(socketserver.BaseRequestHandler):
    def handle(self):
        proxy, near = self.server, self.request
        with contextlib.suppress(OSError), socket.create_connection(proxy.upstream) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = threading.Thread(target=self._pump, args=(far, near, False), daemon=True)
            answers.start()
            self._pump(near, far, True)
            answers.join()

    def _pump(self, source, sink, is_request):
        proxy = self.server
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                mode = proxy.mode
                proxy.hits += mode is not None
                if mode == "stall":
                    proxy.healed.wait()
                elif mode == "fail" and is_request:
                    source.sendall(_UNAVAILABLE if proxy.speaks_http else b"")
                    break
                elif mode == "drop" and not is_request:
                    break
                proxy.pace(len(data))
                if not is_request:
                    proxy.count_answer(len(data))
                sink.sendall(data)
            else:
                sink.shutdown(socket.SHUT_WR)
                return
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy(socketserver.ThreadingTCPServer):
    """`fail` refuses requests. `drop` delivers them and loses the answer. `stall` holds both."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, port, *, speaks_http=True, pace=lambda size: None):
        super().__init__(("127.0.0.1", 0), _Link)
        self.upstream, self.port = ("127.0.0.1", int(port)), self.server_address[1]
        self.speaks_http, self.pace = speaks_http, pace
        # `hits` counts the pieces of traffic that have met the latest fault.
        self.mode, self.hits, self.healed = None, 0, threading.Event()
        self.answered, self.stall_at, self._counting = 0, None, threading.Lock()

    def count_answer(self, size):
        """`answered` is the bytes that the server has sent. At `stall_at` of them, it stalls."""
        with self._counting:
            self.answered += size
            if self.stall_at is not None and self.answered >= self.stall_at:
                self.stall_at = None
                self.spoil("stall")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.heal()
        self.shutdown()
        self.server_close()

    def spoil(self, mode):
        self.healed.clear()
        self.mode, self.hits = mode, 0

    def heal(self):
        self.mode = None
        self.healed.set()

    def reroute(self, text):
        """`text`, with the upstream's address replaced by this proxy's."""
        return text.replace(f"127.0.0.1:{self.upstream[1]}", f"127.0.0.1:{self.port}")

"""Joins each connection on the listening socket that is standard input to a loopback port."""

import contextlib
import socket
import sys
import threading


def copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def join(outer):
    with outer, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", sys.argv[1])) as inner:
        threading.Thread(target=copy, args=(inner, outer)).start()
        copy(outer, inner)


if __name__ == "__main__":
    entrance = socket.socket(fileno=0)
    while True:
        threading.Thread(target=join, args=(entrance.accept()[0],)).start()

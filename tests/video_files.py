"""Small videos, and servers on loopback that stream them."""

import io
import re
import socketserver
import ssl
import struct
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction

import av
import numpy as np
from PIL import Image


def numbered(number, size=(96, 64)):
    """A frame whose grey level tells its number."""
    return np.full((size[1], size[0], 3), 20 + 8 * number % 200, np.uint8)


def number_of(image):
    return round((np.asarray(image).mean() - 20) / 8)


def video(path, frames, rate=Fraction(30000, 1001), rotation=0, codec="h264", pixel_shape=1, **options):
    with av.open(str(path), "w", **options) as container:
        stream = container.add_stream(codec, rate, {"preset": "ultrafast"} if codec == "h264" else {})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.cctx.sample_aspect_ratio = Fraction(pixel_shape)
        if rotation:
            stream.set_display_rotation(rotation)
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return path


def opened(path):
    """A video's rate, and its frames as they are stored."""
    with av.open(str(path)) as container:
        return float(container.streams.video[0].average_rate), list(container.decode(video=0))


def certificate(folder, host="IP:127.0.0.1"):
    """The file of a new self-signed certificate, and a server's context that shows it."""
    public, key = folder / "certificate.pem", folder / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    options = "-addext", f"subjectAltName={host}", "-out", public, "-keyout", key
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(public, key)
    return public, context


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            if self.server.connections:
                self.server.talk(self, self.server.connections.pop(0))

    def read_request(self):
        return b"".join(iter(lambda: self.rfile.readline().strip() + b"\n", b"\n")).decode()


def file_over_http(handler, content):
    handler.read_request()
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(content), content))


def mjpeg_over_http(handler, frames):
    handler.read_request()
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=next\r\n\r\n")
    for pixels in frames:
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
        head = b"--next\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % file.tell()
        handler.wfile.write(head + file.getvalue() + b"\r\n")
        time.sleep(0.005)


def h264_over_rtsp(handler, frames):
    """RTP is interleaved in the one TCP connection, with a packet for each unit of H.264."""
    description = (
        "v=0\r\ns=test\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:0\r\n"
    )
    request = ""
    while not request.startswith("PLAY"):
        if not (request := handler.read_request()):
            return
        body = description if request.startswith("DESCRIBE") else ""
        handler.wfile.write(
            f"RTSP/1.0 200 OK\r\n{re.search('CSeq: .*', request)[0]}\r\nSession: 1\r\n"
            f"Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
    encoder, sent = av.CodecContext.create("h264", "w"), 0
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = 96, 64, "yuv420p", Fraction(1, 25)
    encoder.options = {"preset": "ultrafast", "tune": "zerolatency"}
    for number, pixels in enumerate(frames):
        for packet in encoder.encode(av.VideoFrame.from_ndarray(pixels)):
            units = re.split(b"\0?\0\0\1", bytes(packet))[1:]
            for unit in units:
                last, sent = unit is units[-1], sent + 1
                header = struct.pack(">BBHII", 0x80, 96 | last << 7, sent, 3600 * number, 1)
                handler.wfile.write(struct.pack(">cBH", b"$", 0, len(header + unit)) + header + unit)
        time.sleep(0.005)


@contextmanager
def serving(talk, *connections, tls=None):
    """Yields host:port. Each connection is served the next of `connections`, and later ones are hung up on."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Handler) as server:
        server.talk, server.connections, server.daemon_threads = talk, list(connections), True
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()

import random
import threading
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer

from curl_cffi import requests

IMAGES = 120


class ImageStore(BaseHTTPRequestHandler):
    def do_GET(self):
        body = random.Random(self.path).randbytes(20_000)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def download(session, url):
    response = session.get(url)
    if response.status_code != 200:
        raise OSError(f"{url}: status {response.status_code}")
    return response.content


def main():
    store = HTTPServer(("127.0.0.1", 0), ImageStore)
    threading.Thread(target=store.serve_forever, daemon=True).start()
    session = requests.Session()
    checksums = set()
    for number in range(IMAGES):
        image = download(session, f"http://127.0.0.1:{store.server_port}/images/{number}.jpg")
        checksums.add(zlib.crc32(image))
    store.shutdown()
    print(f"{len(checksums)} distinct images")


if __name__ == "__main__":
    main()

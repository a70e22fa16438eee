"""A stand-in for a mail service, which writes each message to sent.log: python3 mail_server.py PORT"""

import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = self.rfile.read(int(self.headers["Content-Length"]))
        with open("sent.log", "ab") as log:
            log.write(message + b"\n")
        self.send_response(204)
        self.end_headers()

    def log_message(self, *arguments):
        pass


HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()

"""`python -m probe PORT PATH STATUS`: an HTTP health check, for an image that has no curl."""

import sys
from http.client import HTTPConnection

port, path, expected = sys.argv[1:]
connection = HTTPConnection("127.0.0.1", int(port), timeout=5)
try:
    connection.request("GET", path)
    status = connection.getresponse().status
except OSError as error:
    sys.exit(f"no answer on port {port}: {error}")
if status != int(expected):
    sys.exit(f"{path} answered {status}, not {expected}")

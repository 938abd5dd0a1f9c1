"""The health check of an API or a worker: `python ready.py PORT`. The image has no curl."""

import sys
from http.client import HTTPConnection

connection = HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=4)
try:
    connection.request("GET", "/readyz")
    response = connection.getresponse()
except OSError as error:
    sys.exit(f"No answer: {error}")
print(response.read().decode())
sys.exit(response.status != 200)

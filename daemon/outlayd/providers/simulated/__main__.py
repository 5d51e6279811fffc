"""`python -m outlayd.providers.simulated PACE_S` prints its port, and its bill when input ends."""

import json
import sys
import threading

from outlayd.providers.simulated.server import Server

if __name__ == "__main__":
    server = Server(float(sys.argv[1]))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()
    print(json.dumps({"calls": len(server.bill), "tokens": sum(server.bill)}))

"""A loopback stand-in for the two endpoints of GWOSC's API that the product uses."""

import json
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

from tests.support.servers.http_servers import serve_function


@contextmanager
def serve_gwosc(directory, event_times=()):
    """Serve the files `X-DETECTOR_TAG-START-DURATION.hdf5` of `directory`. Every first request for a path gets a 503.

    Yields the server's address and the list of requested paths.
    """
    requested_paths = []

    def list_files(address, query):
        for path in sorted(directory.glob(f"?-{query['detector']}_*.hdf5")):
            start, duration = map(int, path.stem.split("-")[2:])
            if start < int(query["stop"]) and start + duration > int(query["start"]):
                yield {"hdf5_url": f"{address}/{path.name}"}

    def handle_request(handler):
        url = urlsplit(handler.path)
        query = dict(parse_qsl(url.query))
        requested_paths.append(url.path)
        if requested_paths.count(url.path) == 1:
            return handler.reply(503, headers={"Retry-After": 0})
        if url.path == "/api/v2/strain-files":
            results = list(list_files(f"http://{handler.headers['Host']}", query))
        elif url.path == "/api/v2/event-versions":
            low, high = float(query["min-gps-time"]), float(query["max-gps-time"])
            results = [{"gps": gps} for gps in event_times if low <= gps <= high]
        else:
            return handler.reply_with_file(directory)
        return handler.reply(200, json.dumps({"num_pages": 1, "next": None, "results": results}).encode())

    with serve_function(handle_request) as address:
        yield address, requested_paths

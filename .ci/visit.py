"""Starts `karhutla-dq dev` on a project, opens its two sites, and stops it with Ctrl-C."""

import signal
import subprocess
import sys
from urllib.request import ProxyHandler, Request, build_opener

with subprocess.Popen(
    ["karhutla-dq", "dev", "--port", "0", "--project", sys.argv[1]], stdout=subprocess.PIPE, text=True
) as dev:
    try:
        for expected in ("dagster", "overview"):
            name, address = dev.stdout.readline().split()
            address, _, token = address.partition("#token=")
            request = Request(address, headers={"Authorization": f"Bearer {token}"} if token else {})
            with build_opener(ProxyHandler({})).open(request, timeout=60) as page:
                assert expected in page.read().decode().lower(), name
            print(f"{name} answers")
    finally:
        dev.send_signal(signal.SIGINT)

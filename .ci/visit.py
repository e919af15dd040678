"""Starts `karhutla-dq dev` on a project, opens its two sites as a browser would, and stops it with Ctrl-C."""

import signal
import subprocess
import sys
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

with subprocess.Popen(
    ["karhutla-dq", "dev", "--port", "0", "--project", sys.argv[1]], stdout=subprocess.PIPE, text=True
) as dev:
    try:
        for expected in ("dagster", "overview"):
            name, address = dev.stdout.readline().split()
            with build_opener(ProxyHandler({}), HTTPCookieProcessor()).open(address, timeout=60) as page:
                assert expected in page.read().decode().lower(), name
            print(f"{name} answers")
    finally:
        dev.send_signal(signal.SIGINT)

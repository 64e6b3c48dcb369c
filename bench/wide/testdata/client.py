import json
import sys

from weir_client import Client


def main(url: str) -> None:
    client = Client(url, timeout=60)
    for line in sys.stdin:
        admitted = 0
        for attributes in json.loads(line):
            decision = client.check(attributes=attributes)
            if decision.degraded:
                sys.exit("the server gave no verdict")
            if decision.ticket:
                client.finish(decision.ticket, status=200, cost={"tokens": 812})
            admitted += decision.allowed
        print(admitted, flush=True)


main(sys.argv[1])

import http.client
import json
import sys

REQUESTS = 1000


def main():
    good = 0
    for number in range(REQUESTS):
        state = {"worker": f"worker-{number % 20}", "latencies": [(number + n) % 997 / 10 for n in range(2000)]}
        connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=60)
        connection.request("POST", "/poll", json.dumps(state), {"Content-Type": "application/json"})
        response = connection.getresponse()
        good += response.status == 200
        response.close()
        connection.close()
    print(f"{good} of {REQUESTS} polls were accepted, then given up")


if __name__ == "__main__":
    main()

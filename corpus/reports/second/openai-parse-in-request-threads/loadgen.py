import http.client
import sys

REQUESTS = 40


def main():
    good = 0
    for number in range(REQUESTS):
        connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=60)
        connection.request("POST", "/triage", f"My invoice {number} is wrong" if number % 3 else "Cannot log in!")
        response = connection.getresponse()
        response.read()
        good += response.status == 200
        connection.close()
    print(f"{good} of {REQUESTS} requests succeeded")


if __name__ == "__main__":
    main()

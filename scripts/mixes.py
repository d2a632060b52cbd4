"""The scenarios of `stress` that run the `mix` workload."""

import time
from concurrent.futures import ThreadPoolExecutor

from runs import Figures, on_running, show

P99_MAX_MS = 250
ONLY_SENDS = "--marks 0 --reactions 0"
ONLY_DIRECT = "--members 2 --reads 0"


def keeps_up(run: Figures) -> bool:
    requests = run["requests"].values()
    times = [run["latency_ms"], *(request["latency_ms"] for request in requests)]
    refused = run["sends_refused"] + sum(request["refused"] for request in requests)
    return not refused and all(each["p99"] <= P99_MAX_MS for each in times if each)


def highest_rate(arguments: str) -> int:
    """Doubles the rate until it is too high, and then bisects to within 10%."""
    good, bad = 0, 0
    while not bad or bad - good > max(10, bad / 10):
        rate = (good + bad) // 2 if bad else max(1000, 2 * good)
        run = on_running(f"mix {arguments} --rate {rate} --warmup 2 --seconds 5")
        show(f"  offered {rate:,}", run)
        good, bad = (rate, bad) if keeps_up(run) else (good, rate)
    return good


def mix() -> None:
    """The highest rate with every p99 under 250 ms and nothing refused."""
    whole, only_sends = highest_rate(""), highest_rate(ONLY_SENDS)
    print(f"the mix {whole:,} messages/s, without marks and reactions {only_sends:,}: {whole / only_sends:.2f}")


def costs() -> None:
    """The CPU of all processes for one more send, mark or reaction, on top of 2,000 direct messages a second."""

    def cores(arguments: str) -> float:
        run = on_running(f"mix {ONLY_DIRECT} {arguments} --warmup 2 --seconds 5")
        return float(sum(process["cores"] for process in run["processes"]))

    rate = 2000
    base = cores(f"--rate {rate} {ONLY_SENDS}")
    print(f"a send on the socket: {base / rate * 1e6:.0f} µs")
    for label, arguments in [
        ("a mark on the socket", "--marks 1 --reactions 0"),
        ("a mark over HTTP", "--marks 1 --reactions 0 --marks-over http"),
        ("a reaction over HTTP", "--marks 0 --reactions 1"),
    ]:
        more = cores(f"--rate {rate} {arguments}") - base
        print(f"{label}: {more / rate * 1e6:.0f} µs, {more / base:.2f} times that")


def neighbour() -> None:
    """20 messages a second is the most that the default rate limit allows a group of 1,000."""
    show("light, alone", on_running("light"))
    with ThreadPoolExecutor() as pool:
        busy = pool.submit(on_running, "mix --rate 100 --seconds 16")
        # Its users take a few seconds to be created and to connect.
        time.sleep(3)
        show("light, beside the mix at 100 a second", on_running("light"))
    show("  the mix", busy.result())

    direct = f"mix {ONLY_DIRECT} {ONLY_SENDS} --rate 200"
    show("direct, alone", on_running(direct))
    run = on_running(f"{direct} --crowd 20")
    show("direct, beside 20 a second to a group of 1,000 with the same users", run)
    print("  the group: {p50:.1f} / {p99:.1f} / {max:.1f}".format(**run["requests"]["crowd"]["latency_ms"]))

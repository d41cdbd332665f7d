"""What each piece that Cuebook does by hand gains over the plain use of its library."""

from benchmarks.results import Target
from benchmarks.sections import drain, send
from benchmarks.systems import CUEBOOK, WITHOUT
from benchmarks.workloads import DELIVERY, GUARDED, NOOP

NO_LIBPQ, NO_PUBLISHER, NO_BURSTS = WITHOUT
SENDS = "single send"
CASES = {
    GUARDED.case(16): [NO_LIBPQ],
    DELIVERY.case(16): [NO_LIBPQ],
    NOOP.case(16): [NO_LIBPQ, NO_BURSTS],
    SENDS: [NO_LIBPQ, NO_PUBLISHER],
}


def measure(bench):
    for name, workload in zip(CASES, (GUARDED, DELIVERY, NOOP, None), strict=True):
        for case, system in bench.interleaved([name], [CUEBOOK, *CASES[name]]):
            with bench.measuring("internals", case, system) as record:
                if workload is None:
                    record({"rate": send.time_sends(bench, system)["single"]})
                else:
                    record(drain.time_workload(bench, system, workload, 16))


def report(results):
    for system in WITHOUT:
        gains = {
            case: rates[CUEBOOK] / rates[system]
            for case in CASES
            if {CUEBOOK, system} <= (rates := results.medians("internals", case)).keys()
        }
        if gains:
            each = ", ".join(f"{case} {gain:.2f}" for case, gain in gains.items())
            what = f"against {system.title} ({each})"
            yield Target(what, max(gains.values()), "at least", 1.2, " x")

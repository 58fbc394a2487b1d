"""Timing, and tables."""

import time


def timed(function, *arguments, **keywords):
    """Return a call's seconds and its result."""
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - start, result


def best_time(function, *arguments, budget=0.5, **keywords):
    """Repeat a call for about ``budget`` seconds after a warm-up, and return its best time."""
    time.sleep(0.15)  # The last contender's threads spin for a while.
    function(*arguments, **keywords)
    times = []
    while len(times) < 2 or sum(times) < budget:
        seconds, result = timed(function, *arguments, **keywords)
        times.append(seconds)
        if seconds > budget:
            break
    return min(times), result


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("|", " | ".join(map(_format, cells)), "|", flush=True)


def _format(cell):
    if not isinstance(cell, float):
        return "–" if cell is None else str(cell)
    return f"{float(f'{cell:.3g}'):,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"


def selected(names, options):
    return [name for name in names if not options.only or name in options.only]

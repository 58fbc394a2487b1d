import tracemalloc


def peak_bytes(function):
    """Measure the most memory that NumPy and Python hold at once during a call."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

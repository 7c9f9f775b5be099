import tracemalloc


def peak_bytes(work):
    # Once beforehand, so that what a first call caches does not count.
    work()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

import tracemalloc


def peak_bytes(work):
    # Once beforehand, so that compiling a kernel does not count.
    work()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

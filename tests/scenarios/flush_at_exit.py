"""An atexit handler, older than the import of ort_cffi, waits for a daemon thread's runs."""

import atexit
import queue
import threading

jobs, results = queue.Queue(), []


@atexit.register
def flush():
    for steps in range(20):
        jobs.put(steps)
    jobs.join()
    print(sum(results))


def work(session):
    while True:
        results.append(session.run([jobs.get()], timeout=100)[0])
        jobs.task_done()


def main():
    import ort_cffi as ort

    import models

    session = ort.Session(models.counting_loop())
    threading.Thread(target=work, args=[session], daemon=True).start()
    jobs.put(100_000)


main()

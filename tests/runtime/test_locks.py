from tests.support import linux_only, run_python

SCRIPT = """
import random, signal, threading
from netgraph_deploy.runtime.locks import InterruptSafeLock
signal.signal(signal.SIGALRM, signal.default_int_handler)
lock, rng = InterruptSafeLock(), random.Random(0)
def enter_and_exit():
    with lock:
        pass
def loop_until_interrupted():
    signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 1e-4))
    while True:
        enter_and_exit()
def count_held_after_interrupts(count):
    held_count = 0
    for _ in range(count):
        try:
            loop_until_interrupted()
        except KeyboardInterrupt:
            held_count += lock._is_owned()
    return held_count
print(count_held_after_interrupts(2000))
owner = threading.Thread(target=lock.acquire)
owner.start(), owner.join()
print(count_held_after_interrupts(1), lock.acquire(blocking=False))
"""


@linux_only
def test_an_interrupt_neither_leaves_the_lock_held_nor_releases_another_threads():
    assert run_python(SCRIPT).split() == ["0", "0", "False"]

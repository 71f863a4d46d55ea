import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from glmkit.threads import in_order, is_alone


@pytest.fixture(params=[1, 2, 5], autouse=True)
def count(request, monkeypatch):
    monkeypatch.setenv("GLMKIT_THREADS", str(request.param))
    return request.param


def slow_square(k):
    time.sleep(k % 3 / 2000)
    return k * k


def squares(count=40):
    return list(in_order(slow_square, range(count)))


def test_results_keep_their_order_whoever_else_is_working():
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(squares, range(30)))
    assert found == [[k * k for k in range(n)] for n in range(30)]


def test_as_many_threads_work_at_once_as_were_asked_for(count):
    together = threading.Barrier(count, timeout=30)

    def meet(_):
        together.wait()
        return threading.get_ident(), is_alone()

    idents, alone = zip(*in_order(meet, iter(range(count))), strict=True)
    assert len(set(idents)) == count
    assert all(alone)
    assert not is_alone()


def test_the_first_error_is_raised_and_no_work_goes_on(count):
    begun, ended = [], []

    def fail(k):
        begun.append(k)
        time.sleep(0.02 if k == 3 else 0.002)
        ended.append(k)
        if k >= 3:
            raise ValueError(k)

    with pytest.raises(ValueError, match=r"^3$"):
        list(in_order(fail, range(1000)))
    assert sorted(begun) == sorted(ended)
    assert len(begun) <= 4 + 2 * count


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_process_works_too():
    want = squares()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(squares).get(60) == want

import contextlib
import itertools
import sys
import threading

import pytest
import torch

from trafficfsl.models.methods.neural import threads

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has libgomp and /proc")


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_one_thread_gives_the_others_back_even_after_an_error(two_threads):
    with pytest.raises(KeyError), threads.one_thread():
        assert torch.get_num_threads() == 1
        raise KeyError
    assert torch.get_num_threads() == 2


@on_linux
def test_threads_stop_spinning_while_they_wait_for_cores_and_no_longer(two_threads, monkeypatch):
    second = 10**9
    quiet = [0, 0]
    crowded = [0, 60 * second]
    readings = itertools.chain(quiet, crowded, crowded, itertools.repeat(0))
    taken = []
    switches = []
    spins_again = threading.Event()

    def read():
        taken.append(next(readings))
        return {"1": taken[-1]}

    @contextlib.contextmanager
    def without_spinning(team_size):
        switches.append(len(taken))
        yield
        switches.append(len(taken))
        spins_again.set()

    monkeypatch.setattr(threads, "LOOK_EVERY_SECONDS", 0.001)
    monkeypatch.setattr(threads, "_nanoseconds_waited", read)
    monkeypatch.setattr(threads, "without_spinning", without_spinning)
    running = threading.active_count()
    with threads.sharing_cores():
        assert spins_again.wait(60)
        assert torch.get_num_threads() == 2
    assert switches == [4, 8]
    assert threading.active_count() == running


@on_linux
@pytest.mark.parametrize(("cores", "team_size"), [(2, 2), (16, 8), (16, 16), (64, 4), (1, 2)])
def test_the_idle_teams_make_more_threads_than_cores(cores, team_size, monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: cores)
    running = threading.active_count()
    with threads.without_spinning(team_size):
        teams = threading.active_count() - running
        assert str(threading.get_native_id()) in threads._nanoseconds_waited()
    assert team_size + teams * (team_size - 1) > cores  # as libgomp counts them
    assert threading.active_count() == running

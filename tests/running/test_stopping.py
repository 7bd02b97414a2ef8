"""Timeouts, cancellation, Ctrl-C, and closing or exiting during a run. Each could hang."""

import pytest

from support import PRELUDE, isolated, linux_only

LOOPING = PRELUDE + """\
import asyncio
session = ort.Session(models.counting_loop())
forever = {"steps": np.array(FOREVER)}
def still_works():
    assert all(session(np.array(5))[0] == 5 for _ in range(WARM))
def later(action, *arguments):
    threading.Timer(0.3, action, arguments).start()
"""  # fmt: skip


def looping(code, **options):
    done = isolated(code, LOOPING, timeout=60, **options)
    assert done.stderr == ""
    return done


def test_timeout():
    looping("""
        binding = session.bind(forever)
        for timeout in 0, 0.05, 0.05:
            for run in session.run, session.run_values, lambda _, **given: binding.run(**given):
                with pytest.raises(ort.RunTimeout, match="stopped after"):
                    run(forever, timeout=timeout)
                still_works()
        # Neither a spent deadline nor a distant one disturbs later runs.
        session.run({"steps": 1}, timeout=0.05), session.run({"steps": 1}, timeout=float("inf"))
        assert session.run({"steps": 300_000})[0] == 300_000
    """)


@pytest.mark.parametrize("settings", ["", "tag='mine', config={'a': 1}, log_level='fatal'"])
def test_cancel(settings):
    looping(f"""
        from concurrent.futures import ThreadPoolExecutor
        still_works()
        options = ort.RunOptions({settings})
        with ThreadPoolExecutor() as pool:
            runs = [pool.submit(session.run, forever, options=options) for _ in range(3)]
            with pytest.raises(ort.RunTimeout):
                session.run(forever, options=options, timeout=0.2)
            assert not any(run.done() for run in runs)
            options.cancel()
        assert all(type(run.exception()) is ort.RunCancelled for run in runs)
        with pytest.raises(ort.RunCancelled):
            session.run([1], options=options)
        still_works()
        options.reset()
        assert session.run([2], options=options)[0] == 2
    """)


@pytest.mark.parametrize("threads", [None, 1, 2])
def test_async(threads):
    # The process can exit only if the cancelled runs really have stopped.
    looping(f"""
        session = ort.Session(models.counting_loop(), threads={threads})
        async def main():
            results = await asyncio.gather(*(session.run_async([n]) for n in range(2000)))
            assert [result["total"] for result in results] == list(range(2000))
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*(session.run_async(forever) for _ in range(50))), 0.2)
            with pytest.raises(ort.RunTimeout):
                await session.run_async(forever, timeout=0.05)
            with pytest.raises(ort.InputError):
                await session.run_async([0.5])
        asyncio.run(main())
        still_works()
    """)


@linux_only
@pytest.mark.parametrize(
    "call", ["session.run(forever)", "binding.run()", "session.run(forever, timeout=50)"]
)
def test_ctrl_c(call):
    looping(f"""
        binding = session.bind(dict(steps=FOREVER))
        for pause in 0, 0, 1.3:  # Long enough for the watcher to fall asleep.
            time.sleep(pause)
            later(os.kill, os.getpid(), signal.SIGINT)
            with pytest.raises(KeyboardInterrupt):
                {call}
            still_works()
        binding.inputs["steps"][...] = 2
        binding.run()
        assert binding.outputs["total"] == 2
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        assert signal.set_wakeup_fd(-1) == -1
    """)


@linux_only
def test_ctrl_c_obeys_the_users_handler():
    looping("""
        calls = []
        def handler(*_):
            calls.append(1)
            if len(calls) == 2:
                raise LookupError
            later(os.kill, os.getpid(), signal.SIGINT)
        signal.signal(signal.SIGINT, handler)
        later(os.kill, os.getpid(), signal.SIGINT)
        with pytest.raises(LookupError):
            session.run(forever)
        assert len(calls) == 2 and signal.getsignal(signal.SIGINT) is handler

        signal.signal(signal.SIGINT, signal.SIG_IGN)
        later(os.kill, os.getpid(), signal.SIGINT)
        with pytest.raises(ort.RunTimeout):
            session.run(forever, timeout=0.6)

        async def main():
            heard = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGINT, heard.set)
            later(os.kill, os.getpid(), signal.SIGINT)
            with pytest.raises(ort.RunTimeout):
                session.run(forever, timeout=0.6)
            await heard.wait()
        asyncio.run(main())
    """)


@linux_only
def test_a_run_that_starts_again_after_a_signal_still_has_its_strings():
    isolated("""
        chain = " ".join(f"m{i + 1} = MatMul(m{i}, m0)" for i in range(99))
        session, calls = ort.Session(models.build(
            f"(string[N] x, float[K,K] m0) => (string[N] y, float[K,K] m99) {{ y = Identity(x) {chain} }}")), []
        signal.signal(signal.SIGINT, lambda *_: calls.append(1))
        size = 200
        while not calls:  # Until a run is long enough.
            timer = threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT])
            timer.start()
            y, product = session(["a" * 99, "b"], np.eye(size := size * 3 // 2, dtype="f"))
            timer.cancel()
            assert y.tolist() == ["a" * 99, "b"] and product.sum() == size
    """)


@linux_only
def test_an_exception_at_any_moment_leaves_things_working():
    isolated("""
        sys.unraisablehook = lambda _: None  # Finalisers are interrupted too.
        session = ort.Session(models.build("(float[N] x, float[N] s) => (float[N] y) { y = Max(x, s) }"))
        small, large = np.ones(2, "f"), np.ones(30_000, "f")
        binding, stream = session.bind({"x": small, "s": small}), session.stream({"y": "s"}, {"s": small})
        def use(x):
            binding.bind_input("x", small)
            binding.run()
            assert (session(x, x)[0] == 1).all() and (stream(small)[0] == binding.outputs["y"]).all()
        use(small)
        def interrupt(*_):
            if armed:
                armed.clear()
                raise KeyboardInterrupt
        armed, interruptions = [], 0
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)
        while interruptions < 5000:
            try:
                armed.append(1)
                use(large if interruptions % 3 else small)
                armed.clear()
            except KeyboardInterrupt:
                interruptions += 1
        signal.setitimer(signal.ITIMER_REAL, 0)
        use(small)
    """)


def test_close_during_another_threads_run():
    looping("""
        results = []
        thread = threading.Thread(target=lambda: results.append(session([500_000])[0]))
        thread.start()
        while not ort.native.cancellable._under_way():
            time.sleep(0.001)
        session.close()
        thread.join()
        assert results == [500_000]
    """)


@pytest.mark.parametrize(
    "work",
    [
        "session.run(forever)",
        "session.run([1])",
        "chatty.run([50])",
        "ort.Session(models.relus(200), log_level='verbose')",
        "python(f32(1))",
    ],
)
def test_exit_with_work_in_flight(work):
    looping(f"""
        import atexit
        chatty = ort.Session(models.counting_loop(), log_level="verbose")
        slow = ort.operator(domain="test", name="Op", inputs=["f"], outputs=["f"])(lambda x: time.sleep(0.01) or x)
        python = ort.Session(models.build("(float[1] x) => (float[1] y) {{ y = test.Op(x) }}"), operators=[slow])
        def work():
            while True:
                {work}
        for _ in range(3):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.2)
    """)

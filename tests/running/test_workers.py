"""`run_async`, which could hang."""

import asyncio

import pytest

import ort_cffi as ort

from looping import ENDLESS, assert_still_works, looping_session
from support import in_subprocess


@pytest.mark.parametrize("threads", [None, 1, 2])
@in_subprocess(quiet=True)
def test_async(threads):
    # The process can exit only if the cancelled runs really have stopped.
    session = looping_session(threads=threads)

    async def main():
        results = await asyncio.gather(*(session.run_async([n]) for n in range(500)))
        assert [result["total"] for result in results] == list(range(500))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(
                asyncio.gather(*(session.run_async(ENDLESS) for _ in range(50))), 0.2
            )
        with pytest.raises(ort.RunTimeout):
            await session.run_async(ENDLESS, timeout=0.05)
        with pytest.raises(ort.InputError):
            await session.run_async([0.5])

    asyncio.run(main())
    assert_still_works(session)

"""Running the halves of a connection side by side."""

import asyncio
from collections.abc import Coroutine
from typing import Any


async def first_to_end(*jobs: Coroutine[Any, Any, object]) -> None:
    """Wait for one job to return or raise, and cancel the others."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()

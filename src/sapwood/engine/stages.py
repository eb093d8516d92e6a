"""The stages of a live run, in order: open a session, score the baseline, search, and measure the gain."""

import logging
from collections import Counter
from contextlib import AsyncExitStack, closing
from functools import partial

from sapwood.engine.activity import reporting_activity
from sapwood.engine.baseline import bring_scores_up_to_date, measure_baseline
from sapwood.engine.commits import move_branch
from sapwood.engine.final_measurement import measure_gain
from sapwood.engine.journal import Journal
from sapwood.engine.literature import LiteratureSearch
from sapwood.engine.loop import Search
from sapwood.engine.opening import RunInputs, check_task, open_session
from sapwood.engine.second_thoughts import drop_idle_steps
from sapwood.engine.session import Session
from sapwood.engine.stopping import StoppedError, cut_off_when, is_stuck_after_stop, stop_has_waited
from sapwood.execution.workspace.held_files import ChangedFilesError

logger = logging.getLogger(__name__)

# Times in a row that the ignored files may change, with no attempt ending in between.
MAX_FRESH_STARTS = 3


async def run_stages(inputs: RunInputs, journal: Journal) -> str:
    """Returns why the search stopped.

    When ignored files change under the run, it goes on as after a resume, which measures afresh.
    """
    # By the number of attempts that had finished at the time.
    fresh_starts: Counter[int] = Counter()
    while True:
        try:
            return await _run_stages_once(inputs, journal, is_first=not fresh_starts)
        except ChangedFilesError:
            finished = len(journal.state.tree.finished)
            logger.debug("ignored files changed after %d attempts", finished)
            fresh_starts[finished] += 1
            if fresh_starts[finished] >= MAX_FRESH_STARTS:
                raise


async def _run_stages_once(inputs: RunInputs, journal: Journal, *, is_first: bool) -> str:
    state = journal.state
    async with AsyncExitStack() as stack:
        async with cut_off_when(partial(stop_has_waited, journal)):
            session = await open_session(inputs, journal, is_first=is_first)
            stack.callback(session.machines.close)
            literature = stack.enter_context(closing(LiteratureSearch(session)))
            await stack.enter_async_context(reporting_activity(session))
            if state.tree.root.dev is None:
                await _begin_with_baseline(inputs, session, literature)
                spent_limit = None
            else:
                spent_limit = await bring_scores_up_to_date(session)
        await move_branch(session)

        stop_reason = spent_limit or await _search_until_stopped(session, literature)
        logger.debug("the search has stopped: %s", stop_reason)

        async with cut_off_when(partial(stop_has_waited, journal)):
            await literature.catch_up(before_ideas=False)
            if state.result is None and not spent_limit and stop_reason != "stopped":
                await drop_idle_steps(session)
            if state.result is None or state.result_outdated:
                await measure_gain(session)
        await move_branch(session)
    return stop_reason


async def _begin_with_baseline(inputs: RunInputs, session: Session, literature: LiteratureSearch) -> None:
    await check_task(session, inputs.team_factory)
    if session.team.researcher:
        await literature.open()
    session.journal.note("Measuring the baseline")
    await measure_baseline(session)


async def _search_until_stopped(session: Session, literature: LiteratureSearch) -> str:
    try:
        async with cut_off_when(partial(is_stuck_after_stop, session)):
            return await Search(session, literature).run()
    except StoppedError:
        session.journal.note("Some work was stuck, so it is left for `sapwood resume`.")
        return "stopped"

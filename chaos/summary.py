"""A run's figures and verdict, as Markdown."""

from collections import Counter

from chaos import rules
from chaos.checker import GUARANTEES
from chaos.memory import LEAST_ATTEMPTS
from chaos.recorder import ACTED
from chaos.workflows.plans import is_relative

_EXAMPLES = 5


def figures(evidence):
    stories = evidence.stories.values()
    states = Counter(story.state for n, story in evidence.stories.items() if n > 0)
    held = [story for story in stories if story.state == "held"]
    claims = [claim for story in stories for claim in story.ever("claims")]
    lagged = [story for story in stories if story.setbacks]
    flows = [story for story in stories if story.actor in rules.ORDER_FLOWS]
    approvals = [story.steps["approval"] for story in flows if "approval" in story.steps]
    relatives = [story for n, story in evidence.stories.items() if is_relative(n) and story.states]
    undos = sum(story.actor in rules.UNDO_ACTORS for story in relatives)

    def completed(actors):
        return sum(story.state == "completed" and story.actor in actors for story in stories)

    return {
        "Jobs accepted": states.total(),
        "Jobs completed": states["completed"],
        "Completed by async actors": completed(rules.ASYNC_ACTORS),
        "Completed in child processes": completed(rules.ISOLATED_ACTORS),
        "Completed with a write on completion": completed(rules.ON_COMPLETION_ACTORS),
        "Workflows accepted": sum(bool(story.states) for story in flows),
        "Completed with steps, by def": completed({"fulfil", "ifulfil"}),
        "Completed with steps, by async def": completed({"afulfil"}),
        "Workflows cancelled": sum(story.state == "cancelled" for story in flows),
        "Workflows that wait for a held child": sum(story.state == "waiting" for story in flows),
        "Signals received": sum(step.result is not None for step in approvals),
        "Waits that timed out": sum(step.is_done and step.result is None for step in approvals),
        "Children sent": len(relatives) - undos,
        "Undos sent": undos,
        "Jobs failed: declined, or out of attempts": states["failed"],
        "Jobs held": len(held),
        "Held after the provider hung up": sum(bool(s.heard("call", "silent")) for s in held),
        "Held with no effect at the provider": sum(not s.heard("call", *ACTED) for s in held),
        "Held only by a mark": sum(
            not any(d.calls and d.fate == "unknown" for d in s.calls) for s in held
        ),
        "Jobs that a lagging replica never had": sum(story.is_lost for story in lagged),
        "Others that it never had, sent again by a producer in doubt": sum(
            any(setback.lost for setback in s.setbacks) and not s.is_lost for s in lagged
        ),
        "Jobs that a lagging replica had unfinished": sum(
            not all(setback.lost for setback in story.setbacks) for story in lagged
        ),
        "Signals and cancels that a lagging replica never had": sum(
            len(setback.undone.actions) for story in lagged for setback in story.setbacks
        ),
        "Calls written back": sum(d.written_back for s in stories for d in s.calls),
        "Jobs rolled back": sum(bool(story.heard("rollback")) for story in stories),
        "Attempts": len(claims),
        "Attempts lost with their lease": sum(claim.outcome == "lost" for claim in claims),
        "Calls to the provider": sum(len(story.heard("call")) for story in stories),
        "Calls cut off with their task": sum(len(story.heard("cut")) for story in stories),
        "Writes committed by jobs": sum(len(story.writes) for story in stories),
    }


def summary(verdict, faults, memory):
    broken, growth = verdict.broken, list(memory.growth())
    verdicts = {
        name: f"BROKEN {len(broken[name]):,} times" if name in broken else "Kept"
        for name in GUARANTEES
    }
    flat = "BROKEN" if growth else "Kept"
    verdicts["The oldest worker's memory stayed flat"] = (
        flat if memory.is_judged else f"Not judged on fewer than {LEAST_ATTEMPTS:,} attempts"
    )
    sizes = {f"Up to attempt {n:,}": f"{size:.1f}" for n, size in memory.quarters().items()}
    parts = [
        _table("Fault", "Times", dict(sorted(Counter(fault.name for fault in faults).items()))),
        _table("Figure", "Count", {name: f"{n:,}" for name, n in verdict.figures.items()}),
        _table("The oldest worker", "Median MB", sizes),
        _table("Guarantee", "Verdict", verdicts),
        *("\n".join(f"- {each}" for each in found[:_EXAMPLES]) for found in broken.values()),
        *(f"- {each}" for each in growth),
    ]
    return "\n\n".join(parts)


def _table(left, right, rows):
    lines = [f"| {name} | {value} |" for name, value in rows.items()]
    return "\n".join([f"| {left} | {right} |", "|---|---|", *lines])

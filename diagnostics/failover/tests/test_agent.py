import asyncio

from failover.agent import ask


def test_the_agent_answers():
    """It passes whichever model did the work, so it cannot tell a failover from none."""
    assert asyncio.run(ask("What is six times seven?")) == [("entry", "sums"), ("child", "42")]

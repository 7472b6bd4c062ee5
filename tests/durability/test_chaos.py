from support.chaos import chaos


async def test_every_promise_holds_under_kills_and_faults(project, model):
    counts, broken = await chaos(project, model, chains=20, kills=5, seed=1)
    assert broken == []
    assert counts["provider faults"] > 0

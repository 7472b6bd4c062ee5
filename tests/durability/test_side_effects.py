from support.side_effects import run_trial


async def test_no_effect_happens_twice_without_a_persons_yes(project, model):
    counts, broken = await run_trial(project, model, jobs=10, rounds=18, seed=1)
    assert broken == []
    assert all(counts[name] for name in ("effects", "forks", "resumes", "repeats asked about")), counts

import httpx2
import pytest


@pytest.mark.ollama
@pytest.mark.timeout(900)
def test_a_chain_runs_against_real_ollama(project):
    project.configure('local_model = "HuggingFaceTB/SmolLM2-135M-Instruct"\n[models.local]\nmax_tokens = 200')
    project.write("chains/chat.yaml", "steps:\n  - {name: chat, temperature: 0, system: Answer in a few words.}")
    question = ("run", "What is the capital of France?", "--chain", "chat", "--protocol", "native")
    result = project.json(*question, "--model", "local", OPENAI_BASE_URL=None)
    assert "Paris" in result["answer"] and result["usage"]["input_tokens"] > 10 and result["usage"]["output_tokens"] > 0

    # As someone's own Ollama, whose window is not configured: the task must be fitted, not silently cut.
    served = project.stack.model()
    project.configure(f'[models.own]\nname = "narrow"\nbase_url = "{served.base_url}"\nmax_tokens = 20')
    task = "lorem ipsum " * 600 + "What is the capital of France?"
    with httpx2.Client(base_url=served.base_url.removesuffix("/v1"), trust_env=False, timeout=60) as ollama:
        narrow = {"model": "narrow", "from": served.name, "parameters": {"num_ctx": 1024}, "stream": False}
        ollama.post("/api/create", json=narrow).raise_for_status()
        run = project.spawn("run", task, "--model", "own", "--chain", "chat", "--max-turns", "1")
        run.wait(600)
        ollama.request("DELETE", "/api/delete", json={"model": "narrow"}).raise_for_status()
    assert "Cut at character" in project.json("show", run.execution(), "--call", "1")["messages"][-1]["content"]

"""One ledger, and caps that hold."""

import time

import pytest

from testbed.project import Project, live, result_of, set_value, statuses, tried
from testbed.server import Researcher, Server, error

REQUEST = 2_000


def priced(script, usage=(REQUEST - 200, 200)):
    def answer(request):
        reply = script(request)
        reply.usage = usage
        return reply

    return answer


@pytest.mark.parametrize("workers", [1, 6])
def test_a_token_cap_holds(tmp_path, workers):
    with Server(priced(Researcher())) as server:
        run = Project(tmp_path).run(*server.flags, "--tokens", 60_000, "--parallel", workers)
    assert (run["state"], run["stop_reason"]) == ("finished", "tokens")
    assert 45_000 < run["spent"]["tokens"] == server.tokens <= 60_000 * 1.05
    assert run["gain"]["value"] > 0
    assert sum(role["tokens"] for role in run["spent"]["by_role"].values()) == server.tokens


def test_an_edit_that_is_paid_for_is_still_scored_gated_and_reviewed(tmp_path):
    script = Researcher()
    script.steps = lambda idea: Researcher().steps(idea)[1:2] * 99
    with Server(priced(script)) as server:
        run = Project(tmp_path).run(*server.flags, "--tokens", 9_000, "--policy", "linear")
    assert (statuses(run), run["stop_reason"], server.requests[-1].role) == (["merged"], "tokens", "reviewer")
    assert server.tokens <= 9_000 * 1.05


def test_a_dollar_cap_uses_the_users_price(tmp_path):
    with Server(priced(Researcher())) as server:
        role = {"model": "m", "base_url": server.url, "price": {"input": 5, "output": 55}}
        run = Project(tmp_path, executor=role).run("--usd", 0.3)
    assert run["stop_reason"] == "usd"
    assert 0.2 < run["spent"]["usd"] == pytest.approx(0.02 * len(server.requests)) and run["spent"]["usd"] <= 0.32


def test_a_reply_without_usage_is_estimated(tmp_path):
    with Server(priced(Researcher(), usage=False)) as server:
        spent = Project(tmp_path).run(*server.flags, "--attempts", 1)["spent"]
    assert spent["tokens"] == spent["estimated_tokens"] == pytest.approx(len(server.sent()) / 4, rel=0.3)


def test_a_commands_usage_is_charged_by_node(tmp_path):
    project = Project(tmp_path, ideas=[])
    project.set_ideas([set_value(n) for n in range(2, 9)], execute={"usage": {"input_tokens": 70, "output_tokens": 30}})
    run = project.run("--tokens", 250)
    assert (run["stop_reason"], run["spent"]["tokens"], statuses(run)[:2]) == ("tokens", 200, ["merged"] * 2)
    assert project.json("show", "2")["spent"]["tokens"] == 100


def test_time_is_kept_to_gate_a_cut_attempt_and_measure_the_gain(tmp_path):
    project = Project(tmp_path, ideas=[f"{set_value(5)}; sleep 600"])
    project.set_task(evaluate={split: f"sleep 0.5; python -S eval.py {split}" for split in ("dev", "test")})
    started = time.monotonic()
    run = project.run("--time", "20s")
    assert (run["stop_reason"], tried(run)[0]["status"], run["gain"]["value"]) == ("time", "merged", 4)
    assert run["spent"]["seconds"] < time.monotonic() - started < 60


def test_a_free_worker_does_not_wait_for_a_slow_one(tmp_path):
    project = Project(tmp_path, ideas=[])
    project.set_ideas(["sleep 8", *["true"] * 3], batch=4)
    lines = project.cli("run", "--parallel", 2, "--policy", "htr").stderr.splitlines()
    assert [text.split()[0] for text in lines if " failed. " in text][-1] == "1"


def test_a_commands_overshoot_does_not_cost_its_gain_the_review(tmp_path):
    with Server(Researcher()) as server:
        project = Project(tmp_path, coordinator={"model": "m", "base_url": server.url})
        usage = '{"usage": {"input_tokens": 60000}}'
        project.set_task(executor={"command": f"{set_value(5)}; echo '{usage}'"})
        run = project.run("--tokens", 50_000)
    assert (run["stop_reason"], run["gain"]["value"]) == ("tokens", 4)


def test_a_limit_that_the_agents_never_touch_does_not_make_an_endless_run(tmp_path):
    project = Project(tmp_path, ideas=[])
    project.set_ideas(["true"] * 25, batch=25)
    run = project.run("--tokens", 10_000, "--no-insights")
    assert (run["stop_reason"], run["spent"]["attempts"]) == ("attempts", 20)


def test_a_slow_final_split_gets_only_the_repeats_that_fit(tmp_path):
    evaluate = dict.fromkeys(("dev", "test"), "python -S eval.py dev | sed s/$/$((SAPWOOD_SEED % 1000))/")
    evaluate["final"] = f"sleep 6; {evaluate['dev']}"
    run = Project(tmp_path, ideas=[set_value(500)], evaluate=evaluate).run("--time", 25)
    assert (run["gain"]["split"], run["gain"]["repeats"]) == ("final", 1)


PRICE = {"input": 3, "output": 15}


def wordy(wanted):
    """Slow replies of this many tokens, or as many as the request allows."""
    script = Researcher()

    def answer(request):
        time.sleep(0.1)
        limit = request.body.get("max_tokens") or request.body.get("max_completion_tokens") or wanted
        reply = script(request)
        reply.usage = (len(request.raw) // 3, min(wanted, limit))
        return reply

    return answer


@pytest.mark.parametrize(("reply", "workers"), [(4_000, 64), (4_000, 1), (120_000, 16), (300, 64)])
def test_a_dollar_cap_holds_at_any_number_of_workers_and_length_of_reply(tmp_path, reply, workers):
    with Server(wordy(reply)) as server:
        role = {"model": "m", "base_url": server.url, "price": PRICE}
        cap = 2 if reply > 300 else 0.5
        run = Project(tmp_path, executor=role).run("--usd", cap, "--parallel", workers)
    assert (run["stop_reason"], run["spent"]["tokens"]) == ("usd", server.tokens)
    assert 0.5 * cap < run["spent"]["usd"] <= 1.05 * cap
    # What there is goes to finishing some attempts.
    assert reply > 4_000 or run["gain"]["value"] > 0


def test_an_ample_budget_limits_no_reply_and_a_limit_beyond_the_model_is_dropped(tmp_path):
    script = Researcher()

    def small_model(request):
        return error(400, "max_tokens is too large") if request.body.get("max_tokens", 0) > 4_096 else script(request)

    with Server(small_model) as server:
        project = Project(tmp_path)
        project.run(*server.flags, "--tokens", 5_000_000, "--attempts", 1)
        assert not any("max_tokens" in request.body for request in server.requests)
        assert project.run(*server.flags, "--tokens", 100_000, "--attempts", 1)["gain"]["value"] > 0
    assert sum("max_tokens" in request.body for request in server.requests) == 1


def test_a_cap_holds_for_many_commands_that_report_their_usage_afterwards(tmp_path):
    project = Project(tmp_path, ideas=[])
    project.set_ideas(["sleep 0.3"] * 40, batch=40, execute={"usage": {"input_tokens": 900, "output_tokens": 100}})
    run = project.run("--tokens", 10_500, "--parallel", 32, "--policy", "htr")
    assert (run["stop_reason"], run["spent"]["tokens"]) == ("tokens", 10_000)


def test_a_first_command_that_hangs_does_not_hold_up_the_others_under_a_cap(tmp_path):
    project = Project(tmp_path, ideas=[])
    project.set_ideas(["sleep 6543.2", set_value(5)], batch=2)
    process = project.start("run", "--tokens", 50_000, "--parallel", 2, "--policy", "htr", "--json")
    live(project, lambda run: "merged" in statuses(run))
    project.cli("stop")
    assert result_of(process)["gain"]["value"] == 4

import pytest

from sapwood.errors import UsageError
from sapwood.task.files import FileRules
from sapwood.task.load import build_task, load_task

LEAST = {"goal": "g", "direction": "maximize", "evaluate": {"dev": "python eval.py"}}

SCRIPTS = {"run.sh": "python model.py && python src/grade.py", "src/grade.py": "import metrics, model"}


def task(settings=None, **more):
    return build_task({**LEAST, **more}, settings or {}, "the task")


def editable(paths, dev, folder="", **files):
    rules = FileRules(task(evaluate={"dev": dev}, files=files), folder, None)
    rules.settle(paths, lambda path: SCRIPTS.get(path, ""), "/my repo")
    return [path for path in paths if rules.editable(path)]


@pytest.mark.parametrize(
    ("text", "seconds"), [(90, 90), ("90", 90), ("90s", 90), ("10m", 600), ("1.5 Hours", 5400), ("1h30m", 5400)]
)
def test_durations(text, seconds):
    assert task(budget={"time": text}).budget.time == seconds


@pytest.mark.parametrize("text", ["500ms", "1,5h", "-3", "", "ten", True, float("inf")])
def test_bad_durations(text):
    with pytest.raises(UsageError, match=r"budget\.time"):
        task(budget={"time": text})


def test_a_key_under_the_wrong_heading_points_to_the_right_one():
    with pytest.raises(UsageError, match=r"did you mean 'evaluate\.timeout'"):
        task(budget={"timeout": 5})


@pytest.mark.quick
def test_flags_set_both_roles_and_drop_what_belonged_to_the_old_model(tmp_path, monkeypatch):
    role = {"model": "a", "base_url": "http://localhost/v1", "price": {"input": 1, "output": 1}}
    served = task({"model": "b"}, executor=role).executor
    assert (served.base_url, served.price) == ("http://localhost/v1", None)
    hosted = task({"model": "anthropic:b"}, executor=role)
    assert (hosted.executor.base_url, hosted.coordinator.model) == (None, "anthropic:b")
    assert task({"agent": "tune"}, executor=role).executor.model is None
    path = tmp_path / "sapwood.toml"
    path.write_text('goal = "g"\ndirection = "maximize"\n[evaluate]\ndev = "true"')
    monkeypatch.setenv("SAPWOOD_MODEL", "local")
    assert load_task(path).executor.model == "local"
    assert load_task(path, {"agent": "tune"}).executor.model is None


def test_a_password_in_an_address_is_refused_without_showing_it():
    with pytest.raises(UsageError, match="key_env") as refusal:
        task({"model": "m", "base_url": "https://me:hunter2@example.com"})
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("dev", "named"),
    [
        ("python ./eval.py", "eval.py"),
        ("cd bench && python run.py", "bench/run.py"),
        ("python -m bench.run", "bench/run.py"),
        ("bash -c 'python eval.py|tail -1'", "eval.py"),
        ('python x --data="my data.csv"', "my data.csv"),
        ("python $PWD/eval.py", "eval.py"),
        ('python "$(pwd)/eval.py"', "eval.py"),
        ("python /my repo/eval.py", "eval.py"),
        ("cat *.csv", "my data.csv"),
        ("make score", "Makefile"),
        ("pytest -q", "bench/test_speed.py"),
    ],
)
def test_what_a_command_names_is_protected(dev, named):
    paths = ["model.py", "eval.py", "bench/run.py", "my data.csv", "Makefile", "bench/test_speed.py"]
    assert editable([*paths, "sapwood.toml", ".env", "a/.env.local"], dev) == [path for path in paths if path != named]


def test_edit_must_list_a_named_file_and_a_wildcard_does_only_when_it_can_mean_nothing_else():
    paths = ["eval.py", "model.py", "src/a.c"]
    assert editable(paths, "python eval.py", edit=["*.py"]) == ["model.py"]
    assert editable(paths, "python eval.py", edit=["*.py", "eval.py"]) == ["eval.py", "model.py"]
    assert editable(paths, "cc src/a.c", edit=["src/*.c"]) == ["src/a.c"]
    assert editable(paths, "true", edit=["*.py"], protect=["model.py"]) == ["eval.py"]


def test_a_wrapper_protects_the_evaluator_behind_it_but_not_the_code_under_test():
    paths = ["run.sh", "model.py", "src/grade.py", "src/metrics.py"]
    assert editable(paths, "sh run.sh") == ["model.py"]
    assert editable(paths, "sh run.sh", edit=["metrics.py", "*.sh"]) == ["run.sh", "src/metrics.py"]


def test_patterns_are_read_from_the_tasks_folder():
    paths = ["a.py", "task/a.py", "task/deep/a.py", "task/skip.py", "lib/b.py"]
    assert editable(paths, "true", "task") == paths[1:4]
    assert editable(paths, "true", "task", edit=["*.py", "!skip.py"]) == paths[1:3]
    assert editable(paths, "true", "task", edit=["/a.py", "../lib"]) == ["task/a.py", "lib/b.py"]


@pytest.mark.quick
def test_a_line_that_is_not_toml_is_shown_with_what_the_eye_would_miss(tmp_path):
    path = tmp_path / "sapwood.toml"
    path.write_text('# A task\ngoal =\xa0"g"\n')
    with pytest.raises(UsageError, match=r"line 2.*goal =\\xa0"):
        load_task(path)

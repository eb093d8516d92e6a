"""A run whose result does worse when it is measured afresh."""

from testbed.project import Project, write_solution

FINAL = {"final": "python -S eval.py final"}


def bad_on_final(tmp_path, code, **task):
    idea = write_solution(
        f"import sys\nVALUE = {5 if 'direction' not in task else -5}\nif sys.argv[1] == 'final':\n    {code}"
    )
    project = Project(tmp_path, {"data/final/offset": "0\n"}, ideas=[idea], evaluate=FINAL, **task)
    project.closing_words = project.cli("run").stdout
    return project

"""Run a plan's matrix on this machine or on a cluster."""

from dataclasses import replace
from pathlib import Path

from samerun.api.options import DEFAULT_PLAN, AnyPath, Options, optional_path
from samerun.api.steps import open_stages, project_executor, run_project
from samerun.gateway.consent import Consent
from samerun.project.destinations import check_junit_destination
from samerun.project.files import ProjectFiles
from samerun.project.plan import Project
from samerun.run.history import ReusePolicy
from samerun.run.results import Results
from samerun.run.selection import Selection
from samerun.run.shell import open_shell
from samerun.runtime.choose import host_platform


def run(
    plan: AnyPath = DEFAULT_PLAN,
    *,
    selection: Selection = Selection(),
    reuse: ReusePolicy = ReusePolicy(),
    consent: Consent = Consent(),
    junit: AnyPath | None = None,
    options: Options = Options(),
) -> Results:
    """Run the selected cells of the plan, and return a result for each.

    A cell is not executed if an earlier result still counts for it; `reuse` can change that.
    `consent` approves model routes and downloads. `junit` names a JUnit XML file to write.
    """
    project, junit = Project(Path(plan)), optional_path(junit)
    # An editor gives a test by its absolute path, which means nothing in a cell.
    here = f"{project.folder.resolve()}/"
    arguments = [
        each.replace(here, "./", each.startswith(here)) for each in selection.pytest_arguments
    ]
    selection = replace(selection, pytest_arguments=arguments)
    cells = selection.cells(project.plan, host_platform())
    if junit:
        check_junit_destination(junit)
    with open_stages(options) as stages:
        files = ProjectFiles(project, stages.cache.scratch, [junit] if junit else [])
        return run_project(
            stages,
            files,
            project_executor(stages, files, cells, consent),
            selection=selection,
            reuse=reuse,
            consent=consent,
            junit=junit,
            options=options,
        )


def shell(
    plan: AnyPath = DEFAULT_PLAN,
    *,
    selection: Selection = Selection(),
    consent: Consent = Consent(),
    options: Options = Options(),
) -> int:
    """Open bash in the first selected cell, on this process's terminal, and return its status."""
    project = Project(Path(plan))
    cell = selection.cells(project.plan, host_platform())[0]
    with open_stages(options) as stages:
        files = ProjectFiles(project, stages.cache.scratch)
        executor = project_executor(stages, files, [cell], consent)
        return open_shell(executor, cell, stages.progress)

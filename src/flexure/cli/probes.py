from textwrap import indent

from flexure.cli.common import output
from flexure.probes import PROBES, SUITES
from flexure.report.terminal import say


def probes() -> None:
    for probe in PROBES.values():
        say(output, f"{probe.name} ({probe.group})", "bold")
        say(output, f"  {probe.description}")
        say(output, indent(probe.example(), "    | ", lambda line: True) + "\n", "dim")
    for name, members in SUITES.items():
        say(output, f"Suite {name}: {', '.join(members)}")

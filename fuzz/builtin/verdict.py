"""How the input targets judge a machine's findings."""

import json

from ...device_model import Finding, Hazard, Machine


def require_no_findings(machine: Machine) -> None:
    if findings := [finding for finding in machine.findings if finding.severity != "note"]:
        raise Hazard(findings)


def require_readable_findings(machine: Machine) -> None:
    for finding in machine.findings:
        assert finding.summary in str(finding)
        assert Finding.from_dict(json.loads(finding.to_json())) == finding, finding.kind

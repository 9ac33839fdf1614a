"""A campaign's results as JUnit XML: one case for a target that passed, and one for each cause of failure."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from .results import Results

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit_xml(results: Results, trouble: str | None = None) -> str:
    """`trouble` says why the campaign did not reach its end. It is shown as an error."""
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="sqe-fuzz", time=f"{results.seconds:.3f}")

    def case(name: str, seconds: float) -> Element:
        return SubElement(suite, "testcase", classname="sqe-fuzz", name=name, time=f"{seconds:.3f}")

    for progress in results.targets:
        name, account = progress.target.name, results.account(progress)
        for cause in progress.ordered_causes():
            failure, first = cause.failure, cause.failure.findings[0]
            parent = case(f"{name}: {failure.cause}", progress.seconds / len(progress.causes))
            SubElement(
                parent, "failure", type=first.kind, message=first.summary
            ).text = f"{account}\n\n{failure}"
        if not progress.causes:
            SubElement(
                case(name, progress.seconds), "system-out" if progress.runs else "skipped"
            ).text = account
    if trouble:
        SubElement(case("the campaign", 0), "error", message=trouble)
    for total, tag in {
        "tests": "testcase",
        "failures": "failure",
        "errors": "error",
        "skipped": "skipped",
    }.items():
        suite.set(total, str(len(list(suite.iter(tag)))))
    indent(root)
    text = _NOT_IN_XML.sub(lambda match: ascii(match[0])[1:-1], tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'

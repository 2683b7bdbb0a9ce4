"""A gate's findings as JUnit XML: a suite for each check, and a test for each model and property."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from nnverify.ir.result import Verdict
from nnverify.report.gate.finding import Finding, by_check
from nnverify.report.words import printable


def junit_xml(findings: list[Finding]) -> bytes:
    root = Element("testsuites", _totals(findings), name="nnverify gate")
    for check, group in by_check(findings).items():
        suite = SubElement(root, "testsuite", _totals(group), name=check)
        for finding in group:
            case = SubElement(suite, "testcase", classname=check, name=finding.subject, time=f"{finding.seconds:.3f}")
            if not finding.is_proved:
                kind = "error" if finding.result.verdict == Verdict.ERROR else "failure"
                message = printable(finding.result.reason) or "a counterexample violates the property"
                failure = SubElement(case, kind, type=finding.result.verdict.value, message=message)
                failure.text = "\n".join(finding.details())
    indent(root)
    return tostring(root, "utf-8", xml_declaration=True) + b"\n"


def _totals(findings: list[Finding]) -> dict[str, str]:
    errors = sum(finding.result.verdict == Verdict.ERROR for finding in findings)
    failures = sum(not finding.is_proved for finding in findings) - errors
    seconds = sum(finding.seconds for finding in findings)
    return {"tests": str(len(findings)), "failures": str(failures), "errors": str(errors), "time": f"{seconds:.3f}"}

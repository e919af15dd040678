"""Results as JUnit XML, for a CI server. A case fails there exactly when it makes the command exit with 1."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from karhutla_dq.cli.output.findings import RuleFinding, RuleState, SuiteFindings, TargetFindings
from karhutla_dq.cli.output.words import printable


def render(found: TargetFindings) -> str:
    root = Element("testsuites", name=printable(found.target))
    root.extend(map(_suite, found.suites))
    if found.problems:
        unrun = SubElement(root, "testsuite", name="suite files")
        for number, problem in enumerate(found.problems, 1):
            case = SubElement(unrun, "testcase", name=f"suite file {number}", classname=printable(found.target))
            SubElement(case, "error", message=printable(problem))
    for element in (root, *root):
        for total, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(total, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + tostring(root, encoding="unicode") + "\n"


def _suite(suite: SuiteFindings) -> Element:
    validation = suite.validation
    started = validation.validated_at.strftime("%Y-%m-%dT%H:%M:%S")
    element = Element("testsuite", name=suite.suite, time=f"{validation.seconds:.3f}", timestamp=started)
    element.extend(_case(rule, f"{suite.target}.{suite.suite}") for rule in suite.rules)
    if remarks := [*suite.notes, *filter(None, [suite.gate])]:
        SubElement(element, "system-out").text = "\n".join(remarks)
    return element


def _case(rule: RuleFinding, group: str) -> Element:
    case = Element("testcase", name=rule.name, classname=group)
    lines = [rule.demand, rule.summary, *([f"Such as: {', '.join(rule.examples)}"] if rule.examples else [])]
    if rule.blocks:
        tag = "error" if rule.state is RuleState.ERROR else "failure"
        SubElement(case, tag, message=rule.summary).text = "\n".join(lines)
    elif rule.state is not RuleState.PASSED:
        SubElement(case, "system-out").text = "\n".join(["WARNING", *lines])
    return case
